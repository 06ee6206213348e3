"""Choosing curves and growing trees, before the passes."""
