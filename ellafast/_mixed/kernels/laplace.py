"""The logistic or Poisson likelihood of a task, as a quadratic around its state's θ."""

import math

from ..._jit.kernel import Matrix, Vector, VectorIn, inline_kernel, kernel
from ..._jit.workspace import take
from ..._linalg.dense import add_scaled, copy, dot, fill, multiply_packed, triangle
from ..._linalg.glm import POISSON, expand
from ..._store.rows import COUNT, START
from .layout import BLUR, POSITIVE, RSS, THETA, Data, Prior, open_stand_in


@inline_kernel
def _rows_of(data: Data, slot: int) -> slice:
    extent = data[2][slot]
    return slice(extent[START], extent[START] + extent[COUNT])


@inline_kernel
def _flattening(variance: float) -> float:
    """The sigmoid averaged over N(f, variance) is about the sigmoid of this times f."""
    return 1.0 / math.sqrt(1.0 + math.pi * variance / 8.0)


@kernel
def start_laplace(data: Data, slot: int, prior: Prior, state: Vector) -> None:
    """Zero slopes and the task's own level, so that even huge counts start near their answer."""
    rows, positive, events, weight = data[1][_rows_of(data, slot)], prior[0][POSITIVE], 0.0, 0.0
    p = rows.shape[1] - 2
    for r in range(len(rows)):
        events += rows[r, p + 1] * (rows[r, p] if positive == POISSON else 1.0 * (rows[r, p] == positive))
        weight += rows[r, p + 1]
    fill(state, 0.0)
    state[THETA + p] = math.log((events + 0.5) / (weight + 0.5 if positive == POISSON else weight - events + 0.5))


@kernel
def _stand_in(stand_in: Vector, prior: Prior, H: Vector, h: Vector, work: Vector) -> None:
    """A stand-in in today's units, where a feature is `stretch` times the old one plus `shift`."""
    p = len(h) - 1
    old_centre, old_scale, old_h, old_H = open_stand_in(stand_in, p)
    stretch, work = take(work, p + 1)
    shift, work = take(work, p + 1)
    for a in range(p):
        stretch[a] = prior[2][a] / old_scale[a] if old_scale[a] else 0.0
        shift[a] = (old_centre[a] - prior[1][a]) * prior[2][a]
    stretch[p], shift[p] = 0.0, 1.0
    last = old_H[triangle(p) :]
    for a in range(p + 1):
        h[a] = stretch[a] * old_h[a] + shift[a] * old_h[p]
        for b in range(a + 1):
            with_b = stretch[a] * old_H[triangle(a) + b] + shift[a] * last[b]
            H[triangle(a) + b] = stretch[b] * with_b + shift[b] * (stretch[a] * last[a] + shift[a] * last[p])


@kernel
def _loss(
    data: Data, slot: int, prior: Prior, theta: VectorIn, blur: float, gradient: Vector, H: Vector, work: Vector
) -> float:
    """The loss of the rows and of any stand-in, its gradient and, unless empty, its Hessian.

    The sigmoid is averaged over the posterior: at the bare mode, small tasks bias m and ψ toward zero.
    """
    d, flattening = len(theta), _flattening(blur)
    flattened, work = take(work, d)
    for a in range(d):
        flattened[a] = flattening * theta[a]
    loss = (
        expand(data[1][_rows_of(data, slot)], (prior[0][POSITIVE], prior[1], prior[2]), flattened, gradient, H, work)
        / flattening
    )
    for a in range(len(H)):
        H[a] *= flattening
    if len(data[3]):
        old_H, work = take(work, triangle(d))
        old_h, work = take(work, d)
        pull, work = take(work, d)
        _stand_in(data[3][slot], prior, old_H, old_h, work)
        multiply_packed(old_H, theta, pull)
        loss += 0.5 * dot(theta, pull) - dot(theta, old_h)
        add_scaled(1.0, pull, gradient)
        add_scaled(-1.0, old_h, gradient)
        add_scaled(1.0, old_H[: len(H)], H)
    return loss


@kernel
def expand_laplace(data: Data, slot: int, prior: Prior, state: Vector, H: Vector, h: Vector, work: Vector) -> float:
    """The log-likelihood as h·θ - θᵀHθ/2, at unit dispersion. Returns the loss at the state's θ."""
    gradient, work = take(work, len(h))
    loss = _loss(data, slot, prior, state[THETA:], state[BLUR], gradient, H, work)
    multiply_packed(H, state[THETA:], h)
    add_scaled(-1.0, gradient, h)
    return loss


@kernel
def _pearson(rows: Matrix, prior: Prior, theta: VectorIn) -> float:
    p, centre, scale, summed = len(theta) - 1, prior[1], prior[2], 0.0
    for r in range(len(rows)):
        score = theta[p]
        for a in range(p):
            score += theta[a] * (rows[r, a] - centre[a]) * scale[a]
        rate = math.exp(min(score, 100.0))
        # The floor keeps one event at a tiny rate from passing for a vast dispersion.
        summed += rows[r, p + 1] * (rows[r, p] - rate) ** 2 / max(rate, 0.1)
    return summed


@kernel
def advance_laplace(
    data: Data,
    slot: int,
    prior: Prior,
    state: Vector,
    expansion: tuple[VectorIn, VectorIn, float],
    noise: float,
    target: VectorIn,
    used: float,
    work: Vector,
) -> None:
    """Move θ toward `target`, halving until the quadratic overstates the likelihood by less than the step gains."""
    H, h, loss = expansion
    theta, d = state[THETA:], len(target)
    move, work = take(work, d)
    pull, work = take(work, d)
    trial, work = take(work, d)
    copy(target, move)
    add_scaled(-1.0, theta, move)
    multiply_packed(H, move, pull)
    slope, bend, length = dot(theta, pull) - dot(h, move), dot(move, pull), 1.0
    for _ in range(40):
        copy(theta, trial)
        add_scaled(length, move, trial)
        excess = _loss(data, slot, prior, trial, state[BLUR], pull, pull[:0], work) - loss - length * slope
        if excess - 0.5 * length**2 * bend <= 0.25 * length * bend + 0.1 * noise + 1e-13 * abs(loss):
            copy(trial, theta)
            break
        length *= 0.5
    if prior[0][POSITIVE] == POISSON:
        state[RSS] = _pearson(data[1][_rows_of(data, slot)], prior, theta) + (data[3][slot, 0] if len(data[3]) else 0.0)
    else:
        # A new blur must not move the fitted probabilities, or one-class tasks oscillate.
        blur = max(used, 0.0) / (H[len(H) - 1] + 1e-12)
        for a in range(d):
            theta[a] *= _flattening(state[BLUR]) / _flattening(blur)
        state[BLUR] = blur
