"""Piecewise linear features, and the evidence for them."""

from ...._jit.interrupt import check_interrupt
from ...._jit.kernel import IntegersIn, Matrix, MatrixIn, Vector, VectorIn, kernel
from ...._jit.workspace import cut_matrix, flat, take, take_matrix
from ...._linalg.dense import add_scaled, combine_rows, dot, fill, multiply_vector
from ...layout import Scaling
from ...tasks.kernels.rows import Linearised, standardise

_MOST_SAY = 8.0  # of a task in a vote: a chi-squared of three standard deviations, less its mean


@kernel
def evaluate_curves(X: MatrixIn, sources: IntegersIn, knots: MatrixIn, values: MatrixIn, out: Matrix) -> None:
    """Curve j joins `values[j]` at the rising `knots[j]`, and is flat beyond. They fill the last columns of `out`."""
    first, last = out.shape[1] - len(sources), knots.shape[1] - 1
    for r in range(len(X)):
        at, share = 0, 0.0
        for j in range(len(sources)):
            if j == 0 or sources[j] != sources[j - 1]:  # a feature's curves have the same knots
                x, at = min(max(X[r, sources[j]], knots[j, 0]), knots[j, last]), 0
                for knot in range(1, last):
                    at += x > knots[j, knot]
                width = knots[j, at + 1] - knots[j, at]
                share = (x - knots[j, at]) / width if width > 0.0 else 0.0
            out[r, first + j] = values[j, at] + share * (values[j, at + 1] - values[j, at])


@kernel
def weigh_curves(loss: Linearised, candidates: MatrixIn, scaling: Scaling, totals: Matrix, work: Vector) -> None:
    """Score tests of further features, with each task integrated out.

    For a task's gradient s and information i in each, the rows of `totals` gain s, i, i², s² - i and its square, and
    last (s² - i) / i, which is capped so that every task has the same say.
    """
    d, count = len(scaling.centre), candidates.shape[1]
    crossed, work = take_matrix(work, count, d)
    sums, work = take_matrix(work, 2, count)
    z, work = take(work, d)
    pull, work = take(work, d)
    for t in range(len(loss.thetas)):
        fill(flat(crossed), 0.0)
        fill(flat(sums), 0.0)
        for r in range(loss.starts[t], loss.starts[t + 1]):
            standardise(loss.rows, r, scaling, z)
            for j in range(count):
                weighted = loss.curvatures[r] * candidates[r, j]
                sums[0, j] += loss.slopes[r] * candidates[r, j]
                sums[1, j] += weighted * candidates[r, j]
                add_scaled(weighted, z, crossed[j])
        covariance = cut_matrix(loss.covariances[t], d, d)[0]
        for j in range(count):
            multiply_vector(covariance, crossed[j], pull)
            gradient, information = sums[0, j], max(sums[1, j] - dot(crossed[j], pull), 0.0)
            excess = gradient * gradient - information
            for row, value in enumerate((gradient, information, information * information, excess, excess * excess)):
                totals[row, j] += value
            totals[5, j] += min(excess / (information + 1e-6), _MOST_SAY)
        if t & 63 == 63:
            check_interrupt()


@kernel
def find_gains(loss: Linearised, scaling: Scaling, gains: Matrix, work: Vector) -> None:
    """How a task's θ follows each row's offset. For small tasks this is less to read than their covariances."""
    d = len(scaling.centre)
    z, work = take(work, d)
    for t in range(len(loss.thetas)):
        for r in range(loss.starts[t], loss.starts[t + 1]):
            standardise(loss.rows, r, scaling, z)
            for a in range(d):
                z[a] *= -loss.curvatures[r]
            multiply_vector(cut_matrix(loss.covariances[t], d, d)[0], z, gains[r])


@kernel
def follow_offsets(
    loss: Linearised, gains: MatrixIn, scaling: Scaling, change: VectorIn, scores: Vector, work: Vector
) -> None:
    """The rows' offsets have changed. Move each task's θ as its posterior would, and add both changes to `scores`.

    `gains` may be empty.
    """
    d, p, centre, scale = len(scaling.centre), len(scaling.centre) - 1, scaling.centre, scaling.scale
    pull, work = take(work, d)
    move, work = take(work, d)
    for t in range(len(loss.thetas)):
        first, last = loss.starts[t], loss.starts[t + 1]
        if len(gains):
            combine_rows(change[first:last], gains[first:last], move)
        else:
            fill(pull, 0.0)
            for r in range(first, last):
                add_scaled(-loss.curvatures[r] * change[r], loss.rows[r, :p], pull)
                pull[p] -= loss.curvatures[r] * change[r]
            for a in range(p):
                pull[a] = (pull[a] - pull[p] * centre[a]) * scale[a]
            multiply_vector(cut_matrix(loss.covariances[t], d, d)[0], pull, move)
        add_scaled(1.0, move, loss.thetas[t])
        for a in range(p):
            move[a] *= scale[a]
        shift = move[p] - dot(move[:p], centre)
        for r in range(first, last):
            scores[r] += change[r] + shift + dot(move[:p], loss.rows[r])
