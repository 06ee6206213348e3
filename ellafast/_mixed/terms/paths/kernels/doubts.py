"""Paths from their latest step on, seen through some rows: joint draws, and the variances of sums."""

import math
from typing import NamedTuple

from ....._input.batch import row_at
from ....._input.clock_kernels import step_at
from ....._jit.interrupt import check_interrupt
from ....._jit.kernel import IntegersIn, Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from ....._jit.workspace import flat, take, take_matrix
from ....._linalg.dense import add_scaled, copy, dot, fill, multiply_vector
from ....layout import Prior
from .read import ROOM, SEEN, Timelines, own_at
from .shared import Tier
from .state import CROSS, FADE, GAP, OWN, START, STARTED, lined, open_filter, set_gap


class Walk(NamedTuple):
    """Some paths of one tier. All after `variances` are by row."""

    tier: Tier
    columns: int  # that its filters run on
    variances: int  # their row in the bank
    paths: IntegersIn  # rows with the same number share a path
    places: IntegersIn  # of that path in the tier's table, or -1
    steps: VectorIn  # since its latest step, or else since its first row here
    waves: MatrixIn  # a one, and then the waves
    scales: VectorIn


@kernel
def find_news(X: MatrixIn, slots: IntegersIn, prior: Prior, lines: Timelines, out: Matrix, work: Vector) -> None:
    """What θ is multiplied by in each row, standardised, once its task's path has taken its part."""
    d, n = len(prior.psi), len(lines.own.bank.rates)
    blank, work = take(work, lines.own.table.shape[1])
    room, work = take_matrix(work, ROOM, lined(n + d + 2))
    fill(blank, 0.0)
    for r in range(len(X)):
        step = step_at(lines.shared.dial, X[r, d - 2 - prior.traits.waves])
        own_at(lines, lines.own.table[slots[r]] if slots[r] >= 0 else blank, X[r], step, prior, 0.0, room)
        for a in range(d):
            out[r, a] = room[SEEN, n + a] * (prior.scaling.scale[a] if a < d - 1 else 1.0)


@kernel
def _cross(walk: Walk, steps: float, P: Matrix, gap: Matrix) -> None:
    set_gap(walk.tier.bank, walk.variances, steps, gap)
    for i in range(len(P)):
        for j in range(len(P)):
            P[i, j] *= gap[FADE, i] * gap[FADE, j]
    for i in range(len(P)):
        P[i, i] += gap[OWN, i]
        P[i, 0] += gap[CROSS, i]
        P[0, i] += gap[CROSS, i]


@kernel
def _begin(walk: Walk, r: int, P: Matrix, gap: Matrix) -> None:
    """Set the covariance of the states of a row's path, where its steps count from."""
    if walk.places[r] >= 0 and walk.tier.table[walk.places[r], STARTED]:
        M = open_filter(walk.tier.table[walk.places[r]], len(P), walk.columns)[0]
        for i in range(len(P)):
            copy(M[i, : len(P)], P[i])
    else:
        fill(flat(P), 0.0)
        _cross(walk, START, P, gap)


@inline_kernel
def _take_states(walk: Walk, work: Vector) -> tuple[Matrix, Matrix, Vector, Vector]:
    n = len(walk.tier.bank.rates)
    P, work = take_matrix(work, n, n)
    gap, work = take_matrix(work, GAP, lined(n))
    vectors, work = take_matrix(work, 2, n)
    return P, gap, vectors[0], vectors[1]


@kernel
def draw_walk(walk: Walk, order: IntegersIn, normals: MatrixIn, states: Matrix, out: Matrix, work: Vector) -> None:
    """Rows in `order` go by path and then step. Each is drawn given the earlier ones, so it takes one normal a draw."""
    (P, gap, Z, gain), step, path = _take_states(walk, work), 0.0, -1
    for position in range(len(order)):
        r = order[position]
        if not walk.scales[r]:
            continue
        if walk.paths[r] != path:
            _begin(walk, r, P, gap)
            fill(flat(states), 0.0)
            step, path = 0.0, walk.paths[r]
        elif walk.steps[r] == step:
            for i in range(len(P)):
                add_scaled(walk.scales[r] * Z[i], states[i], out[r])
            continue
        _cross(walk, walk.steps[r] - step, P, gap)
        step, size = walk.steps[r], 0.0
        for i in range(len(P)):
            Z[i], size = walk.waves[r, walk.tier.bank.waves[i]], size + abs(P[i, i])
        multiply_vector(P, Z, gain)
        variance = dot(Z, gain)
        scale = 1.0 / math.sqrt(variance) if variance > 1e-12 * size else 0.0
        for i in range(len(P)):
            add_scaled(-scale * scale * gain[i], gain, P[i])
            for j in range(out.shape[1]):
                states[i, j] = gap[FADE, i] * states[i, j] + scale * gain[i] * normals[position, j]
            add_scaled(walk.scales[r] * Z[i], states[i], out[r])
        if position & 255 == 255:
            check_interrupt()


@kernel
def sum_walk(walk: Walk, weights: VectorIn, runs: tuple[IntegersIn, IntegersIn], out: Vector, work: Vector) -> None:
    """Add the variance of each run's weighted sum. Within a run, rows go by path and then step."""
    (P, gap, seen, pull), (starts, order) = _take_states(walk, work), runs
    for g in range(len(out)):
        fill(seen, 0.0)  # what the later rows see of each state
        for position in range(starts[g + 1] - 1, starts[g] - 1, -1):
            r, before = row_at(order, position), row_at(order, max(position - 1, 0))
            is_first = position == starts[g] or walk.paths[before] != walk.paths[r]
            for i in range(len(P)):
                seen[i] += weights[r] * walk.scales[r] * walk.waves[r, walk.tier.bank.waves[i]]
            steps = walk.steps[r] - (0.0 if is_first else walk.steps[before])
            if steps:
                set_gap(walk.tier.bank, walk.variances, steps, gap)
                for i in range(len(P) - 1, -1, -1):
                    out[g] += seen[i] * (seen[i] * gap[OWN, i] + 2.0 * seen[0] * gap[CROSS, i])
                    seen[i] *= gap[FADE, i]
            if is_first:
                _begin(walk, r, P, gap)
                multiply_vector(P, seen, pull)
                out[g] += dot(seen, pull)
                fill(seen, 0.0)
            if position & 4095 == 4095:
                check_interrupt()
        out[g] = max(out[g], 0.0)
