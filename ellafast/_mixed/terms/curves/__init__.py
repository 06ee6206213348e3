"""Smooth curves, which are further features."""
