"""Reading and writing images, flow and disparity."""
