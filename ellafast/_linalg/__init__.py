"""Linear algebra that both models run on, as kernels."""
