"""BrightFlow: training a flow network without labels, with brightness correction."""
