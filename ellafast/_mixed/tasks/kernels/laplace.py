"""The likelihood of a task's stored rows under any link, as a quadratic around its state's θ."""

import math

from ...._jit.elementary import exp
from ...._jit.kernel import Vector, VectorIn, inline_kernel, kernel
from ...._jit.simd import LANES, load_first, splat, total, where_less
from ...._jit.workspace import take, take_matrix
from ...._linalg.dense import BLOCK, add_scaled, copy, dot, multiply_packed, sum_of, triangle
from ...._linalg.glm import Block, RowReading, expansion, score_block, take_block
from ...._store.records import WEIGHT
from ...families import Setting, any_level, any_link, any_spread
from ...layout import (
    BLUR,
    GAIN,
    LEVER,
    MEAN,
    MORE,
    RATE,
    RSS,
    TELLING,
    THETA,
    Prior,
    TaskData,
    features_of,
    flattening,
    open_stand_in,
)
from .likelihood import Expansion, Likelihood, Task, clear_state
from .stand_ins import read_stand_in


@kernel
def read_task(data: TaskData, t: int, prior: Prior, theta: VectorIn, blur: float, raw: Vector) -> RowReading:
    """How to read a task's rows. `raw` becomes θ for a score in the user's units.

    The sigmoid is averaged over the posterior: at the bare mode, small tasks bias m and ψ toward zero.
    """
    p, scaling = len(theta) - 1, prior.scaling
    for a in range(p + 1):
        raw[a] = scaling.unit * theta[a]
    raw[p] += scaling.origin
    offsets = data.offsets[data.starts[t] : data.starts[t + 1]]
    stretch, link, features = flattening(prior.traits, blur), prior.traits.position, features_of(scaling)
    exposure = stretch if prior.traits.of_classes else 1.0
    return RowReading(features, data.exposure_at, prior.label, stretch, offsets, prior.parameters, link, exposure)


@kernel
def derive_block(reading: RowReading, block: Block, count: int) -> float:
    scores, weights = block.slopes[:count], block.curvatures[:count]
    return any_link(
        reading.link, Setting(reading.label, reading.parameters), scores, block.targets, block.exposures, weights
    )


_expand_rows = expansion(derive_block)


@kernel
def _loss_of(
    data: TaskData, t: int, prior: Prior, theta: VectorIn, blur: float, gradient: Vector, H: Vector, work: Vector
) -> float:
    """The loss of the rows and of any stand-in, its gradient and, unless empty, its Hessian."""
    d, scaling = len(theta), prior.scaling
    raw, work = take(work, d)
    reading = read_task(data, t, prior, theta, blur, raw)
    loss = _expand_rows(data.rows[data.starts[t] : data.starts[t + 1]], reading, raw, gradient, H, work)
    loss /= reading.stretch
    for a in range(len(H)):
        H[a] *= reading.stretch
    if len(data.stand_ins):
        old_H, work = take(work, triangle(d))
        old_h, work = take(work, d)
        pull, work = take(work, d)
        read_stand_in(data.stand_ins[t], scaling, Expansion(old_H, old_h), work)
        multiply_packed(old_H, raw, pull)
        loss += 0.5 * dot(raw, pull) - dot(raw, old_h)
        add_scaled(1.0, pull, gradient)
        add_scaled(-1.0, old_h, gradient)
        add_scaled(1.0, old_H[: len(H)], H)
    factor = scaling.unit / scaling.noise_unit
    for a in range(d):
        gradient[a] *= factor
    for a in range(len(H)):
        H[a] *= factor * scaling.unit
    return loss / scaling.noise_unit


@kernel
def _sum_rows(
    data: TaskData, t: int, prior: Prior, state: Vector, sway: float, work: Vector
) -> tuple[float, float, float]:
    """Over a task's rows, the loss's slope and curvature in units of the typical noise, and Pearson's squares.

    A rare event raises its own fitted variance, and so hides how dispersed the counts are. Each variance is taken
    without that: `sway` is how far the log of it follows one row's residual.
    """
    rows, unit = data.rows[data.starts[t] : data.starts[t + 1]], prior.scaling.noise_unit * prior.typical_noise
    raw, work = take(work, len(state) - THETA)
    scores, work = take(work, BLOCK)
    weights, work = take(work, BLOCK)
    reading = read_task(data, t, prior, state[THETA:], state[BLUR], raw)
    block, work = take_block(work)
    setting, noise, least = Setting(prior.label, prior.parameters), prior.typical_noise, prior.traits.least_variance
    slopes = variances = gains = misses = squares = splat(0.0)
    for start in range(0, len(rows), BLOCK):
        count = score_block(rows, start, reading, raw, block)
        copy(block.slopes[:count], scores)
        copy(block.curvatures[:count], weights)
        derive_block(reading, block, count)
        for r in range(0, count, LANES):
            score, exposure = load_first(scores, r, count - r), load_first(block.exposures, r, count - r)
            weight, own = load_first(weights, r, count - r), load_first(block.slopes, r, count - r)
            bend = load_first(block.curvatures, r, count - r)
            variance, gain, factor = any_spread(reading.link, setting, score, exposure, weight, bend, noise)
            slopes, variances = slopes + own, variances + variance
            misses, gains = misses - gain * own, gains + gain * variance
            unswayed = variance * exp(min(max(sway * own / weight, -2.0), 2.0)) if sway else variance
            squares += where_less(0.0, weight, factor * own * (own / max(unswayed, least * unit * weight, 1e-300)), 0.0)
    slope, curvature, gained, missed, pearson = (
        total(slopes),
        total(variances),
        total(gains),
        total(misses),
        total(squares),
    )
    state[GAIN] = gained / curvature if curvature else state[GAIN]
    state[MORE] = (missed + state[GAIN] * slope) / prior.scaling.noise_unit
    return slope / unit, curvature / unit, pearson / prior.scaling.noise_unit


@inline_kernel
def _sum_squares(
    data: TaskData, t: int, prior: Prior, state: Vector, variance: float, noise: float, work: Vector
) -> None:
    earlier = data.stand_ins[t, 0] / prior.scaling.noise_unit if len(data.stand_ins) else 0.0
    sway = prior.traits.variance_slope * variance / (noise * prior.scaling.noise_unit)
    state[RSS] = _sum_rows(data, t, prior, state, sway, work)[2] + earlier


@inline_kernel
def _note_rate(state: Vector, firmness: float, weight: float, prior: Prior) -> None:
    if prior.traits.kurtosis and not prior.traits.blur:  # the squares of sparse counts, or of amounts, have a long tail
        state[RATE] = firmness / weight
        state[TELLING] = firmness / (firmness + 0.5 * prior.traits.kurtosis * weight * prior.typical_noise)


@kernel
def firmness_of(data: TaskData, prior: Prior, state: VectorIn, work: Vector) -> float:
    """The curvature in the intercept of the data's only task, at far less cost than its whole expansion."""
    raw, work = take(work, len(state) - THETA)
    reading = read_task(data, 0, prior, state[THETA:], state[BLUR], raw)
    block, work = take_block(work)
    firmness = 0.0
    for start in range(0, len(data.rows), BLOCK):
        count = score_block(data.rows, start, reading, raw, block)
        derive_block(reading, block, count)
        firmness += reading.stretch * sum_of(block.curvatures[:count])
    if len(data.stand_ins):
        firmness += open_stand_in(data.stand_ins[0], len(raw) - 1).H[triangle(len(raw)) - 1]
    return firmness * prior.scaling.unit**2 / prior.scaling.noise_unit


@kernel
def resume_rows(data: TaskData, prior: Prior, state: Vector, used: float, work: Vector) -> None:
    """Complete a state that has its θ, blur and freedom, for the data's only task."""
    weight = data.records[0, WEIGHT]
    firmness = weight if prior.traits.is_quadratic else firmness_of(data, prior, state, work)
    _note_rate(state, firmness, weight, prior)
    _sum_squares(data, 0, prior, state, used / (firmness + 1e-12), 1.0, work)


@inline_kernel
def _note_variance(task: Task, target: VectorIn, prior: Prior) -> None:
    """The mean of the rows' variances, at the task's own level. Before the state moves to `target`."""
    (record, state, (H, h)), p = task, len(target) - 1
    last, weight = H[triangle(p) :], record[WEIGHT]
    if prior.traits.blur:  # past even odds, the variance falls again
        state[LEVER] = -math.tanh(0.5 * target[p]) / weight
    state[MEAN] = last[p] / weight + state[LEVER] * (h[p] - dot(state[THETA:], last))
    _note_rate(state, last[p], weight, prior)


@kernel
def _start(data: TaskData, t: int, prior: Prior, task: Task, work: Vector) -> None:
    """Zero slopes and the task's own level, so that even huge counts start near their answer."""
    clear_state(data, t, prior, task, work)
    slope, curvature, _ = _sum_rows(data, t, prior, task.state, 0.0, work)
    task.state[len(task.state) - 1] = any_level(prior.traits.position, slope, curvature)


@kernel
def _expand(data: TaskData, t: int, prior: Prior, task: Task, work: Vector) -> float:
    _, state, (H, h) = task
    gradient, work = take(work, len(h))
    loss = _loss_of(data, t, prior, state[THETA:], state[BLUR], gradient, H, work)
    multiply_packed(H, state[THETA:], h)
    add_scaled(-1.0, gradient, h)
    return loss


@kernel
def _advance(
    data: TaskData,
    t: int,
    prior: Prior,
    task: Task,
    target: Vector,
    loss: float,
    noise: float,
    used: float,
    still: float,
    work: Vector,
) -> float:
    """Move θ toward `target`, halving until the quadratic overstates the likelihood by less than the step gains."""
    (_, state, (H, h)), d, traits = task, len(target), prior.traits
    vectors, work = take_matrix(work, 4, d)
    theta, move, pull, trial, before = state[THETA:], vectors[0], vectors[1], vectors[2], vectors[3]
    if not traits.is_quadratic:
        _note_variance(task, target, prior)
    copy(theta, before)
    copy(target, move)
    add_scaled(-1.0, theta, move)
    variance = max(used * noise, 0.0) / (H[len(H) - 1] + 1e-12)  # of a score, on average over the rows
    # A new blur must not move the fitted probabilities, or one-class tasks oscillate.
    unblurring = flattening(traits, state[BLUR]) / flattening(traits, variance) if traits.blur else 1.0
    reach = noise * dot(move, move) if still else 0.0  # where the loss is flat, H would take a long move for none
    if still:
        for a in range(d):
            trial[a] = unblurring * target[a] - theta[a]
        multiply_packed(H, trial, pull)
        if max(dot(trial, pull), reach) < still * noise:
            add_scaled(1.0, trial, theta)
            state[BLUR] = variance if traits.blur else 0.0
            return 0.0
    multiply_packed(H, move, pull)
    slope, bend, length = dot(theta, pull) - dot(h, move), dot(move, pull), 1.0
    for _ in range(40):
        copy(theta, trial)
        add_scaled(length, move, trial)
        excess = 0.0
        if not traits.is_quadratic:
            excess = _loss_of(data, t, prior, trial, state[BLUR], pull, pull[:0], work) - loss - length * slope
        if excess - 0.5 * length * length * bend <= 0.25 * length * bend + 0.1 * noise + 1e-13 * abs(loss):
            copy(trial, theta)
            break
        length *= 0.5
    if not traits.of_classes:
        _sum_squares(data, t, prior, state, variance, noise, work)
    if traits.blur:
        for a in range(d):
            theta[a] *= unblurring
        state[BLUR] = variance
    add_scaled(-1.0, theta, before)
    multiply_packed(H, before, pull)
    return 0.0 if traits.is_quadratic else max(dot(before, pull), reach)


FROM_ROWS = Likelihood(_start, _expand, _advance)
