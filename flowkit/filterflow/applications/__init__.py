"""The Filter Flow model, put to work for each mode."""
