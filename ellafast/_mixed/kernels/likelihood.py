"""What a sweep asks of a task's likelihood."""

from collections.abc import Callable
from typing import NamedTuple

from ..._jit.kernel import Vector, kernel
from ..._linalg.dense import fill, triangle
from ..._store.records import WEIGHT, fields
from .layout import CONSTANT, STUCK, TELLING, THETA, Prior, TaskData

STUCK_FROM = 5.0  # rows; fewer often agree by chance


class Expansion(NamedTuple):
    """The log-likelihood as h·θ - θᵀHθ/2, at unit noise."""

    H: Vector  # packed
    h: Vector


class Likelihood(NamedTuple):
    """Kernels, each of which takes `(data, t, prior, state, ...)`. See `exact` and `laplace`."""

    start: Callable[..., None]  # set the state
    expand: Callable[..., float]  # set the expansion at the state's θ, and return the loss there
    advance: Callable[..., None]  # move the state toward a target θ, and sum its residuals


@kernel
def clear_state(data: TaskData, t: int, prior: Prior, state: Vector, work: Vector) -> None:
    record, p = data.records[t], len(state) - THETA - 1
    mean, covariance = fields(record, p, p + 1)
    fill(state, 0.0)
    state[TELLING] = 1.0
    constant = covariance[triangle(p) + p] <= (CONSTANT * mean[p]) * (CONSTANT * mean[p])
    state[STUCK] = prior.traits.is_quadratic and record[WEIGHT] >= STUCK_FROM and constant
