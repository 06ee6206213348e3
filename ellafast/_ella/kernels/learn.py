"""From a summary to the basis: encode, accumulate, solve."""

import functools
import math
from collections.abc import Callable

import numpy as np

from ..._jit.clock import ACCUMULATE, CODE, SOLVE, lap
from ..._jit.interrupt import CHECK_EVERY, check_interrupt
from ..._jit.kernel import Integers, Matrix, Vector, VectorIn, inline_kernel, kernel
from ..._jit.workspace import flat, take
from ..._linalg.dense import copy, fill, largest, triangle
from ..._linalg.lasso import encode
from ..._linalg.sums import add_task, clear_sums, has_lost_digits, is_finite, withdraw_task
from ..._runtime.status import NOT_FINITE, OK
from ..._store.records import EMPTY, KIND
from .state import (
    LAM,
    MU,
    PENDING,
    RANDOM_INIT,
    REBUILDS,
    RECODE,
    REFRESH,
    SEED,
    TASKS,
    UPDATES,
    SharedState,
    open_state,
)
from .summary import quadratic, single_task_fit
from .turns import first_turn


@inline_kernel
def track_nothing(memory: Vector, s: VectorIn, D: VectorIn, d: int, sign: float, work: Vector) -> None:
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
def _count_users(state: SharedState, s: VectorIn, sign: float) -> None:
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
    clear_sums(state.sums)
    fill(state.users, 0.0)
    state.counters[TASKS] = 0.0
    between_checks = 1 + int(CHECK_EVERY / (state.sums.blocks.size + 1000))
    for t in range(len(records)):
        if records[t, KIND] != EMPTY:
            quadratic(records[t], settings, D, g)
            add_task(state.sums, codes[t], D, g)
            _count_users(state, codes[t], 1.0)
        if (t + 1) % between_checks == 0:
            check_interrupt()


@kernel
def _withdraw(state: SharedState, s: VectorIn, D: VectorIn, g: VectorIn) -> None:
    """A component that loses its last user is cleared exactly."""
    k = len(s)
    withdraw_task(state.sums, s, D, g)
    _count_users(state, s, -1.0)
    for i in range(k):
        if s[i] != 0.0 and state.users[i] == 0.0:
            for sums in (state.sums.b[i], state.sums.peaks[i], state.L[i]):
                fill(sums, 0.0)
            for j in range(k):
                fill(state.sums.blocks[triangle(max(i, j)) + min(i, j)], 0.0)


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


@functools.cache
def learning(solve_basis: Callable[..., int], track: Callable[..., None]) -> Callable[..., int]:
    """`track` follows each change of A, for a solver that keeps a decomposition."""

    @kernel
    def recode(state: SharedState, settings: VectorIn, records: Matrix, codes: Matrix, slot: int, work: Vector) -> None:
        """Encode a few earlier tasks again on today's basis, but not the one in `slot`, whose own turn follows."""
        (k, d), count = state.L.shape, int(state.counters[TASKS])
        D, work = take(work, triangle(d))
        g, work = take(work, d)
        s, work = take(work, k)
        first = first_turn(int(state.counters[UPDATES]), count)
        between_checks = 1 + int(CHECK_EVERY / (4 * state.sums.blocks.size + d * len(state.memory) + 5000))
        for turn in range(min(int(settings[RECODE]), count)):
            t = (first + turn) % count
            if t != slot:
                quadratic(records[t], settings, D, g)
                encode(state.L, D, g, settings[MU], s, work)
                # The new terms go in first, so that a component is cleared only if the task has really left it.
                add_task(state.sums, s, D, g)
                _count_users(state, s, 1.0)
                track(state.memory, s, D, d, 1.0, work)
                _withdraw(state, codes[t], D, g)
                track(state.memory, codes[t], D, d, -1.0, work)
                copy(s, codes[t])
            if (turn + 1) % between_checks == 0:
                check_interrupt()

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
        replaced, recodes = record[KIND] != EMPTY, settings[RECODE] > 0.0
        if recodes:
            recode(state, settings, records, codes, slot, work)
            lap(clock, CODE)
        D, work = take(work, triangle(d))
        g, work = take(work, d)
        if replaced:
            quadratic(record, settings, D, g)
            _withdraw(state, s, D, g)
            track(state.memory, s, D, d, -1.0, work)
            lap(clock, ACCUMULATE)
        copy(new, record)
        quadratic(record, settings, D, g)
        _choose_code(state, settings, record, D, g, s, work)
        lap(clock, CODE)
        add_task(state.sums, s, D, g)
        _count_users(state, s, 1.0)
        if not is_finite(state.sums.blocks, flat(state.sums.b), k, d):
            return NOT_FINITE
        lap(clock, ACCUMULATE)
        track(state.memory, s, D, d, 1.0, work)
        lap(clock, SOLVE)
        counters[UPDATES] += 1.0
        counters[PENDING] += 1.0
        due = counters[PENDING] > settings[REFRESH] * counters[TASKS]
        ridge = counters[TASKS] * settings[LAM]
        if (replaced or recodes) and has_lost_digits(state.sums, ridge):
            sum_afresh(shared, settings, records, codes, work)
            counters[REBUILDS] += 1.0
            due = True
            lap(clock, ACCUMULATE)
        status = solve_basis(shared, settings, records, codes, work) if due else OK
        lap(clock, SOLVE)
        return status

    return learn
