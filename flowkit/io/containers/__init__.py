"""One reader and one writer for each kind of footage. An output is its input, with new samples."""
