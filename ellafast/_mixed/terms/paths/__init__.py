"""Paths in time: of each task, of each level of a grouping, and of all. docs/forecasting.md gives the model."""
