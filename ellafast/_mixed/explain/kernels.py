"""The parts of a score that are linear in the features."""

from ..._jit.kernel import IntegersIn, Matrix, MatrixIn, VectorIn, kernel


@kernel
def add_lines(
    X: MatrixIn, centre: VectorIn, slopes: MatrixIn, owners: IntegersIn, columns: IntegersIn, out: Matrix
) -> None:
    """Each feature's distance from the centre, times its slope in the row's owner, goes to its column of `out`."""
    for r in range(len(X)):
        for a in range(len(centre)):
            out[r, columns[a]] += slopes[owners[r], a] * (X[r, a] - centre[a])
