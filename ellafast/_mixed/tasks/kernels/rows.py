"""Row by row under the tasks' states: scores, and the loss as a quadratic in each score."""

import math
from typing import NamedTuple

from ...._jit.elementary import exp, log
from ...._jit.interrupt import check_interrupt
from ...._jit.kernel import IntegersIn, Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from ...._jit.simd import LANES, Lanes, load_first, splat, store_first, where_lane
from ...._jit.workspace import cut_matrix, flat, take
from ...._linalg.dense import BLOCK, add_scaled, copy, dot, multiply_vector
from ...._linalg.glm import score_block, take_block
from ...._linalg.standardised import score_rows
from ...layout import BLUR, NOISE, SIZE, THETA, Prior, Scaling, TaskData, Traits, features_of, flattening
from .laplace import derive_block, read_task
from .posterior import find_posterior, follow_intercept, take_posterior
from .skew import tilted_by


class Linearised(NamedTuple):
    """The loss of some tasks' rows around their posterior means, in standardised units and over the noise."""

    rows: MatrixIn
    starts: IntegersIn
    slopes: Vector  # one a row
    curvatures: Vector
    thetas: Matrix  # one a task
    covariances: Matrix  # each flat
    follows: Matrix  # as from `follow_intercept`


@inline_kernel
def standardised(rows: MatrixIn, r: int, scaling: Scaling, b: int, p: int) -> Lanes:
    """From the b-th on, of the p features and the one that follows them."""
    centred = load_first(rows, (r, b), p - b) - load_first(scaling.centre, b, p - b)
    return where_lane(p - b, 1.0, centred * load_first(scaling.scale, b, p - b))


@inline_kernel
def standardise(rows: MatrixIn, r: int, scaling: Scaling, z: Vector) -> None:
    for b in range(0, len(z), LANES):
        store_first(z, b, standardised(rows, r, scaling, b, len(z) - 1), len(z) - b)


@kernel
def set_scores(rows: MatrixIn, starts: IntegersIn, scaling: Scaling, thetas: MatrixIn, out: Vector) -> None:
    """Each row's z·θ. A row of `thetas` ends in θ."""
    first = thetas.shape[1] - len(scaling.centre)
    for t in range(len(thetas)):
        score_rows(rows[starts[t] : starts[t + 1]], features_of(scaling), thetas[t, first:], out[starts[t] :])


@kernel
def score_class(data: TaskData, traits: Traits, scaling: Scaling, states: MatrixIn, out: Vector) -> None:
    """One class's scores in a softmax, flattened by each task's blur."""
    set_scores(data.rows, data.starts, scaling, states, out)
    add_scaled(1.0, data.offsets, out)
    for t in range(len(states)):
        stretch = flattening(traits, states[t, BLUR])
        for r in range(data.starts[t], data.starts[t + 1]):
            out[r] *= stretch


@kernel
def subtract_rivals(
    scores: MatrixIn, h: int, starts: IntegersIn, traits: Traits, states: MatrixIn, offsets: Vector
) -> None:
    """With log Σ exp(the other classes' scores) taken off, class h of a softmax is one of two."""
    for t in range(len(states)):
        stretch = flattening(traits, states[t, BLUR])
        for r in range(starts[t], starts[t + 1], LANES):
            count, top, summed = starts[t + 1] - r, splat(-math.inf), splat(0.0)
            for c in range(len(scores)):
                top = max(top, load_first(scores, (c, r), count)) if c != h else top
            for c in range(len(scores)):
                summed += exp(load_first(scores, (c, r), count) - top) if c != h else splat(0.0)
            store_first(offsets, r, load_first(offsets, r, count) - (top + log(summed)) / stretch, count)


@kernel
def softmax_loss(scores: MatrixIn, rows: MatrixIn, work: Vector) -> float:
    """Of stored rows, given each class's scores."""
    totals, work = take(work, LANES)
    last, loss = rows.shape[1] - 1, 0.0
    for r in range(0, len(rows), LANES):
        count, top, summed = min(len(rows) - r, LANES), splat(-math.inf), splat(0.0)
        for c in range(len(scores)):
            top = max(top, load_first(scores, (c, r), count))
        for c in range(len(scores)):
            summed += exp(load_first(scores, (c, r), count) - top)
        store_first(totals, 0, top + log(summed), LANES)
        for i in range(r, r + count):
            loss += rows[i, last] * (totals[i - r] - scores[int(rows[i, last - 1]), i])
    return loss


@kernel
def differentiate(
    data: TaskData,
    prior: Prior,
    states: MatrixIn,
    noises: VectorIn,
    slopes: Vector,
    curvatures: Vector,
    work: Vector,
) -> float:
    """Of each row's loss over its task's noise, against its standardised score. Returns the summed loss."""
    scaling, loss = prior.scaling, 0.0
    raw, work = take(work, len(prior.psi))
    block, work = take_block(work)
    for t in range(len(states)):
        rows, first = data.rows[data.starts[t] : data.starts[t + 1]], data.starts[t]
        reading = read_task(data, t, prior, states[t, THETA:], states[t, BLUR], raw)
        factor = scaling.unit / (scaling.noise_unit * noises[t])
        for start in range(0, len(rows), BLOCK):
            count = score_block(rows, start, reading, raw, block)
            loss += derive_block(reading, block, count)
            for r in range(count):
                slopes[first + start + r] = factor * block.slopes[r]
                curvatures[first + start + r] = factor * scaling.unit * reading.stretch * block.curvatures[r]
    return loss


@kernel
def linearise(
    states: MatrixIn, summaries: Matrix, prior: Prior, out: Linearised, precision: Matrix, work: Vector
) -> None:
    """From slopes at the states, which the summaries were made at. Adds the tasks' precision of m to `precision`."""
    d = len(prior.psi)
    post, work = take_posterior(work, d, len(prior.basis) - 1)
    move, work = take(work, d)
    rises, work = take(work, BLOCK)
    for t in range(len(states)):
        find_posterior(summaries[t], prior, post, True, work)
        follow_intercept(summaries[t], prior, post, out.follows[t], work)
        add_scaled(1.0, flat(post.precision), flat(precision))
        copy(flat(post.covariance), out.covariances[t])
        copy(post.theta, out.thetas[t])
        copy(post.theta, move)
        add_scaled(-1.0, states[t, THETA:], move)
        move[d - 1] -= prior.skew.tilt * tilted_by(states[t, SIZE], summaries[t, NOISE], prior)
        for first in range(out.starts[t], out.starts[t + 1], BLOCK):
            last = min(first + BLOCK, out.starts[t + 1])
            score_rows(out.rows[first:last], features_of(prior.scaling), move, rises)
            for r in range(first, last):
                out.slopes[r] += out.curvatures[r] * rises[r - first]
        if t & 255 == 255:
            check_interrupt()


@kernel
def leave_out(loss: Linearised, scaling: Scaling, rows: IntegersIn, spent: VectorIn, out: Matrix, work: Vector) -> None:
    """The mean and variance of z·θ for these rows in order, each without itself, or without one of its copies.

    What else was fitted has `spent` so many degrees of freedom on each task.
    """
    d, at = len(scaling.centre), 0
    z, work = take(work, d)
    pull, work = take(work, d)
    for t in range(len(spent)):
        covariance, firmness = cut_matrix(loss.covariances[t], d, d)[0], 1e-300
        for r in range(loss.starts[t], loss.starts[t + 1]):
            firmness += loss.curvatures[r]
        while at < len(rows) and rows[at] < loss.starts[t + 1]:
            r = rows[at]
            standardise(loss.rows, r, scaling, z)
            multiply_vector(covariance, z, pull)
            own, share = max(dot(z, pull), 0.0), 1.0 / max(loss.rows[r, loss.rows.shape[1] - 1], 1.0)
            left = max(1.0 - share * loss.curvatures[r] * own, 1e-9)
            variance = own / left + min(spent[t] / firmness, 1.0) * left
            out[0, at], out[1, at] = dot(z, loss.thetas[t]) + share * loss.slopes[r] * variance, variance
            at += 1
