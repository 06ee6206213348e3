"""One pass over tasks under a fixed prior: the map of calibration, and the streaming step.

`start`, `expand` and `advance` stand for a likelihood's kernels, which `jit.specialize` fills in.
"""

import math

from ..._jit.clock import CODE, FIT, lap
from ..._jit.interrupt import CHECK_EVERY, check_interrupt
from ..._jit.kernel import Integers, IntegersIn, Matrix, Vector, VectorIn, kernel
from ..._jit.workspace import take
from ..._linalg.dense import add_scaled, copy, dot, largest, multiply_packed, triangle
from ..._store.records import WEIGHT
from .gaussian import advance_gaussian as advance
from .gaussian import expand_gaussian as expand
from .gaussian import start_gaussian as start
from .layout import (
    COUNTS,
    COUPLING,
    DOF,
    FAMILY,
    FREEDOM,
    GAUSSIAN,
    LOGISTIC,
    MIN_NOISE,
    NOISE,
    RSS,
    TAU,
    THETA,
    TRUST,
    TYPICAL,
    Data,
    Prior,
    open_stand_in,
    open_terms,
)
from .posterior import find_posterior, integrate_private, take_posterior

# START sets the states. ENCODE sets the terms at the states as they are; ADVANCE then also moves the states
# and sets the evidence. SETTLE starts, and advances until a task stands still.
START, ENCODE, ADVANCE, SETTLE = range(4)
_MOST_ROUNDS = 20


@kernel
def _noise_of(state: Vector, scalars: VectorIn) -> float:
    """The posterior mode of the log noise. An inverse-gamma prior would inflate small tasks beside large ones."""
    if scalars[FAMILY] == LOGISTIC:
        return 1.0
    rss, dof, trust = state[RSS] / scalars[TYPICAL], state[DOF], scalars[TRUST]
    z = math.log((rss + trust) / (dof + trust))
    for _ in range(5):
        scaled = rss * math.exp(-z)
        z += min(max((scaled - dof - trust * z) / (scaled + trust), -2.0), 2.0)
    return max(scalars[TYPICAL] * math.exp(z), 1.0 if scalars[FAMILY] == COUNTS else MIN_NOISE)


@kernel
def sweep(
    mode: int,
    data: Data,
    slots: IntegersIn,
    prior: Prior,
    states: Matrix,
    terms: Matrix,
    evidence: Matrix,
    stand_ins: Matrix,
    clock: Integers,
    work: Vector,
) -> int:
    """Outputs have a row for each of `slots`. Returns the first task that overflowed, or -1.

    A row of `evidence` is ε²/τ and then `informed`. It and `stand_ins` may be empty.
    """
    scalars, psi = prior[0], prior[3]
    d, k = len(psi), len(prior[4]) - 1
    post, work = take_posterior(work, d, k)
    H, work = take(work, triangle(d))
    h, work = take(work, d)
    move, work = take(work, d)
    pull, work = take(work, d)
    between_checks = 1 + int(CHECK_EVERY / (20 * d**3 + 50000))
    for t in range(len(slots)):
        slot, state, own = slots[t], states[t], terms[t]
        if mode in (START, SETTLE):
            start(data, slot, prior, state)
        if mode == START:
            continue
        for rounds in range(_MOST_ROUNDS):
            noise = own[NOISE] = _noise_of(state, scalars)
            own[TAU] = (noise / scalars[TYPICAL]) ** scalars[COUPLING]
            loss = expand(data, slot, prior, state, H, h, work)
            integrate_private(H, h, noise, psi, own, work)
            lap(clock, FIT)
            find_posterior(own, prior, post, mode != ENCODE, work)
            lap(clock, CODE)
            if mode == ENCODE:
                break
            used = 0.0
            for a in range(d):
                row = H[triangle(a) : triangle(a + 1)]
                used += 2.0 * dot(row, post.covariance[a]) - row[a] * post.covariance[a, a]
            copy(state[THETA:], move)
            advance(data, slot, prior, state, (H, h, loss), noise, post.theta, used, work)
            state[DOF] = max(data[0][slot, WEIGHT] - used / noise, 0.0)
            if mode == ADVANCE:
                break
            add_scaled(-1.0, state[THETA:], move)
            multiply_packed(H, move, pull)
            # A Gaussian likelihood does not depend on θ, so only its noise has to settle.
            arrived = scalars[FAMILY] == GAUSSIAN or (rounds > 0 and dot(move, pull) < 0.05 * noise)
            if arrived and abs(math.log(_noise_of(state, scalars) / noise)) < 0.05:
                break
        own[FREEDOM] = state[DOF]
        code, spread = open_terms(own, d, k)[2:]
        copy(post.code, code)
        for i in range(k + 1):
            for j in range(i + 1):
                spread[triangle(i) + j] = post.code_covariance[i - 1, j - 1] if j else 0.0
        if len(evidence):
            for a in range(d):
                evidence[t, a], evidence[t, d + a] = own[TAU] * (psi[a] * post.pull[a]) ** 2, post.informed[a]
        if len(stand_ins):
            stand_ins[t, 0] = state[RSS]
            centre, scale, own_h, own_H = open_stand_in(stand_ins[t], d - 1)
            copy(prior[1][: d - 1], centre)
            copy(prior[2][: d - 1], scale)
            copy(h, own_h)
            copy(H, own_H)
        if not largest(post.theta) + own[NOISE] + state[RSS] < 1e150:
            return t
        if (t + 1) % between_checks == 0:
            check_interrupt()
    return -1
