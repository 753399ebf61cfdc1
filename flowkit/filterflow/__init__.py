"""Filter Flow: training-free optical flow, stereo and affine alignment."""
