"""Sub-pixel refinement of dense flow, and its occlusions."""
