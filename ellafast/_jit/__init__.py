"""The compiler's glue: every import of Numba and llvmlite, the kernel cache, LAPACK and the vector type."""

# Numba would import this in the first call of a kernel, outside the locks that a fork waits for.
import numpy.ma  # noqa: F401
