"""Affine mode: one 2×3 matrix for the whole image."""
