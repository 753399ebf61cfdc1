"""Stereo mode: disparity along the rows of a rectified pair."""
