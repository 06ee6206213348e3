"""Kaiser's varimax rotation, a pair of components at a time."""

import math

from .._jit.kernel import Matrix, Vector, inline_kernel, kernel
from .._jit.simd import LANES, load_first, splat, store_first, total

_MOST_SWEEPS, _STILL = 100, 1e-6  # radians


@inline_kernel
def _turn(x: Vector, y: Vector, cosine: float, sine: float) -> None:
    for t in range(0, len(x), LANES):
        u, v = load_first(x, t, len(x) - t), load_first(y, t, len(x) - t)
        store_first(x, t, cosine * u + sine * v, len(x) - t)
        store_first(y, t, cosine * v - sine * u, len(x) - t)


@kernel
def varimax(codes: Matrix, R: Matrix) -> None:
    """Rotate the codes, a component a row, to the largest variance of their squares. The rows of R turn with them."""
    k, count = codes.shape
    for _ in range(_MOST_SWEEPS):
        widest = 0.0
        for i in range(k):
            for j in range(i):
                us = vs = along = across = splat(0.0)
                for t in range(0, count, LANES):
                    x, y = load_first(codes, (i, t), count - t), load_first(codes, (j, t), count - t)
                    u, v = x * x - y * y, 2.0 * x * y
                    us, vs, along, across = us + u, vs + v, along + (u * u - v * v), across + u * v
                a, b = total(us), total(vs)
                angle = 0.25 * math.atan2(2.0 * (total(across) - a * b / count), total(along) - (a * a - b * b) / count)
                if abs(angle) > _STILL:
                    widest, cosine, sine = max(widest, abs(angle)), math.cos(angle), math.sin(angle)
                    _turn(codes[i], codes[j], cosine, sine)
                    _turn(R[i], R[j], cosine, sine)
        if widest < 100.0 * _STILL:
            return
