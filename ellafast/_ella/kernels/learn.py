"""From a summary to the basis: encode, accumulate, solve.

`solve_basis` and `track` stand for a solver's kernels, which `jit.specialize` fills in. `track` follows
each change of A, for a solver that keeps a decomposition.
"""

import math

import numpy as np

from ..._jit.clock import ACCUMULATE, CODE, SOLVE, lap
from ..._jit.interrupt import CHECK_EVERY, check_interrupt
from ..._jit.kernel import Integers, Matrix, Vector, VectorIn, inline_kernel, kernel
from ..._jit.workspace import flat, take
from ..._linalg.dense import copy, fill, largest, triangle
from ..._linalg.lasso import encode
from ..._linalg.sums import accumulate, has_lost_digits, is_finite, note_peaks
from ..._runtime.status import NOT_FINITE, OK
from ..._store.records import EMPTY, KIND
from .solve import solve_basis
from .state import (
    LAM,
    MU,
    PENDING,
    RANDOM_INIT,
    REBUILDS,
    REFRESH,
    SEED,
    SUBTRACTIONS,
    TASKS,
    UPDATES,
    SharedState,
    open_state,
)
from .summary import quadratic, single_task_fit


@inline_kernel
def track(memory: Vector, s: VectorIn, D: VectorIn, d: int, sign: float, work: Vector) -> None:
    """Most solvers have nothing to follow."""


@kernel
def _draw_normal(seed: float, update: float, component: int, out: Vector) -> None:
    """Normal numbers that depend on the arguments alone (SplitMix64 and Box-Muller): no state to save."""
    state = np.uint64(seed) * np.uint64(0xD1342543DE82EF95) + np.uint64(update) * np.uint64(0xDA942042E4DD58B5)
    state += np.uint64(component) * np.uint64(0x2545F4914F6CDD1D)
    for a in range(len(out)):
        state += np.uint64(0x9E3779B97F4A7C15)
        bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
        radius, angle = ((bits >> np.uint64(32)) + 0.5) / 2.0**32, (bits & np.uint64(0xFFFFFFFF)) / 2.0**32
        out[a] = math.sqrt(-2.0 * math.log(radius)) * math.cos(2.0 * math.pi * angle)


@inline_kernel
def _add_terms(state: SharedState, s: VectorIn, D: VectorIn, g: VectorIn, sign: float) -> None:
    accumulate(state.blocks, state.b, s, s[:0], D, g, sign)
    for i in range(len(s)):
        if s[i] != 0.0:
            state.users[i] += sign
    state.counters[TASKS] += sign


@kernel
def sum_afresh(shared: Vector, settings: VectorIn, records: Matrix, codes: Matrix, work: Vector) -> None:
    """Rebuild A and b from every task that has a record."""
    state = open_state(shared, settings)
    d = state.L.shape[1]
    D, work = take(work, triangle(d))
    g, work = take(work, d)
    for sums in (flat(state.blocks), flat(state.b), flat(state.peaks), state.users):
        fill(sums, 0.0)
    state.counters[TASKS] = state.counters[SUBTRACTIONS] = 0.0
    between_checks = 1 + int(CHECK_EVERY / (state.blocks.size + 1000))
    for t in range(len(records)):
        if records[t, KIND] != EMPTY:
            quadratic(records[t], settings, D, g)
            _add_terms(state, codes[t], D, g, 1.0)
        if (t + 1) % between_checks == 0:
            check_interrupt()


@kernel
def withdraw(shared: Vector, settings: VectorIn, record: Vector, s: VectorIn, work: Vector) -> None:
    """Subtract a task's terms. A component that loses its last user is cleared exactly."""
    state = open_state(shared, settings)
    k, d = state.L.shape
    D, work = take(work, triangle(d))
    g, work = take(work, d)
    quadratic(record, settings, D, g)
    note_peaks(state.blocks, state.b, state.peaks)
    _add_terms(state, s, D, g, -1.0)
    track(state.memory, s, D, d, -1.0, work)
    state.counters[SUBTRACTIONS] += 1.0
    for i in range(k):
        if s[i] != 0.0 and state.users[i] == 0.0:
            for sums in (state.b[i], state.peaks[i], state.L[i]):
                fill(sums, 0.0)
            for j in range(k):
                fill(state.blocks[triangle(max(i, j)) + min(i, j)], 0.0)


@inline_kernel
def _choose_code(
    state: SharedState, settings: VectorIn, record: Vector, D: Vector, g: Vector, s: Vector, work: Vector
) -> None:
    """Revive unused components, and set s."""
    for i in range(len(s)):
        if state.users[i] != 0.0:
            continue
        if settings[RANDOM_INIT]:
            _draw_normal(settings[SEED], state.counters[UPDATES], i, state.L[i])
        else:
            fill(s, 0.0)
            if largest(g) != 0.0:
                single_task_fit(record, settings, state.L[i], work)
                s[i] = 1.0
            return
    encode(state.L, D, g, settings[MU], s, work)


@kernel
def learn(
    new: Vector,
    slot: int,
    shared: Vector,
    settings: VectorIn,
    records: Matrix,
    codes: Matrix,
    clock: Integers,
    work: Vector,
) -> int:
    """One turn of Algorithm 1: the task in `slot` gets the record `new`.

    On failure the caller restores the state.
    """
    state = open_state(shared, settings)
    counters, (k, d) = state.counters, state.L.shape
    record, s = records[slot], codes[slot]
    replaced = record[KIND] != EMPTY
    if replaced:
        withdraw(shared, settings, record, s, work)
        lap(clock, ACCUMULATE)
    copy(new, record)
    D, work = take(work, triangle(d))
    g, work = take(work, d)
    quadratic(record, settings, D, g)
    _choose_code(state, settings, record, D, g, s, work)
    lap(clock, CODE)
    _add_terms(state, s, D, g, 1.0)
    if not is_finite(state.blocks, flat(state.b), k, d):
        return NOT_FINITE
    lap(clock, ACCUMULATE)
    track(state.memory, s, D, d, 1.0, work)
    lap(clock, SOLVE)
    counters[UPDATES] += 1.0
    counters[PENDING] += 1.0
    due = counters[PENDING] > settings[REFRESH] * counters[TASKS]
    ridge = counters[TASKS] * settings[LAM]
    if replaced and has_lost_digits(state.blocks, state.b, state.peaks, ridge, counters[SUBTRACTIONS]):
        sum_afresh(shared, settings, records, codes, work)
        counters[REBUILDS] += 1.0
        due = True
        lap(clock, ACCUMULATE)
    status = solve_basis(shared, settings, records, codes, work) if due else OK
    lap(clock, SOLVE)
    return status
