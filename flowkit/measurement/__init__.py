"""Particle image velocimetry and digital image correlation, on the model's spline basis."""
