"""One class's rows, task by task, for the joint fit of a softmax. A task's matrix is a flat row."""

from ..._jit.interrupt import check_interrupt
from ..._jit.kernel import IntegersIn, Matrix, MatrixIn, Vector, VectorIn, kernel
from ..._jit.workspace import cut_matrix
from ..._linalg.dense import add_scaled, dot, multiply_vector


@kernel
def score_posteriors(
    Z: MatrixIn, starts: IntegersIn, thetas: MatrixIn, covariances: Matrix, out: Matrix, work: Vector
) -> None:
    """Set the two rows of `out` to each score's mean and variance."""
    d = Z.shape[1]
    for t in range(len(thetas)):
        covariance = cut_matrix(covariances[t], d, d)[0]
        for r in range(starts[t], starts[t + 1]):
            multiply_vector(covariance, Z[r], work[:d])
            out[0, r], out[1, r] = dot(Z[r], thetas[t]), max(dot(Z[r], work[:d]), 0.0)
            if r & 4095 == 4095:
                check_interrupt()


@kernel
def add_derivatives(Z: MatrixIn, starts: IntegersIn, curvatures: VectorIn, residuals: VectorIn, out: Matrix) -> None:
    """To each task's curvature, which has the gradient for a further row."""
    d = Z.shape[1]
    for t in range(len(out)):
        own = cut_matrix(out[t], d + 1, d)[0]
        for r in range(starts[t], starts[t + 1]):
            for a in range(d + 1):
                add_scaled(curvatures[r] * Z[r, a] if a < d else residuals[r], Z[r], own[a])
            if r & 4095 == 4095:
                check_interrupt()
