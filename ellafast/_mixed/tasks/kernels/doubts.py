"""Scores as sums of standard normals, which rows share. `Factors` has the layout."""

import math

from ...._input.batch import row_at
from ...._jit.interrupt import check_interrupt
from ...._jit.kernel import IntegerMatrix, IntegersIn, Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from ...._jit.workspace import take, take_matrix
from ...._linalg.dense import add_scaled, copy, dot, multiply_vector
from ...layout import TAU, Prior
from .posterior import add_covariance, take_posterior
from .read import RowGroups, find_task

Runs = tuple[IntegersIn, IntegersIn]  # `starts` and `order`, as in `Groups`


@inline_kernel
def _take_root(M: Matrix) -> None:
    """Overwrite a semidefinite M with an upper R, where RᵀR = M. What is known for certain gets a row of zeros."""
    for a in range(len(M)):
        before = M[a, a]
        for i in range(a):
            for b in range(a, len(M)):
                M[a, b] -= M[i, a] * M[i, b]
        scale = 1.0 / math.sqrt(M[a, a]) if M[a, a] > 1e-13 * abs(before) else 0.0
        for b in range(len(M)):
            M[a, b] = M[a, b] * scale if b >= a else 0.0


@kernel
def factor_tasks(
    Z: MatrixIn,
    groups: RowGroups,
    summaries: Matrix,
    prior: Prior,
    doubt_of_m: MatrixIn,
    out: tuple[IntegerMatrix, Matrix, Matrix],
    work: Vector,
) -> None:
    """Set the keys and loadings of standardised rows, on their task and on m, and a root of the doubt of m.

    The prior is a certain one.
    """
    (slots, starts, order, _), (keys, loadings, root), d, L = groups, out, len(prior.psi), prior.basis[1:]
    post, work = take_posterior(work, d, len(L))
    unseen, work = take(work, summaries.shape[1])
    vectors, work = take_matrix(work, 4, d)
    z, v, spread, follows = vectors[0], vectors[1], vectors[2], vectors[3]
    for a in range(d):
        copy(doubt_of_m[a], root[a])
    _take_root(root)
    for t in range(len(slots)):
        own = summaries[slots[t]] if find_task(slots[t], summaries, unseen, prior, post, work) else unseen
        add_covariance(own, prior, post, work)
        _take_root(post.covariance)
        for position in range(starts[t], starts[t + 1]):
            i = row_at(order, position)
            keys[i, 0], keys[i, 1] = t, len(slots)
            for a in range(d):
                z[a] = v[a] = prior.scaling.unit * Z[i, a]
            multiply_vector(post.covariance, z, loadings[i, :d])
            if len(prior.scaling.mixing):
                multiply_vector(prior.scaling.mixing, z, v)
            for a in range(d):
                spread[a] = own[TAU] * prior.psi[a] * v[a]
            for j in range(len(L)):
                add_scaled(dot(L[j], v), L[j], spread)
            multiply_vector(post.precision, spread, follows)
            for a in range(d):
                follows[a] = v[a] - follows[a]
            multiply_vector(root, follows, loadings[i, d:])
        if t & 255 == 255:
            check_interrupt()


@kernel
def draw_factors(keys: IntegerMatrix, loadings: MatrixIn, normals: MatrixIn, out: Matrix) -> None:
    """`normals` and `out` have a column for each draw."""
    width = loadings.shape[1] // keys.shape[1]
    for r in range(len(keys)):
        for j in range(keys.shape[1]):
            for a in range(width):
                add_scaled(loadings[r, j * width + a], normals[keys[r, j] * width + a], out[r])
        if r & 255 == 255:
            check_interrupt()


@kernel
def sum_factors(
    keys: IntegerMatrix, loadings: MatrixIn, pinned: MatrixIn, weights: VectorIn, runs: Runs, sums: Vector, out: Vector
) -> None:
    """Add the variance of each run's weighted sum. `sums` is zeros: one for each normal, and each pinned direction."""
    (starts, order), width, along = runs, loadings.shape[1] // keys.shape[1], sums[len(sums) - pinned.shape[1] :]
    for g in range(len(out)):
        for position in range(starts[g], starts[g + 1]):
            r = row_at(order, position)
            for j in range(keys.shape[1]):
                for a in range(width):
                    sums[keys[r, j] * width + a] += weights[r] * loadings[r, j * width + a]
        variance = 0.0
        for position in range(starts[g], starts[g + 1]):
            for j in range(keys.shape[1]):
                first = keys[row_at(order, position), j] * width
                for at in range(first, first + width):
                    for p in range(len(along)):
                        along[p] += sums[at] * pinned[at, p]
                    variance, sums[at] = variance + sums[at] * sums[at], 0.0
        for p in range(len(along)):
            variance, along[p] = variance - along[p] * along[p], 0.0
        out[g] += max(variance, 0.0)
        if g & 1023 == 1023:
            check_interrupt()
