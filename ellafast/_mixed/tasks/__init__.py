"""The tasks under a fixed prior: what is kept of their rows, their summaries and posteriors, and their sums."""
