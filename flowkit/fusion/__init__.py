"""A network's flow, joined with the solver's."""
