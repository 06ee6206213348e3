"""The eigenpairs of diag(poles) + zzᵀ, from the roots of f(x) = 1 + Σ zⱼ²/(polesⱼ − x).

The problem has been deflated and has norm about 1, so that products of a few differences stay in range.
"""

import math
from typing import NamedTuple

from ..._jit.interrupt import CHECK_EVERY, check_interrupt
from ..._jit.kernel import Vector, VectorIn, exact_kernel
from ..._jit.simd import LANES, broadcast, load, load_first, splat, store_first, total, where_less
from ..._jit.workspace import take

SECULAR_COST = 64  # the time for each pair of a pole and a root, in multiply-adds of a matrix product
_EPSILON = 2.0**-52
_LAST_STEP = 2.0**-28  # convergence is quadratic, so a relative step this small leaves only rounding
_MAX_ITERATIONS = 200


class Cauchy(NamedTuple):
    """Eigenvalue i is origins[i] + offsets[i]; entry j of its vector is scales[i]·z[j]/(poles[j] − eigenvalue).

    An origin is the nearer pole, so (pole − origin) − offset is accurate however close the two are.
    """

    poles: Vector
    z: Vector
    origins: Vector
    offsets: Vector
    scales: Vector


@exact_kernel
def _sum_poles(poles: VectorIn, weights: VectorIn, origin: float, offset: float) -> tuple[float, float]:
    """Σ weights/(poles − x) and its derivative, at x = origin + offset."""
    n = len(poles)
    whole = n & -(2 * LANES)
    value = slope = splat(0.0)
    for j in range(0, whole, 2 * LANES):
        a, b = (load(poles, j) - origin) - offset, (load(poles, j + LANES) - origin) - offset
        shared = 1.0 / (a * b)  # division is the bottleneck
        over_a, over_b = shared * b, shared * a
        first, second = load(weights, j) * over_a, load(weights, j + LANES) * over_b
        value += first + second
        slope += first * over_a + second * over_b
    for j in range(whole, n, LANES):
        weight = load_first(weights, j, n - j)
        inverse = where_less(0.0, weight, 1.0 / ((load_first(poles, j, n - j) - origin) - offset), 0.0)
        value += weight * inverse
        slope += weight * inverse * inverse
    return total(value), total(slope)


@exact_kernel
def _model_root(constant: float, near: float, far: float, gap: float, outside: bool) -> float:
    """The root of constant − near/x + far/(gap − x) between the two poles, or else above both."""
    rest = constant * gap + far
    middle = rest + near
    radical = math.sqrt((rest - near) * (rest - near) + 4.0 * near * far)
    if outside:
        radical = -radical
    if middle * radical > 0.0:
        return 2.0 * near * gap / (middle + radical)
    return (middle - radical) / (2.0 * constant)


@exact_kernel
def find_root(poles: VectorIn, weights: VectorIn, i: int, bound: float) -> tuple[float, float, int]:
    """Root i as (origin, offset, evaluations of f), with a NaN offset on failure. `bound` is Σ weights.

    Each step solves a model with two poles that matches f and its slope, inside a shrinking bracket.
    """
    n = len(poles)
    if n == 1:
        return poles[0], weights[0], 0
    outside = i == n - 1
    split = min(i + 1, n - 1)
    nearer, farther = i, (i - 1 if outside else i + 1)
    offset = bound if outside else 0.5 * (poles[farther] - poles[nearer])
    low, high = 0.0, 2.0 * offset
    lumped, previous = True, 0.0
    for iteration in range(_MAX_ITERATIONS):
        left, left_slope = _sum_poles(poles[:split], weights[:split], poles[nearer], offset)
        right, right_slope = _sum_poles(poles[split:], weights[split:], poles[nearer], offset)
        f = 1.0 + left + right
        guessing = iteration == 0 and not outside
        if guessing and f < 0.0:
            nearer, farther, offset, low, high = farther, nearer, -offset, -high, 0.0
        if f < 0.0:
            low = offset
        else:
            high = offset
        origin, gap = poles[nearer], poles[farther] - poles[nearer]

        # The nearer pole stands either for all on its side or for itself alone. Swap when progress is slow.
        if f * previous > 0.0 and abs(f) > 0.1 * abs(previous):
            lumped = not lumped
        previous = 0.0 if guessing else f
        near_slope, far_slope = (left_slope, right_slope) if nearer < split else (right_slope, left_slope)
        near = near_slope * offset * offset
        if not lumped:
            near = weights[nearer]
            far_slope += max(near_slope - near / (offset * offset), 0.0)
        far = far_slope * (gap - offset) * (gap - offset)
        if guessing:
            near, far = weights[nearer], weights[farther]
        proposal = _model_root(f + near / offset - far / (gap - offset), near, far, gap, outside)

        settled = not guessing and abs(proposal - offset) <= _LAST_STEP * abs(offset)
        if settled or abs(f) <= 2.0 * _EPSILON * (1.0 + abs(left) + abs(right)):
            return origin, (proposal if settled else offset), iteration + 1
        if high - low <= 2.0 * _EPSILON * abs(offset):
            return origin, offset, iteration + 1
        if low < proposal < high:
            offset = proposal
        elif low * high > 0.0:
            offset = math.copysign(math.sqrt(low * high), offset)
        else:
            offset = 0.5 * (low + high)
    return 0.0, math.nan, _MAX_ITERATIONS


@exact_kernel
def _recompute_weights(cauchy: Cauchy, weights: Vector) -> None:
    """Löwner's formula: the z² for which the computed roots are exact, which keeps the vectors orthogonal."""
    poles, _, origins, offsets, _ = cauchy
    n = len(poles)
    for j in range(0, n, LANES):
        pole, product = load_first(poles, j, n - j), splat(1.0)
        for first in range(0, n, 4):
            above = below = splat(1.0)
            for i in range(first, min(first + 4, n)):
                gap = broadcast(poles, i) - pole
                above *= (broadcast(origins, i) - pole) + broadcast(offsets, i)
                below *= where_less(0.0, gap * gap, gap, 1.0)
            product *= above / below
        store_first(weights, j, product, n - j)


@exact_kernel
def solve_secular(cauchy: Cauchy, work: Vector) -> bool:
    """Fill in `cauchy` from its poles and z, and correct z. False if a root was not found."""
    poles, z, origins, offsets, scales = cauchy
    n = len(poles)
    weights, work = take(work, n)
    bound = 0.0
    for j in range(n):
        weights[j] = z[j] * z[j]
        bound += weights[j]
    between_checks = 1 + int(CHECK_EVERY / (SECULAR_COST * n))
    for i in range(n):
        origins[i], offsets[i], _ = find_root(poles, weights, i, bound)
        if math.isnan(offsets[i]):
            return False
        if (i + 1) % between_checks == 0:
            check_interrupt()
    _recompute_weights(cauchy, weights)
    for i in range(n):
        z[i] = math.copysign(math.sqrt(weights[i]), z[i])
        scales[i] = 1.0 / math.sqrt(_sum_poles(poles, weights, origins[i], offsets[i])[1])
    return True
