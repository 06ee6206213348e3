"""Weighted means and covariances of a task's rows, merged pairwise so that no digits are lost."""

import math

import numpy as np

from .._input.batch import Batch, row_at
from .._jit.interrupt import CHECK_EVERY, check_interrupt
from .._jit.kernel import Vector, VectorIn, kernel
from .._jit.simd import LANES, broadcast, load, load_first, store, store_first, where_lane
from .._jit.workspace import flat, take, take_matrix
from .._linalg.dense import BLOCK, add_product, copy, fill, padded, triangle
from .records import KIND, MOMENTS, ROWS, WEIGHT, fields


@kernel
def merge_moments(record: Vector, weight: float, mean: VectorIn, covariance: VectorIn, work: Vector) -> None:
    """Take rows with this total weight, mean and packed covariance into a record."""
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
    for a in range(size):
        at, spread = triangle(a), old * new * gap[a]
        for b in range(0, a + 1, LANES):
            count = a + 1 - b
            within = old * load_first(own_covariance, at + b, count) + new * load_first(covariance, at + b, count)
            store_first(own_covariance, at + b, within + spread * load_first(gap, b, count), count)


@kernel
def add_rows(record: Vector, batch: Batch, first: int, last: int, work: Vector) -> bool:
    """Take rows `first` to `last` into a record. False if a value or its square is not finite."""
    X, y, weights, order = batch
    p = X.shape[1]
    width = padded(p + 2)
    Z, work = take_matrix(work, BLOCK, width)
    sums, work = take_matrix(work, p + 2, width)
    roots, work = take(work, BLOCK)
    mean, work = take(work, p + 1)
    covariance, work = take(work, triangle(p + 1))
    effort = 0.0
    for start in range(first, last, BLOCK):
        count = min(BLOCK, last - start)
        if count == 1:
            i = row_at(order, start)
            copy(X[i], mean)
            mean[p] = y[i]
            fill(covariance, 0.0)
            merge_moments(record, weights[i] if len(weights) else 1.0, mean, covariance, work)
            break
        # Measured from the heaviest row, the sums barely cancel and a constant column is exactly so.
        origin, heaviest = row_at(order, start), 1.0
        if len(weights):
            for r in range(count):
                if weights[row_at(order, start + r)] > weights[origin]:
                    origin = row_at(order, start + r)
            heaviest = weights[origin]
        for r in range(count):
            roots[r] = math.sqrt(weights[row_at(order, start + r)] / heaviest) if len(weights) else 1.0
        for b in range(0, width, LANES):
            base, y_at = load_first(X, (origin, b), p - b), p - b
            for r in range(count):
                i = row_at(order, start + r)
                gap = load_first(X, (i, b), p - b) - base
                if y_at < LANES:
                    gap = where_lane(y_at, y[np.uint64(i)] - y[origin], where_lane(y_at + 1, 1.0, gap))
                store(Z, (r, b), broadcast(roots, r) * gap)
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
