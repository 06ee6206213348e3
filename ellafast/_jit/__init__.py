"""The compiler's glue: every import of Numba and llvmlite, the kernel cache, LAPACK and the vector type."""
