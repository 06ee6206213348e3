"""The Gaussian likelihood of a task, exactly, from its moments."""

from ...._jit.kernel import Number, Numbers, kernel
from ...._jit.simd import where_less
from ...._jit.workspace import take
from ...._linalg.dense import triangle
from ...._linalg.lanes import copy, dot, multiply_packed
from ...._store.records import WEIGHT, fields
from ...layout import RSS, THETA, Prior, TaskData
from .likelihood import Likelihood, Task, clear_state


@kernel
def _expand_moments(data: TaskData, t: int, prior: Prior, task: Task, work: Numbers) -> float:
    (record, _, (H, h)), centre, scale = task, prior.scaling.centre, prior.scaling.scale
    p = len(h) - 1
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
def advance_moments(
    data: TaskData,
    t: int,
    prior: Prior,
    task: Task,
    target: Numbers,
    loss: float,
    noise: Number,
    used: Number,
    still: float,
    work: Numbers,
) -> float:
    """Move θ to `target`, and sum the squared residuals from the centred moments."""
    (record, state, _), centre, scale, p = task, prior.scaling.centre, prior.scaling.scale, len(target) - 1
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
    least = where_less(record[WEIGHT], 4.0 * (p + 1), 1e-6 * covariance[triangle(p) + p] * scale[p] * scale[p], 0.0)
    state[RSS] = record[WEIGHT] * max(max(dot(raw, pull), 0.0) + offset * offset, least)
    return 0.0  # the expansion is exact, wherever θ is


FROM_MOMENTS = Likelihood(clear_state, _expand_moments, advance_moments)
