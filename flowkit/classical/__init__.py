"""The conventional solvers behind the presets `fast` and `default`."""
