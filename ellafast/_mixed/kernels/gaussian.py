"""The Gaussian likelihood of a task, exactly, from its moments."""

from ..._jit.kernel import Vector, VectorIn, kernel
from ..._jit.workspace import take
from ..._linalg.dense import copy, dot, fill, multiply_packed, triangle
from ..._store.records import WEIGHT, fields
from .layout import CONSTANT, RSS, STUCK, THETA, Data, Prior

_STUCK_FROM = 5.0  # rows; fewer often agree by chance


@kernel
def start_gaussian(data: Data, slot: int, prior: Prior, state: Vector) -> None:
    record, p = data[0][slot], len(state) - THETA - 1
    mean, covariance = fields(record, p, p + 1)
    fill(state, 0.0)
    state[STUCK] = record[WEIGHT] >= _STUCK_FROM and covariance[triangle(p) + p] <= (CONSTANT * mean[p]) ** 2


@kernel
def expand_gaussian(data: Data, slot: int, prior: Prior, state: Vector, H: Vector, h: Vector, work: Vector) -> float:
    """The log-likelihood h·θ - θᵀHθ/2 at unit noise, in standardised units."""
    record, centre, scale, p = data[0][slot], prior[1], prior[2], len(h) - 1
    mean, covariance = fields(record, p, p + 1)
    weight = record[WEIGHT]
    z, work = take(work, p + 1)
    for a in range(p + 1):
        z[a] = (mean[a] - centre[a]) * scale[a]
        for b in range(a + 1):
            H[triangle(a) + b] = weight * (covariance[triangle(a) + b] * scale[a] * scale[b] + z[a] * z[b])
    # The last row so far is the target's. It becomes the constant's.
    for a in range(p):
        h[a], H[triangle(p) + a] = H[triangle(p) + a], weight * z[a]
    h[p], H[triangle(p) + p] = weight * z[p], weight
    return 0.0


@kernel
def advance_gaussian(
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
    """Move θ to `target`, and sum the squared residuals from the centred moments."""
    record, centre, scale, p = data[0][slot], prior[1], prior[2], len(target) - 1
    mean, covariance = fields(record, p, p + 1)
    raw, work = take(work, p + 1)
    pull, work = take(work, p + 1)
    offset = target[p]
    for a in range(p + 1):
        raw[a] = scale[a] * (target[a] if a < p else -1.0)
        offset += raw[a] * (mean[a] - centre[a])
    multiply_packed(covariance, raw, pull)
    copy(target, state[THETA:])
    # A few rows that fit exactly are no proof of so little noise, and rounding would then decide θ where they do not.
    least = 1e-6 * covariance[triangle(p) + p] * scale[p] * scale[p] if record[WEIGHT] < 4 * (p + 1) else 0.0
    state[RSS] = record[WEIGHT] * max(max(dot(raw, pull), 0.0) + offset * offset, least)
