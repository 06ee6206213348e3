"""One pass over tasks under a fixed prior: the map of calibration, and the heart of the streaming step."""

import math
from collections.abc import Callable

from ...._jit.clock import CODE, FIT, lap
from ...._jit.interrupt import CHECK_EVERY, check_interrupt
from ...._jit.kernel import Integers, Matrix, Number, Numbers, Vector, inline_kernel, kernel
from ...._jit.simd import LANES, total, where_less
from ...._jit.workspace import take, take_registers
from ...._linalg.dense import triangle
from ...._linalg.lanes import copy, dot, exp, read_row, width, write_row
from ...._store.records import ROWS, WEIGHT
from ...layout import (
    DOF,
    FREEDOM,
    LEFT,
    MEAN,
    NOISE,
    RSS,
    SHRINK,
    SIZE,
    SURPRISE,
    TAU,
    Prior,
    TaskData,
    TaskFits,
    open_summary,
)
from .laplace import FROM_ROWS
from .likelihood import Expansion, Likelihood, Task
from .moments import FROM_MOMENTS
from .noise import log_noise
from .posterior import Posterior, find_evidence, find_mean, integrate_private, take_posterior
from .skew import tilted_by
from .stand_ins import write_stand_in
from .whitened import FROM_WHITENED

# START sets the states. ENCODE sets the summaries at the states as they are; ADVANCE then also moves the states
# and sets the evidence. RESUME advances until a task stands still, and SETTLE starts first. These two take the basis
# as known: its uncertainty predates a stream's new rows, and would overcount the freedom that they use.
# FOLLOW is RESUME from a state that is whole and near its end, so that one round may be enough.
START, ENCODE, ADVANCE, RESUME, SETTLE, FOLLOW = range(6)
WIDEST_ABREAST = 24  # coefficients; past this, the lanes' matrices outgrow the first-level cache
ABREAST_WORK = 1 << 17  # numbers, which is enough at that width
_MOST_ROUNDS = 20
_STILL = 0.05  # a smaller change of the log noise, or squared move of θ in standard errors, ends the rounds
_MOST_SURPRISE = 10.0  # so that no one task calls for a calibration


@inline_kernel
def _note_evidence(
    task: Task, own: Numbers, prior: Prior, post: Posterior, mode: int, out: Numbers, work: Numbers
) -> Number:
    """Set a row of `TaskFits.evidence`, and what the state tells of the fit. Returns the freedom that θ takes."""
    (_, state, (H, h)), d, psi = task, len(prior.psi), prior.psi
    used, expected = find_evidence(own, prior, post, mode == ADVANCE, out[d:], work)
    for a in range(d):
        out[a] = own[TAU] * (psi[a] * post.pull[a]) * (psi[a] * post.pull[a])
    state[SURPRISE] = min(dot(post.pull, post.pull) / expected, _MOST_SURPRISE)
    state[SIZE], state[LEFT] = H[len(H) - 1], h[d - 1] - dot(post.theta, H[triangle(d - 1) :])
    state[SHRINK] = min(out[2 * d - 1] * own[NOISE] / (own[TAU] * psi[d - 1] * state[SIZE] + 1e-300), 1.0)
    return used


@inline_kernel
def _write_summary(own: Numbers, post: Posterior, summaries: Matrix, t: int) -> None:
    summary = open_summary(own, len(post.theta), len(post.code) - 1)
    copy(post.code, summary.code)
    for i in range(len(post.code)):
        for j in range(i + 1):
            summary.spread[triangle(i) + j] = post.code_covariance[i - 1, j - 1] if j else 0.0
    write_row(own, summaries, t)


def _sweeping(likelihood: Likelihood) -> Callable[..., int]:
    start, expand, advance = likelihood

    @kernel
    def sweep(mode: int, data: TaskData, prior: Prior, fits: TaskFits, clock: Integers, work: Numbers) -> int:
        """Returns the first task that overflowed, or -1. With registers for `work`, tasks go abreast."""
        d, k = len(prior.psi), len(prior.basis) - 1
        post, work = take_posterior(work, d, k)
        record, work = take(work, data.records.shape[1])
        state, work = take(work, fits.states.shape[1])
        own, work = take(work, fits.summaries.shape[1])
        H, work = take(work, triangle(d))
        h, work = take(work, d)
        evidence, work = take(work, 2 * d)
        task, effort = Task(record, state, Expansion(H, h)), 0.0
        for t in range(0, len(data.records), width(work)):
            read_row(data.records, t, record)
            if mode in (START, SETTLE):
                start(data, t, prior, task, work)
            else:
                read_row(fits.states, t, state)
            if mode == START:
                write_row(state, fits.states, t)
                continue
            (z, apart), spent = log_noise(state, prior), data.spent[t] if len(data.spent) else 0.0
            for rounds in range(_MOST_ROUNDS):
                noise = own[NOISE] = prior.typical_noise * exp(z)
                miss, loss = state[MEAN] - prior.basis[0, d - 1], expand(data, t, prior, task, work)
                own[TAU] = max(exp(prior.coupling * z), apart * miss * miss / prior.psi[d - 1])  # lest it pin m
                tilt = prior.skew.tilt * tilted_by(H[len(H) - 1], noise, prior)
                integrate_private(task.expansion, tilt, record[ROWS], prior, own, work)
                lap(clock, FIT)
                find_mean(own, prior, post, work)
                lap(clock, CODE)
                if mode == ENCODE:
                    break
                used = _note_evidence(task, own, prior, post, mode, evidence, work)
                moved = advance(data, t, prior, task, post.theta, loss, noise, used, _STILL * (mode == FOLLOW), work)
                state[DOF] = max(record[WEIGHT] - used - spent, 0.0)
                if mode == ADVANCE:
                    break
                moved = moved if rounds or prior.traits.is_quadratic or mode == FOLLOW else math.inf
                later, apart = log_noise(state, prior)
                change = later - z
                goes_on = where_less(max(change, 0.0 - change, moved / noise), _STILL, 0.0, 1.0)
                if not total(goes_on):
                    break
                z += goes_on * change  # a lane that has settled gets the same numbers again
            if not total(dot(post.theta, post.theta) + own[NOISE] + state[RSS]) < 1e300:
                return t
            own[FREEDOM] = state[DOF]
            _write_summary(own, post, fits.summaries, t)
            if mode != ENCODE:
                write_row(state, fits.states, t)
            if len(fits.evidence):
                write_row(evidence, fits.evidence, t)
            if len(fits.stand_ins):  # later steps will not know how much of these squares other terms have fitted away
                write_stand_in(task.expansion, state[RSS] + spent * own[NOISE], prior.scaling, fits.stand_ins, t)
            effort += 20.0 * d * d * d + 50_000.0
            if effort > CHECK_EVERY:
                effort = 0.0
                check_interrupt()
        return -1

    return sweep


sweep_moments, sweep_rows, sweep_whitened = map(_sweeping, (FROM_MOMENTS, FROM_ROWS, FROM_WHITENED))


@kernel
def sweep_abreast(mode: int, data: TaskData, prior: Prior, fits: TaskFits, clock: Integers, work: Vector) -> int:
    """On moments. A task that it returns may only need the care that `factor.invert` takes."""
    return sweep_moments(mode, data, prior, fits, clock, take_registers(work, len(work) // LANES - 1)[0])
