"""The level effects: their normal equations with m, with every task integrated out.

`codes` has a column for each grouping: the level's position in the vectors here, or -1 for none.
"""

from typing import NamedTuple

from ..._jit.interrupt import check_interrupt
from ..._jit.kernel import IntegerMatrix, Integers, Matrix, Vector, VectorIn, inline_kernel, kernel
from ..._jit.workspace import cut_matrix, take
from ..._linalg.dense import add_scaled, dot, fill, multiply_vector
from .layout import Prior, Scaling
from .posterior import find_posterior, follow_intercept, take_posterior
from .rows import Linearised, standardise

LONGEST_STEP = 2.0  # of a score, where the loss is no quadratic
TOLERANCE, MOST_ITERATIONS = 0.03, 12  # of conjugate gradients in a Newton step


class LevelTotals(NamedTuple):
    """Sums over rows, one a level but for the last."""

    gradient: Vector
    room: Vector  # the loss's curvature that is left when the tasks have followed
    sway: Vector  # over its tasks, the squared change in their intercepts' pull
    mean_gradient: Vector


@kernel
def sum_levels(
    loss: Linearised,
    codes: IntegerMatrix,
    scaling: Scaling,
    out: LevelTotals,
    marks: Integers,
    cells: Matrix,
    work: Vector,
) -> None:
    """A cell is the rows of one task in one level. `marks` is a zero for each level; `cells` has room for a task's."""
    d = len(scaling.centre)
    z, work = take(work, d)
    pull, work = take(work, d)
    for t in range(len(loss.thetas)):
        found = 0
        for r in range(loss.starts[t], loss.starts[t + 1]):
            standardise(loss.rows, r, scaling, z)
            add_scaled(loss.slopes[r], z, out.mean_gradient)
            for g in range(codes.shape[1]):
                level = codes[r, g]
                if level < 0:
                    continue
                if not marks[level]:
                    fill(cells[found], 0.0)
                    cells[found, d], marks[level] = level, found + 1
                    found += 1
                add_scaled(loss.curvatures[r], z, cells[marks[level] - 1])
                out.gradient[level] += loss.slopes[r]
        covariance = cut_matrix(loss.covariances[t], d, d)[0]
        for cell in range(found):
            V, level = cells[cell, :d], int(cells[cell, d])
            multiply_vector(covariance, V, pull)
            out.room[level] += max(V[d - 1] - dot(V, pull), 0.0)
            out.sway[level] += dot(V, loss.follows[t]) ** 2
            marks[level] = 0


@inline_kernel
def _sum_of(codes: IntegerMatrix, r: int, effects: VectorIn) -> float:
    summed = 0.0
    for g in range(codes.shape[1]):
        summed += effects[codes[r, g]] if codes[r, g] >= 0 else 0.0
    return summed


@kernel
def multiply_levels(
    loss: Linearised,
    codes: IntegerMatrix,
    scaling: Scaling,
    vector: VectorIn,
    image: Vector,
    moves: Matrix,
    work: Vector,
) -> None:
    """Add the product with `vector`, which is a change of m and then of the levels. Sets each task's change of θ."""
    d = len(scaling.centre)
    z, work = take(work, d)
    pull, work = take(work, d)
    for t in range(len(moves)):
        fill(pull, 0.0)
        for r in range(loss.starts[t], loss.starts[t + 1]):
            standardise(loss.rows, r, scaling, z)
            add_scaled(loss.curvatures[r] * (dot(z, vector) + _sum_of(codes, r, vector[d:])), z, pull)
        move = moves[t]
        multiply_vector(cut_matrix(loss.covariances[t], d, d)[0], pull, move)
        for a in range(d):
            move[a] = vector[a] - move[a]
        for r in range(loss.starts[t], loss.starts[t + 1]):
            standardise(loss.rows, r, scaling, z)
            left = loss.curvatures[r] * (dot(z, move) + _sum_of(codes, r, vector[d:]))
            add_scaled(left, z, image)
            for g in range(codes.shape[1]):
                if codes[r, g] >= 0:
                    image[d + codes[r, g]] += left


@kernel
def follow_homes(summaries: Matrix, prior: Prior, risen: VectorIn, thetas: Matrix, work: Vector) -> None:
    """Move each θ as it would go if the offsets of all its task's rows had `risen`."""
    d = len(prior.psi)
    post, work = take_posterior(work, d, len(prior.basis) - 1)
    follow, work = take(work, d)
    for t in range(len(thetas)):
        if risen[t]:
            find_posterior(summaries[t], prior, post, True, work)
            follow_intercept(summaries[t], prior, post, follow, work)
            follow[d - 1] -= 1.0
            add_scaled(risen[t], follow, thetas[t])
        if t & 255 == 255:
            check_interrupt()
