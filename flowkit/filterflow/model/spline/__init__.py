"""The model with its flow on a B-spline, for smooth deformation."""
