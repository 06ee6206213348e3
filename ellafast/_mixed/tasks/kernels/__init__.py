"""Loops over tasks and their rows."""
