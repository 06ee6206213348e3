"""Products with stored rows, whose features are standardised on the way. A row starts with its features."""

from typing import NamedTuple

from .._jit.kernel import MatrixIn, Vector, VectorIn, inline_kernel, kernel
from .._jit.shuffles import totals
from .._jit.simd import LANES, Lanes, broadcast, load_first, splat, store_first
from .dense import sum_of


class Features(NamedTuple):
    """A vector over them that is one longer ends in the intercept."""

    number: int
    centre: VectorIn  # a feature is (x - centre) * scale, or x itself if both are empty
    scale: VectorIn


@inline_kernel
def units_from(features: Features, b: int) -> tuple[Lanes, Lanes]:
    """The centres and scales of a register of features."""
    count, centre, scale = features
    if len(scale):
        return load_first(centre, b, count - b), load_first(scale, b, count - b)
    return splat(0.0), splat(1.0)


@kernel
def score_rows(rows: MatrixIn, features: Features, theta: VectorIn, out: Vector) -> None:
    """out = Zθ, in tiles of 4 rows by 2 registers. Past the last row, it is repeated."""
    p, last = features.number, len(rows) - 1
    intercept = splat(theta[p] if len(theta) > p else 0.0)
    for b in range(0, max(p, 1), 2 * LANES):
        c, left, right = b + LANES, p - b, p - b - LANES
        (one, u), (other, v) = units_from(features, b), units_from(features, c)
        u, v = u * load_first(theta, b, left), v * load_first(theta, c, right)
        for r0 in range(0, len(rows), 4):
            r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
            scores = totals(
                (load_first(rows, (r0, b), left) - one) * u + (load_first(rows, (r0, c), right) - other) * v,
                (load_first(rows, (r1, b), left) - one) * u + (load_first(rows, (r1, c), right) - other) * v,
                (load_first(rows, (r2, b), left) - one) * u + (load_first(rows, (r2, c), right) - other) * v,
                (load_first(rows, (r3, b), left) - one) * u + (load_first(rows, (r3, c), right) - other) * v,
            )
            count = r3 + 1 - r0
            store_first(out, r0, scores + (load_first(out, r0, count) if b else intercept), count)


@kernel
def add_weighted_rows(weights: VectorIn, rows: MatrixIn, features: Features, out: Vector) -> None:
    """out += weights @ Z, over the length of `weights`."""
    p, count = features.number, len(weights)
    for b in range(0, p, LANES):
        centre, scale = units_from(features, b)
        even = odd = splat(0.0)  # so that no sum waits for the one before
        for r in range(0, count - 1, 2):
            even += broadcast(weights, r) * (load_first(rows, (r, b), p - b) - centre)
            odd += broadcast(weights, r + 1) * (load_first(rows, (r + 1, b), p - b) - centre)
        if count & 1:
            even += broadcast(weights, count - 1) * (load_first(rows, (count - 1, b), p - b) - centre)
        store_first(out, b, load_first(out, b, p - b) + scale * (even + odd), p - b)
    if len(out) > p:
        out[p] += sum_of(weights)
