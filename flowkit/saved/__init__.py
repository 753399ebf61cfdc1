"""Work on saved results: reading them back, drawing them, and turning them into depth."""
