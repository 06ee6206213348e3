"""Compiled loops: arrays in, arrays and a status code out. See docs/contributing.md."""
