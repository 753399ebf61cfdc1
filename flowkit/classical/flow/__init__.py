"""Flow mode: a vector for every pixel."""
