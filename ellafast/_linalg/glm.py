"""Generalised linear models on stored rows: the loss and its expansion, for any link.

A link is a kernel `link(setting, scores, targets, exposures, weights)`. It returns the weighted loss, and turns the
scores into the loss's slopes and the weights into its curvatures. Classes have no exposures, and get in their place
what the scores were stretched by.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from .._jit.elementary import exp, log, log1p
from .._jit.interrupt import CHECK_EVERY, check_interrupt
from .._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from .._jit.simd import LANES, Lanes, broadcast, load_first, splat, store, store_first, total, where_less
from .._jit.workspace import flat, take, take_matrix
from .dense import BLOCK, add_product, add_scaled, combine_rows, fill, multiply_vector, pack, padded

_MOST_FACTORS = 512  # of up to 2 each


class RowReading(NamedTuple):
    """How stored rows are read. A row starts with its features, and ends in its target and weight."""

    features: int
    exposure_at: int  # the column, or -1 for that below
    label: float  # for classes, the target that counts as a success
    stretch: float  # multiplies the whole score
    centre: VectorIn  # a feature is (x - centre) * scale, or x itself if both are empty
    scale: VectorIn
    offsets: VectorIn  # one a row, or empty
    parameters: VectorIn  # the link's
    link: int = 0  # which one, where there is a choice
    exposure: float = 1.0


class Block(NamedTuple):
    """Scratch for `BLOCK` rows."""

    standardised: Matrix
    slopes: Vector
    curvatures: Vector
    targets: Vector
    exposures: Vector


@inline_kernel
def as_stored(rows: MatrixIn, any_vector: VectorIn) -> RowReading:
    return RowReading(
        rows.shape[1] - 2, -1, 1.0, 1.0, any_vector[:0], any_vector[:0], any_vector[:0], any_vector[:0], 0, 1.0
    )


@inline_kernel
def take_block(work: Vector, features: int) -> tuple[Block, Vector]:
    standardised, work = take_matrix(work, BLOCK, padded(features))
    columns, work = take_matrix(work, 4, BLOCK)
    return Block(standardised, columns[0], columns[1], columns[2], columns[3]), work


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
        loss += where_less(growth, 1.0, log1p(growth), log(1.0 + growth))
    return total(loss)


@inline_kernel
def _sum(x: VectorIn) -> float:
    partial = splat(0.0)
    for i in range(0, len(x), LANES):
        partial += load_first(x, i, len(x) - i)
    return total(partial)


@kernel
def score_block(rows: MatrixIn, start: int, reading: RowReading, theta: VectorIn, block: Block) -> int:
    """Fill `block` with what a link takes, for the rows from `start` on. Returns how many there are.

    A θ that is one longer than the features ends in an intercept.
    """
    own, p, last = rows[start : start + BLOCK], reading.features, rows.shape[1] - 1
    count, Z, scores = len(own), own, block.slopes
    if len(reading.scale):
        for b in range(0, p, LANES):
            origin, factor = load_first(reading.centre, b, p - b), load_first(reading.scale, b, p - b)
            for r in range(count):
                store(block.standardised, (r, b), (load_first(own, (r, b), p - b) - origin) * factor)
        Z = block.standardised
    multiply_vector(Z[:count], theta[:p], scores[:count])
    intercept = theta[p] if len(theta) > p else 0.0
    for r in range(count):
        scores[r] = reading.stretch * (
            scores[r] + intercept + (reading.offsets[start + r] if len(reading.offsets) else 0.0)
        )
        block.targets[r], block.curvatures[r] = own[r, last - 1], own[r, last]
        block.exposures[r] = own[r, reading.exposure_at] if reading.exposure_at >= 0 else reading.exposure
    return count


@functools.cache
def expansion(derive: Callable[[RowReading, Block, int], float]) -> Callable[..., float]:
    """`derive` applies a link to so many rows of a block."""

    @kernel
    def expand(
        rows: MatrixIn, reading: RowReading, theta: VectorIn, gradient: Vector, hessian: Vector, work: Vector
    ) -> float:
        """The rows' weighted loss, with its gradient and, unless empty, packed Hessian in the stretched θ."""
        p, d = reading.features, len(theta)
        width = padded(p)
        block, work = take_block(work, p)
        weighted, work = take_matrix(work, BLOCK, width)
        sums, work = take_matrix(work, d, padded(d))
        part, work = take(work, p)
        fill(gradient, 0.0)
        if len(hessian):
            fill(flat(sums), 0.0)
        loss, effort = 0.0, 0.0
        for start in range(0, len(rows), BLOCK):
            count, Z = score_block(rows, start, reading, theta, block), rows[start:]
            if len(reading.scale):
                Z = block.standardised
            slopes, weights = block.slopes[:count], block.curvatures[:count]
            loss += derive(reading, block, count)
            combine_rows(slopes, Z, part)
            add_scaled(1.0, part, gradient)
            if d > p:
                gradient[p] += _sum(slopes)
            if len(hessian):
                for b in range(0, p, LANES):
                    for r in range(count):
                        store(weighted, (r, b), broadcast(weights, r) * load_first(Z, (r, b), p - b))
                add_product(sums[:p, :width], 1.0, Z[:count, :p].T, weighted[:count], True)
                if d > p:
                    combine_rows(weights, Z, part)
                    add_scaled(1.0, part, sums[p])
                    sums[p, p] += _sum(weights)
            effort += BLOCK * (width + 1) * (width + 20)
            if effort > CHECK_EVERY:
                effort = 0.0
                check_interrupt()
        if len(hessian):
            pack(sums, 1.0, hessian)
        if 10 * effort > CHECK_EVERY:
            check_interrupt()
        return loss

    return expand


@inline_kernel
def _derive_logistic(reading: RowReading, block: Block, count: int) -> float:
    return logistic_link(reading.label, block.slopes[:count], block.targets, block.exposures, block.curvatures[:count])


expand_logistic = expansion(_derive_logistic)
