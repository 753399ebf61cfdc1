"""Bringing a pair to one scale, however it was stored, for the solver and the networks alike."""
