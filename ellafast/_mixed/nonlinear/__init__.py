"""Finding the curves and growing the trees of `nonlinear=True`. `curves` and `terms.trees` hold the results."""
