"""Following points through a sequence, along the flow of any `Estimator`."""
