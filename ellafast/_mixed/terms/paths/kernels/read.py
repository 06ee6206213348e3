"""Scores in time. A task's filter holds its path for any θ, so a row's features count only as far as they are news."""

from typing import NamedTuple

from ....._input.batch import row_at
from ....._input.clock_kernels import step_at
from ....._jit.interrupt import check_interrupt
from ....._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from ....._jit.workspace import flat, take, take_matrix
from ....._linalg.dense import add_scaled, dot, fill, multiply_vector
from ....families.log_link import MOST_LIFT
from ....layout import NOISE, Fences, Prior
from ....tasks.kernels.posterior import Posterior, add_covariance, find_mean, follow_intercept, take_posterior
from ....tasks.kernels.read import ITS_NOISE, RowGroups, RowScores, find_task, tell_of
from .series import open_belief
from .shared import Shared, Tier, shared_at
from .state import DISPERSION, GAP, START, STARTED, STEP, VALUE, gained_over, lined, look, open_filter, set_gap

ROOM = GAP + 3  # rows for `own_at`: the gap, and then these
LOADINGS, SEEN, SPARE = range(GAP, ROOM)


class Timelines(NamedTuple):
    """All paths of one linear model.

    A task's filter runs on its centred features, a one, its target less the shared paths, and a mark on the rows of
    its latest step. By the mark it follows what the shared paths learn of that step afterwards. The levels of its
    latest row stand after its matrix.
    """

    own: Tier
    whitened: Matrix
    shared: Shared
    dispersion: float  # the typical one
    tilt: float  # what scores gain, so that they add up. For squared error it is in standard deviations of the noise.


@kernel
def set_belief(own: Vector, prior: Prior, post: Posterior, doubts: bool, belief: Vector) -> None:
    d, scale, unit = len(prior.psi), prior.scaling.scale, prior.scaling.unit
    theta, covariance = open_belief(belief, d)
    belief[0] = own[NOISE] * prior.scaling.noise_unit
    for a in range(d):
        factor = unit * (scale[a] if a < d - 1 else 1.0)
        theta[a] = factor * post.theta[a]
        for b in range(d if doubts else 0):
            covariance[a, b] = factor * post.covariance[a, b] * unit * (scale[b] if b < d - 1 else 1.0)


@kernel
def believe(summaries: Matrix, prior: Prior, beliefs: Matrix, precision: Matrix, work: Vector) -> None:
    """Of tasks with these summaries. `precision` gains what they tell of m."""
    post, work = take_posterior(work, len(prior.psi), len(prior.basis) - 1)
    for t in range(len(summaries)):
        find_mean(summaries[t], prior, post, work)
        add_covariance(summaries[t], prior, post, work)
        set_belief(summaries[t], prior, post, True, beliefs[t])
        add_scaled(1.0, flat(post.precision), flat(precision))


@kernel
def risen_since(lines: Timelines, stored: Vector, d: int, groupings: int, work: Vector) -> float:
    """How far the shared paths at a task's latest step have risen since it took them off."""
    if not stored[STARTED]:
        return 0.0
    levels = open_filter(stored, len(lines.own.bank.rates), d + 2)[1][:groupings]
    return shared_at(lines.shared, levels, stored[STEP], False, work)[0] - stored[VALUE]


@kernel
def own_at(
    lines: Timelines, stored: Vector, row: VectorIn, step: float, prior: Prior, risen: float, room: Matrix
) -> tuple[float, float, float]:
    """The path's mean where θ is zero, its variance at unit noise, and what more a row behind the task has.

    Such a row is taken to be at the task's latest step, but for its seasons. `room[SEEN]` is left as `learn` takes it,
    short of the target and the mark.
    """
    bank, d, Z, u = lines.own.bank, len(prior.psi), room[LOADINGS], room[SEEN]
    n, steps, more = len(bank.rates), step - stored[STEP] if stored[STARTED] else START, 0.0
    fill(Z, 0.0)
    for i in range(n):  # the features end in the waves
        Z[i] = row[d - 2 - prior.traits.waves + bank.waves[i]] if bank.waves[i] else 1.0
    if stored[STARTED] and steps < 0.0:
        set_gap(bank, 0, -steps, room[:GAP])
        steps, more = 0.0, gained_over(room[:GAP], Z)
    set_gap(bank, 0, steps, room[:GAP])
    variance = look(open_filter(stored, n, d + 2)[0], room[:GAP], Z, u)
    for a in range(d - 1):
        u[n + a] += row[a] - prior.scaling.centre[a] if a != d - 2 - prior.traits.waves else 0.0
    u[n + d - 1] += 1.0
    return risen * u[n + d + 1] - u[n + d], variance, more


@inline_kernel
def doubt_of(belief: Vector, news: VectorIn, pull: Vector) -> float:
    multiply_vector(open_belief(belief, len(news))[1], news, pull)
    return max(dot(news, pull), 0.0)


@kernel
def score_in_time(
    rows: tuple[MatrixIn, MatrixIn, MatrixIn],
    groups: RowGroups,
    summaries: Matrix,
    prior: Prior,
    fences: Fences,
    lines: Timelines,
    out: RowScores,
    beliefs: Matrix,
    work: Vector,
) -> bool:
    """As `predict_scores`. `beliefs` gets a row for each task, or is empty.

    `rows` are the features, the levels, and unless empty the task's part as the smoother has it: a mean and a
    variance, which is negative where there is none.
    """
    (X, levels, smoothed), (slots, starts, order, most), d, n = rows, groups, len(prior.psi), len(lines.own.bank.rates)
    post, work = take_posterior(work, d, len(prior.basis) - 1)
    unseen, work = take(work, summaries.shape[1])
    blank, work = take(work, lines.own.table.shape[1])
    spare, work = take(work, 1 + d + d * d)
    follow, work = take(work, d)
    room, work = take_matrix(work, ROOM, lined(n + d + 2))
    unit, lifts, within, news = prior.scaling.unit, prior.traits.mode_bias != 0.0, True, room[SEEN, n : n + d]
    doubts = lifts or len(out.variances) + len(out.follows) + len(beliefs) > 0
    for t in range(len(slots)):
        is_known = find_task(slots[t], summaries, unseen, prior, post, work)
        own, stored = (summaries[slots[t]], lines.own.table[slots[t]]) if is_known else (unseen, blank)
        belief = beliefs[t] if len(beliefs) else spare
        if not is_known:
            fill(blank, 0.0)
        if doubts:
            add_covariance(own, prior, post, work)
        if len(out.follows):
            follow_intercept(own, prior, post, follow, work)
            for a in range(d - 1):
                follow[a] *= prior.scaling.scale[a]
        set_belief(own, prior, post, doubts, belief)
        tell_of(own, is_known, prior, out.tasks, t)
        if len(out.tasks):
            out.tasks[t, ITS_NOISE] *= stored[DISPERSION] or lines.dispersion
        risen = risen_since(lines, stored, d, levels.shape[1], work)
        tilt = lines.tilt * (belief[0] ** 0.5 if prior.traits.is_quadratic else 1.0)
        for position in range(max(starts[t], starts[t + 1] - most), starts[t + 1]):
            i = row_at(order, position)
            for a in range(d - 1):
                within &= (X[i, a] >= fences.low[a]) & (X[i, a] <= fences.high[a])
            step = step_at(lines.shared.dial, X[i, d - 2 - prior.traits.waves])
            mean, spread, more = own_at(lines, stored, X[i], step, prior, risen, room)
            mean, spread = mean + dot(news, belief[1:]), belief[0] * (spread + more)
            doubt = doubt_of(belief, news, room[SPARE]) if doubts else 0.0
            if len(smoothed) and smoothed[i, 1] >= 0.0:
                mean, spread, doubt = smoothed[i, 0], smoothed[i, 1], 0.0
            common, its_variance = shared_at(lines.shared, levels[i], step, doubts, work)
            spread += its_variance
            # Under a log link a score stands for the log of the mean; for a task never seen, of the median task's.
            lift = min(0.5 * (spread + is_known * doubt), MOST_LIFT) if lifts else 0.0
            out.means[i] = (mean + common + lift + tilt) / unit
            if len(out.variances):
                out.variances[i] = (spread + doubt) / (unit * unit)
            if len(out.follows):
                out.follows[i] = dot(news, follow)
        if t & 255 == 255:
            check_interrupt()
    return within
