"""Frames in between, along the flow of any `Estimator`."""
