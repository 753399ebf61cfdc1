"""Benchmark folders as lists of pairs, and generated scenes."""
