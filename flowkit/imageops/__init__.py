"""Compiled operations on images and flow: warps, pyramids, medians and robust fits."""
