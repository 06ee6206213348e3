"""Generalised linear models on stored rows: the loss and its expansion, for any link.

A link is a kernel `link(setting, scores, targets, exposures, weights)`. It returns the weighted loss, and turns the
scores into the loss's slopes and the weights into its curvatures. Classes have no exposures, and get in their place
what the scores were stretched by.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from .._jit.elementary import exp, log1p
from .._jit.interrupt import CHECK_EVERY, check_interrupt
from .._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from .._jit.simd import LANES, Lanes, broadcast, load, load_first, splat, store, store_first, total, where_less
from .._jit.workspace import flat, take_matrix
from .dense import BLOCK, add_product, fill, pack, padded, sum_of
from .standardised import Features, add_weighted_rows, score_rows, units_from

_MOST_FACTORS = 512  # of up to 2 each


class RowReading(NamedTuple):
    """How stored rows are read. A row starts with its features, and ends in its target and weight."""

    features: Features
    exposure_at: int  # the column, or -1 for that below
    label: float  # for classes, the target that counts as a success
    stretch: float  # multiplies the whole score
    offsets: VectorIn  # one a row, or empty
    parameters: VectorIn  # the link's
    link: int = 0  # which one, where there is a choice
    exposure: float = 1.0


class Block(NamedTuple):
    """Scratch for `BLOCK` rows."""

    slopes: Vector
    curvatures: Vector
    targets: Vector
    exposures: Vector


@inline_kernel
def as_stored(rows: MatrixIn, any_vector: VectorIn) -> RowReading:
    none = any_vector[:0]
    return RowReading(Features(rows.shape[1] - 2, none, none), -1, 1.0, 1.0, none, none, 0, 1.0)


@inline_kernel
def take_block(work: Vector) -> tuple[Block, Vector]:
    columns, work = take_matrix(work, 4, BLOCK)
    return Block(columns[0], columns[1], columns[2], columns[3]), work


@inline_kernel
def sigmoid_parts(score: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """exp(-|score|), and the probabilities of the likelier and of the other outcome."""
    tail = exp(min(score, 0.0 - score))
    likelier = 1.0 / (1.0 + tail)
    return tail, likelier, tail * likelier


@kernel
def logistic_link(label: float, scores: Vector, targets: VectorIn, exposures: VectorIn, weights: Vector) -> float:
    """Where all weights are one or zero, a product of the rows' 1 + tail takes one logarithm for all."""
    loss = growth = uneven = splat(0.0)
    for r in range(0, len(scores), LANES):
        w = load_first(weights, r, len(scores) - r)
        uneven = max(uneven, w * (1.0 - w), w * (w - 1.0))
    multiplies = 2 * LANES < len(scores) <= _MOST_FACTORS * LANES and total(uneven) == 0.0
    for r in range(0, len(scores), LANES):
        count = len(scores) - r
        score, y, w = load_first(scores, r, count), load_first(targets, r, count), load_first(weights, r, count)
        against = where_less((y - label) * (y - label), 0.25, -1.0, 1.0)
        wrongness = against * score
        tail, likelier, other = sigmoid_parts(score)
        loss += w * max(wrongness, 0.0)
        if multiplies:
            growth = growth * (1.0 + w * tail) + w * tail  # the product less one, so that tiny losses keep their digits
        else:
            loss += w * log1p(tail)
        store_first(scores, r, w * (against * where_less(wrongness, 0.0, other, likelier)), count)
        store_first(weights, r, w * (other * likelier), count)
    if multiplies:
        loss += log1p(growth)
    return total(loss)


@kernel
def score_block(rows: MatrixIn, start: int, reading: RowReading, theta: VectorIn, block: Block) -> int:
    """Fill `block` with what a link takes, for the rows from `start` on. Returns how many there are."""
    own, last = rows[start : start + BLOCK], rows.shape[1] - 1
    for r in range(len(own)):
        block.targets[r], block.curvatures[r] = own[r, last - 1], own[r, last]
    for r in range(len(own) if reading.exposure_at >= 0 else 0):
        block.exposures[r] = own[r, reading.exposure_at]
    score_rows(own, reading.features, theta, block.slopes)
    for r in range(0, len(own), LANES):
        count = len(own) - r
        offsets = load_first(reading.offsets, start + r, count if len(reading.offsets) else 0)
        store(block.slopes, r, reading.stretch * (load_first(block.slopes, r, count) + offsets))
        if reading.exposure_at < 0:
            store(block.exposures, r, splat(reading.exposure))
    return len(own)


@kernel
def _add_curvatures(weights: VectorIn, rows: MatrixIn, features: Features, sums: Matrix, work: Vector) -> None:
    """On and under the diagonal, so far as there are features, and a last row for the intercept."""
    p, count = features.number, len(weights)
    Z, work = take_matrix(work, count, padded(p))
    weighted, work = take_matrix(work, count, padded(p))
    for b in range(0, p, LANES):
        (centre, scale), summed = units_from(features, b), splat(0.0)
        for r in range(count):
            z = (load_first(rows, (r, b), p - b) - centre) * scale
            own = broadcast(weights, r) * z
            store(Z, (r, b), z)
            store(weighted, (r, b), own)
            summed += own
        store(sums, (p, b), load(sums, (p, b)) + summed)
    add_product(sums[:p, : padded(p)], 1.0, Z[:, :p].T, weighted, True)
    sums[p, p] += sum_of(weights)


@functools.cache
def expansion(derive: Callable[[RowReading, Block, int], float]) -> Callable[..., float]:
    """`derive` applies a link to so many rows of a block."""

    @kernel
    def expand(
        rows: MatrixIn, reading: RowReading, theta: VectorIn, gradient: Vector, hessian: Vector, work: Vector
    ) -> float:
        """The rows' weighted loss, with its gradient and, unless empty, packed Hessian in the stretched θ."""
        d, width = len(theta), padded(reading.features.number)
        block, work = take_block(work)
        sums, work = take_matrix(work, reading.features.number + 1, padded(d + 1))
        fill(gradient, 0.0)
        if len(hessian):
            fill(flat(sums), 0.0)
        loss, effort = 0.0, 0.0
        for start in range(0, len(rows), BLOCK):
            count = score_block(rows, start, reading, theta, block)
            loss += derive(reading, block, count)
            add_weighted_rows(block.slopes[:count], rows[start:], reading.features, gradient)
            if len(hessian):
                _add_curvatures(block.curvatures[:count], rows[start:], reading.features, sums, work)
            effort += BLOCK * (width + 1) * (width + 20)
            if effort > CHECK_EVERY:
                effort = 0.0
                check_interrupt()
        if len(hessian):
            pack(sums[:d], 1.0, hessian)
        if 10 * effort > CHECK_EVERY:
            check_interrupt()
        return loss

    return expand


@inline_kernel
def _derive_logistic(reading: RowReading, block: Block, count: int) -> float:
    return logistic_link(reading.label, block.slopes[:count], block.targets, block.exposures, block.curvatures[:count])


expand_logistic = expansion(_derive_logistic)
