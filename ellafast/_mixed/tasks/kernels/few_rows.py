"""`posterior.integrate_private` for a task with far fewer rows than coefficients.

For SHS = FᵀF of low rank, I - B⁻¹ is Fᵀ(I + FFᵀ)⁻¹F, which takes no inverse of order d. F comes from a Cholesky
factorisation with pivoting.
"""

import math

from ...._jit.kernel import Grid, Matrix, Number, Numbers, Vector, VectorIn, abreast, kernel
from ...._jit.workspace import flat, take_matrix
from ...._linalg.dense import (
    add_product,
    add_scaled,
    combine_rows,
    copy,
    fill,
    largest,
    multiply,
    multiply_vector,
    pack,
)
from ...._linalg.factor import invert
from ...layout import Summary


@kernel
def _integrate(B: Matrix, scaled: Vector, root: VectorIn, rows: float, summary: Summary, work: Vector) -> bool:
    """`B` is still SHS here. False if the rows are too many, or F leaves too much."""
    d, most, rank = len(B), int(rows), 0
    if 3 * most + 20 > d:  # measured: the general inverse is quicker from here on
        return False
    F, work = take_matrix(work, most, d)
    vectors, work = take_matrix(work, 3, d)
    left, unexplained, along = vectors[0], vectors[1], vectors[2]
    copy(scaled, unexplained)
    for a in range(d):
        left[a] = B[a, a]
    least = 1e-13 * largest(left)
    for _ in range(most):
        pivot = 0
        for a in range(d):
            pivot = a if left[a] > left[pivot] else pivot
        if not left[pivot] > least:
            break
        row, scale = F[rank], 1.0 / math.sqrt(left[pivot])
        copy(B[pivot], row)
        for r in range(rank):
            add_scaled(-F[r, pivot], F[r], row)
        along[rank] = scale * unexplained[pivot]
        for a in range(d):
            row[a] *= scale
            left[a], unexplained[a] = left[a] - row[a] * row[a], unexplained[a] - along[rank] * row[a]
        rank += 1
    if not (largest(left) <= min(10.0 * least, 1e-9) and largest(unexplained) <= 1e-10 * largest(scaled)):
        return False
    inner, work = take_matrix(work, rank, rank)
    solved, work = take_matrix(work, rank, d)
    for r in range(rank):
        multiply_vector(F[:rank], F[r], inner[r])
        inner[r, r] += 1.0
    invert(inner, work)
    for r in range(rank):
        for a in range(d):
            F[r, a] /= root[a]
    multiply(inner, F[:rank], solved)
    combine_rows(along[:rank], solved, summary.g)
    fill(flat(B), 0.0)
    add_product(B, 1.0, F[:rank].T, solved, True)
    pack(B, 1.0, summary.D)
    return True


@abreast(_integrate, inline=True)
def integrate_few_rows(B: Grid, scaled: Numbers, root: Numbers, rows: Number, summary: Summary, work: Numbers) -> bool:
    return False  # only narrow models go abreast
