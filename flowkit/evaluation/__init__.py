"""Metrics, scoring, gates and diagnosis."""
