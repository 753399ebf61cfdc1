"""Affine mode: one matrix for the whole image, from a shift to a homography."""
