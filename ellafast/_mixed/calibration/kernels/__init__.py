"""Loops over what a pass has found."""
