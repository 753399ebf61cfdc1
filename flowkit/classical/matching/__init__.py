"""From two images to dense flow by PatchMatch and edge-aware interpolation."""
