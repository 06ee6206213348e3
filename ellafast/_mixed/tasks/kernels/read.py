"""Reading tasks under today's prior. A slot of -1 is a task never seen, whose posterior is the prior."""

from typing import NamedTuple

from ...._input.batch import row_at
from ...._jit.interrupt import CHECK_EVERY, check_interrupt
from ...._jit.kernel import IntegersIn, Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from ...._jit.simd import LANES, Lanes, load_first, splat, store, total, where_less
from ...._jit.workspace import flat, take, take_matrix
from ...._linalg.dense import add_scaled, copy, dot, fill, multiply, multiply_vector, padded, triangle
from ...._linalg.factor import factor_packed, solve_factored
from ...._store.records import fields
from ...layout import FREEDOM, NOISE, TAU, Fences, Prior, open_summary
from .posterior import (
    Posterior,
    add_covariance,
    find_doubt,
    find_mean,
    find_posterior,
    follow_intercept,
    take_posterior,
)
from .rows import standardised

# What `predict_scores` tells of each task: its noise, the degrees of freedom behind that, and whether it is known.
ITS_NOISE, ITS_FREEDOM, IS_KNOWN = range(TOLD := 3)
_ROWS_AT_A_TIME = 32


class RowGroups(NamedTuple):
    slots: IntegersIn
    starts: IntegersIn
    order: IntegersIn
    most: int = 1 << 62  # only so many of a task's last rows are scored


class RowScores(NamedTuple):
    """Standardised, one a row. All but the first may be empty."""

    means: Vector
    variances: Vector
    follows: Vector  # how far the mean follows a rise in the population's intercept
    tasks: Matrix  # a row a task


@kernel
def find_task(slot: int, summaries: Matrix, unseen: Vector, prior: Prior, post: Posterior, work: Vector) -> bool:
    """`find_mean`. False for a task with no rows yet, whose summary is then set in `unseen`."""
    is_known = slot >= 0 and summaries[slot, TAU] > 0.0
    if not is_known:
        fill(unseen, 0.0)
        unseen[NOISE], unseen[TAU] = prior.typical_noise * prior.skew.loudness, prior.skew.loudness**prior.coupling
    find_mean(summaries[slot] if is_known else unseen, prior, post, work)
    if not is_known:
        add_scaled(1.0, prior.skew.lift, post.theta)
    return is_known


def memo_size(d: int, k: int) -> int:
    return 3 * (d + k + 8) ** 2


@inline_kernel
def recall_task(
    slot: int, stamp: int, memo: Vector, summaries: Matrix, prior: Prior, work: Vector
) -> tuple[Posterior, Vector, bool]:
    """`find_task`, with the task's summary.

    An event is mostly learned just after it was predicted, so the posterior stays in the `memo` under a stamp: the
    number of the store's next change, or zero for none.
    """
    marks, memo = take(memo, 2)
    unseen, memo = take(memo, summaries.shape[1])
    post, is_known = take_posterior(memo, len(prior.psi), len(prior.basis) - 1)[0], True
    if not (stamp > 0 and marks[0] == slot and marks[1] == stamp):
        is_known = find_task(slot, summaries, unseen, prior, post, work)
        marks[0], marks[1] = slot, stamp * is_known
    return post, summaries[slot] if is_known else unseen, is_known


@inline_kernel
def freedom_of(own: Vector, prior: Prior) -> float:
    return max(min(own[FREEDOM] + prior.trust / 2.0, prior.pooled_dof + 1.0), 2.0)


@inline_kernel
def tell_of(own: Vector, is_known: bool, prior: Prior, told: Matrix, t: int) -> None:
    if len(told):
        told[t, ITS_NOISE], told[t, IS_KNOWN] = own[NOISE], is_known
        told[t, ITS_FREEDOM] = freedom_of(own, prior)


@inline_kernel
def _score_row(X: MatrixIn, i: int, prior: Prior, fences: Fences, theta: VectorIn, z: Vector) -> tuple[float, Lanes]:
    """Sets the padded z. Also returns a register that is zero if the row lies within the fences."""
    p, score, strays = len(theta) - 1, splat(0.0), splat(0.0)
    for b in range(0, p + 1, LANES):
        x, own = load_first(X, (i, b), p - b), standardised(X, i, prior.scaling, b, p)
        store(z, b, own)
        score += own * load_first(theta, b, p + 1 - b)
        strays += where_less(x, load_first(fences.low, b, p - b), 1.0, x - x)  # NaN where x is not finite
        strays += where_less(load_first(fences.high, b, p - b), x, 1.0, 0.0)
    return total(score), strays


@kernel
def predict_scores(
    X: MatrixIn, groups: RowGroups, summaries: Matrix, prior: Prior, fences: Fences, out: RowScores, work: Vector
) -> bool:
    """The posterior of each row's score. False if X leaves the fences."""
    slots, starts, order, most = groups
    d = len(prior.psi)
    post, work = take_posterior(work, d, len(prior.basis) - 1)
    unseen, work = take(work, summaries.shape[1])
    Z, work = take_matrix(work, _ROWS_AT_A_TIME, padded(d))
    pulls, work = take_matrix(work, _ROWS_AT_A_TIME, d)
    follow, work = take(work, d)
    strays, has_doubts = splat(0.0), len(out.variances) + len(out.follows) > 0
    for t in range(len(slots)):
        is_known = find_task(slots[t], summaries, unseen, prior, post, work)
        start, end = max(starts[t], starts[t + 1] - most), starts[t + 1]
        own, is_few = summaries[slots[t]] if is_known else unseen, has_doubts and 4 * (end - start) <= d + 2
        tell_of(own, is_known, prior, out.tasks, t)
        if has_doubts and not is_few:
            add_covariance(own, prior, post, work)
        if len(out.follows) and not is_few:
            follow_intercept(own, prior, post, follow, work)
        for first in range(start, end, _ROWS_AT_A_TIME):
            count = min(_ROWS_AT_A_TIME, end - first)
            for r in range(count):
                i = row_at(order, first + r)
                out.means[i], more = _score_row(X, i, prior, fences, post.theta, Z[r])
                strays += more
            if len(out.variances) and not is_few:
                multiply(Z[:count, :d], post.covariance, pulls[:count])
            for r in range(count if has_doubts else 0):
                i, z = row_at(order, first + r), Z[r, :d]
                variance, follows = find_doubt(own, prior, post, z, work[:0], work) if is_few else (0.0, 0.0)
                if len(out.follows):
                    out.follows[i] = follows if is_few else dot(z, follow)
                if len(out.variances):
                    out.variances[i] = variance if is_few else max(dot(z, pulls[r]), 0.0)
    return total(strays) == 0.0


@kernel
def inform_population(
    records: Matrix, summaries: Matrix, prior: Prior, precision: Matrix, pulls: Matrix, excess: Vector, work: Vector
) -> None:
    """What tasks tell of m, with all else of theirs integrated out: add to its precision, and set their gradients.

    `excess` gains what the gradients would lose if each intercept were lower by half the variance of its scores.
    """
    d, centre, scale = len(prior.psi), prior.scaling.centre, prior.scaling.scale
    post, work = take_posterior(work, d, len(prior.basis) - 1)
    z, work = take(work, d)
    pull, work = take(work, d)
    for t in range(len(summaries)):
        find_posterior(summaries[t], prior, post, True, work)
        add_scaled(1.0, flat(post.precision), flat(precision))
        copy(post.pull, pulls[t])
        (mean, within), variance, z[d - 1] = fields(records[t], d - 1, d - 1), 0.0, 1.0
        for a in range(d - 1):
            z[a] = (mean[a] - centre[a]) * scale[a]
            for b in range(a + 1):
                variance += (1.0 + (b < a)) * post.covariance[a, b] * within[triangle(a) + b] * scale[a] * scale[b]
        multiply_vector(post.covariance, z, pull)
        add_scaled(0.5 * (variance + dot(z, pull)), post.precision[d - 1], excess)
        if t & 255 == 255:
            check_interrupt()


@kernel
def describe_tasks(
    summaries: Matrix, prior: Prior, thetas: Matrix, codes: Matrix, variances: Matrix, misfits: Vector, work: Vector
) -> None:
    """Each task's θ and code. Unless they are empty, also the following two.

    `variances`: of each slope, and last of the score at x = 0. `misfits`: ‖θ̂ - m - Ls‖²_D, where θ̂ is the
    task's own best fit.
    """
    centre, scale, d = prior.scaling.centre, prior.scaling.scale, len(prior.psi)
    post, work = take_posterior(work, d, len(prior.basis) - 1)
    z, work = take(work, d)
    pull, work = take(work, d)
    lifted, work = take(work, triangle(d))
    R, work = take_matrix(work, d, padded(d))
    for a in range(d):
        z[a] = -centre[a] * scale[a] if a < d - 1 else 1.0
    between_checks = 1 + int(CHECK_EVERY / (5 * d**3 + 10000))
    for t in range(len(summaries)):
        find_posterior(summaries[t], prior, post, len(variances) > 0, work)
        copy(post.theta, thetas[t])
        copy(post.code[1:], codes[t])
        if len(variances):
            multiply_vector(post.covariance, z, pull)
            for a in range(d):
                variances[t, a] = max(post.covariance[a, a] if a < d - 1 else dot(z, pull), 0.0)
        if len(misfits):
            # D is only semidefinite. The lift leaves out directions that the rows say next to nothing about.
            copy(open_summary(summaries[t], d, 0).D, lifted)
            for a in range(d):
                lifted[triangle(a) + a] = lifted[triangle(a) + a] * (1.0 + 1e-8) + 1e-4
            factor_packed(lifted, R)
            copy(post.pull, pull)
            solve_factored(R, pull)
            misfits[t] = max(dot(pull, post.pull), 0.0)
        if (t + 1) % between_checks == 0:
            check_interrupt()
