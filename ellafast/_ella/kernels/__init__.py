"""Algorithm 1 of the paper, on the shared kernels."""
