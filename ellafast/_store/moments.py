"""Weighted means and covariances of a task's rows, merged pairwise so that no digits are lost."""

import math

import numpy as np

from .._input.batch import Batch, row_at
from .._jit.interrupt import CHECK_EVERY, check_interrupt
from .._jit.kernel import Vector, VectorIn, kernel
from .._jit.simd import LANES, load, load_first, store, store_first, where_lane
from .._jit.workspace import flat, take, take_matrix
from .._linalg.dense import BLOCK, add_product, copy, fill, padded, triangle
from .records import KIND, MOMENTS, ROWS, WEIGHT, fields


@kernel
def merge_moments(record: Vector, weight: float, mean: VectorIn, covariance: VectorIn, work: Vector) -> None:
    """Take rows with this total weight, mean and packed covariance into a record. One row has no covariance."""
    size = len(mean)
    own_mean, own_covariance = fields(record, size - 1, size)
    earlier = record[WEIGHT]
    record[KIND], record[WEIGHT] = MOMENTS, earlier + weight
    old, new = earlier / record[WEIGHT], weight / record[WEIGHT]
    gap, work = take(work, size)
    for a in range(size):
        gap[a] = mean[a] - own_mean[a]
        # Move from the heavier side, whose digits count.
        own_mean[a] = own_mean[a] + new * gap[a] if old > new else mean[a] - old * gap[a]
    between, work = take(work, triangle(size) + LANES)
    for a in range(size):  # whole registers, whose ends the next row overwrites
        for b in range(0, a + 1, LANES):
            store(between, triangle(a) + b, old * new * gap[a] * load_first(gap, b, size - b))
    for at in range(0, triangle(size), LANES):
        count = triangle(size) - at
        within = old * load_first(own_covariance, at, count) + new * load_first(
            covariance, at, min(count, len(covariance))
        )
        store_first(own_covariance, at, within + load_first(between, at, count), count)


@kernel
def add_rows(record: Vector, batch: Batch, first: int, last: int, work: Vector) -> bool:
    """Take rows `first` to `last` into a record. False if a value or its square is not finite."""
    X, y, weights, order = batch
    p = X.shape[1]
    width = padded(p + 2)
    Z, work = take_matrix(work, BLOCK, width)
    sums, work = take_matrix(work, p + 2, width)
    mean, work = take(work, p + 1)
    covariance, work = take(work, triangle(p + 1))
    effort = 0.0
    for start in range(first, last, BLOCK):
        count = min(BLOCK, last - start)
        if count == 1:
            i = row_at(order, start)
            copy(X[i], mean)
            mean[p] = y[i]
            merge_moments(record, weights[i] if len(weights) else 1.0, mean, covariance[:0], work)
            break
        # Measured from the heaviest row, the sums barely cancel and a constant column is exactly so.
        origin, heaviest = row_at(order, start), 1.0
        if len(weights):
            for r in range(count):
                if weights[row_at(order, start + r)] > weights[origin]:
                    origin = row_at(order, start + r)
            heaviest = weights[origin]
        for b in range(0, width, LANES):
            # In the register that has them, y and the one come as multiples of these.
            base, of_y, one = (
                load_first(X, (origin, b), p - b),
                where_lane(p - b, 1.0, 0.0),
                where_lane(p + 1 - b, 1.0, 0.0),
            )
            for r in range(count):
                i = row_at(order, start + r)
                store(Z, (r, b), (load_first(X, (i, b), p - b) - base + one) + (y[np.uint64(i)] - y[origin]) * of_y)
        for r in range(count if len(weights) else 0):
            root = math.sqrt(weights[row_at(order, start + r)] / heaviest)
            for b in range(0, width, LANES):
                store(Z, (r, b), root * load(Z, (r, b)))
        fill(flat(sums), 0.0)
        add_product(sums, 1.0, Z[:count, : p + 2].T, Z[:count], True)
        share = 1.0 / sums[p + 1, p + 1]
        for a in range(p + 1):
            shift = share * sums[p + 1, a]
            mean[a] = shift + (X[origin, a] if a < p else y[origin])
            for b in range(0, a + 1, LANES):
                centred = share * (load(sums, (a, b)) - shift * load(sums, (p + 1, b)))
                store_first(covariance, triangle(a) + b, centred, a + 1 - b)
        merge_moments(record, heaviest * sums[p + 1, p + 1], mean, covariance, work)
        effort += BLOCK * width * width
        if effort > CHECK_EVERY:
            effort = 0.0
            check_interrupt()
    record[ROWS] += last - first
    own_mean, own_covariance = fields(record, p, p + 1)
    finite = math.isfinite(record[WEIGHT])
    for a in range(p + 1):
        finite &= math.isfinite(own_mean[a] * own_mean[a] + own_covariance[triangle(a) + a])
    return finite
