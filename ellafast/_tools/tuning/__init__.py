"""The parts of `tune`: the grid, the search over it, and the score of one point."""
