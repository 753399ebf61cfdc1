"""What every layer uses: errors, types, checks, and plain arrays of images and flow."""
