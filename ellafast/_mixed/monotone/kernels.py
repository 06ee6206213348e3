"""Tasks' coefficients under the constraint, and rows' scores from them."""

import math
from typing import NamedTuple

from ..._input.batch import row_at
from ..._jit.interrupt import check_interrupt
from ..._jit.kernel import IntegersIn, Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from ..._jit.workspace import take_matrix
from ..._linalg.dense import add_scaled, copy, dot, fill, multiply_packed
from ..._store.records import HEADER, WEIGHT, fields
from ..layout import Fences, Prior, Traits
from ..tasks.kernels.posterior import add_covariance, find_mean, take_posterior
from ..tasks.kernels.read import RowGroups, find_task
from .projection import is_breached, project
from .segments import Segments

_MOST_SHIFT = 3.0  # of a score, on the strength of features' being normal


class Bound(NamedTuple):
    """Standardised, a row for each task."""

    thetas: Matrix
    moves: Matrix  # from the free θ to those
    slopes: Matrix  # of each segment, in the allowed direction
    in_time: Matrix  # beside a path: the move of the intercept, and what every row gains


class Population(NamedTuple):
    has_moved: bool  # whether the constraint has moved m
    unseen: VectorIn  # the θ of a task never seen
    free_rises: MatrixIn  # the segments' rises, but zero for a shared column, which no task may move
    lean: float  # under a log link, a filter weighs a row by this power of its mean


class Homes(NamedTuple):
    """What the levels do to some tasks. Each may be empty."""

    follows: MatrixIn  # how each θ has followed its homes
    slopes: MatrixIn  # those homes' in each column, as standardised score per user's unit
    variances: VectorIn  # of a level's slope in each column, standardised


@inline_kernel
def _anchor(records: MatrixIn, slot: int, a: int, centre: VectorIn, fences: Fences) -> float:
    is_known = slot >= 0 and records[slot, WEIGHT] > 0.0
    return min(max(records[slot, HEADER + a], fences.low[a]), fences.high[a]) if is_known else centre[a]


@kernel
def set_anchors(
    slots: IntegersIn, features: IntegersIn, records: MatrixIn, centre: VectorIn, fences: Fences, X: Matrix
) -> bool:
    """Put each row's task's mean in place of these features. False if one of them had left the fences."""
    within = True
    for r in range(len(X)):
        for a in features:
            within &= (X[r, a] >= fences.low[a]) & (X[r, a] <= fences.high[a])
            X[r, a] = _anchor(records, slots[min(r, len(slots) - 1)], a, centre, fences)
    return within


@kernel
def _over_rows(record: Vector, theta: VectorIn, prior: Prior, work: Vector) -> tuple[float, float]:
    """The mean and the variance of θ's score over a task's rows."""
    p, centre, scale = len(theta) - 1, prior.scaling.centre, prior.scaling.scale
    vectors, work = take_matrix(work, 2, p)
    (means, within), slopes, mean = fields(record, p, p), vectors[0], theta[p]
    for a in range(p):
        slopes[a] = theta[a] * scale[a]
        mean += slopes[a] * (means[a] - centre[a])
    multiply_packed(within, slopes, vectors[1])
    return mean, max(dot(slopes, vectors[1]), 0.0)


@inline_kernel
def _make_up(traits: Traits, mean: float, before: float, after: float) -> float:
    """What scores must gain to keep the mean of y, when their variance about this mean changes."""
    shift = 0.5 * (before - after) if traits.mode_bias != 0.0 else 0.0
    shift += mean * (math.sqrt((1.0 + traits.blur * after) / (1.0 + traits.blur * before)) - 1.0)
    return min(max(shift, -_MOST_SHIFT), _MOST_SHIFT)


@kernel
def round_off(segments: Segments, rises: MatrixIn, offsets: VectorIn, theta: Vector) -> None:
    """A line that a projection has left flat is so only to rounding, which may have the wrong sign."""
    for c in range(len(segments.features)):
        a, j = segments.features[c], segments.starts[c]  # the first segment has the line alone
        if rises[j, a] * theta[a] + offsets[j] < 0.0 and rises[j, a] != 0.0:
            theta[a] = 0.0 - offsets[j] / rises[j, a] if offsets[j] else 0.0


@kernel
def bind_tasks(
    slots: IntegersIn,
    tables: tuple[Matrix, Matrix],
    priors: tuple[Prior, Prior],
    segments: Segments,
    population: Population,
    homes: Homes,
    out: Bound,
    work: Vector,
) -> None:
    """`tables` are the summaries and the records. The second prior has its m under the constraint."""
    (summaries, records), (prior, moved), G = tables, priors, population.free_rises
    d = len(prior.psi)
    post, work = take_posterior(work, d, len(prior.basis) - 1)
    spare, work = take_matrix(work, 3, max(summaries.shape[1], len(G)))
    free, offsets = spare[0, :d], spare[1, : len(G)]
    for t in range(len(slots)):
        is_known = find_task(slots[t], summaries, spare[2, : summaries.shape[1]], prior, post, work)
        theta, move = out.thetas[t], out.moves[t]
        copy(post.theta, free)
        if is_known and population.has_moved:
            find_mean(summaries[slots[t]], moved, post, work)
        copy(post.theta if is_known else population.unseen, theta)
        if is_known and len(homes.follows):
            add_scaled(1.0, homes.follows[t], free)
            add_scaled(1.0, homes.follows[t], theta)
        fill(offsets, 0.0)
        for c in range(len(homes.variances)):
            fill(offsets[segments.starts[c] : segments.starts[c + 1]], segments.signs[c] * homes.slopes[t, c])
        if is_known and is_breached(G, offsets, theta):
            add_covariance(summaries[slots[t]], moved, post, work)
            for c in range(len(homes.variances)):
                post.covariance[segments.features[c], segments.features[c]] += homes.variances[c]
            project(G, offsets, post.covariance, theta, work)
            round_off(segments, G, offsets, theta)
        for a in range(d):
            move[a] = theta[a] - free[a]
        out.in_time[t, 0], out.in_time[t, 1] = move[d - 1], 0.0
        if is_known and dot(move, move) > 0.0:
            mean, before = _over_rows(records[slots[t]], free, prior, work)
            after = _over_rows(records[slots[t]], theta, prior, work)[1]
            gained, spread = _over_rows(records[slots[t]], move, prior, work)
            shift = _make_up(prior.traits, mean, before, after) - gained
            theta[d - 1] += shift
            move[d - 1] += shift
            lean = population.lean  # news is measured from a mean that leans so far toward the high scores
            out.in_time[t, 1] = _make_up(prior.traits, 0.0, (1.0 - lean) * before, (1.0 - lean) * after + lean * spread)
        for j in range(len(G)):
            out.slopes[t, j] = dot(theta, segments.rises[j])
        if t & 63 == 63:
            check_interrupt()


@kernel
def add_bound(
    rows: tuple[MatrixIn, MatrixIn, MatrixIn, MatrixIn, VectorIn],
    groups: RowGroups,
    scaling: tuple[VectorIn, VectorIn],
    segments: Segments,
    bound: Bound,
    means: Vector,
) -> None:
    """To the free scores of anchored rows: each task's move, and then the way from the anchors to the rows.

    `rows` are their features as given, and anchored with any curves or waves. The others may be empty: their levels'
    slopes, as in `Homes`; with a clock, their news; and a mark on those that the smoother has scored.

    The way is a sum of terms that each move in the allowed direction, so not even rounding can turn it.
    """
    (X, anchored, sloped, news, is_behind), (centre, scale), d = rows, scaling, bound.moves.shape[1]
    for t in range(len(groups.slots)):
        move = bound.moves[t]
        has_moved = dot(move, move) > 0.0
        for position in range(groups.starts[t], groups.starts[t + 1]):
            r, gain = row_at(groups.order, position), 0.0
            if has_moved and len(news) and not (len(is_behind) and is_behind[r]):
                gain = dot(move[: d - 1], news[r]) + bound.in_time[t, 0] * news[r, d - 1] + bound.in_time[t, 1]
            elif has_moved:
                gain = move[d - 1]
                for a in range(d - 1):
                    gain += move[a] * ((anchored[r, a] - centre[a]) * scale[a])
            for c in range(len(segments.features)):
                a, sign = segments.features[c], segments.signs[c]
                more = sign * sloped[r, c] if len(sloped) else 0.0
                for j in range(segments.starts[c], segments.starts[c + 1]):
                    low, high, slope = segments.edges[j, 0], segments.edges[j, 1], bound.slopes[t, j] + more
                    if slope > 0.0:
                        gain += sign * slope * (min(max(X[r, a], low), high) - min(max(anchored[r, a], low), high))
            means[r] += gain
        if t & 255 == 255:
            check_interrupt()
