"""Boosted trees: grown by LightGBM on any gradient, and then kept and walked as plain arrays."""
