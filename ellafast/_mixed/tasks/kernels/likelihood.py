"""What a sweep asks of a task's likelihood."""

from collections.abc import Callable
from typing import NamedTuple

from ...._jit.kernel import Numbers, kernel
from ...._jit.simd import where_less
from ...._linalg.lanes import fill
from ...._store.records import HEADER, WEIGHT
from ...layout import CONSTANT, GAIN, LEVER, MEAN, SCATTER, STUCK, TELLING, THETA, Prior, TaskData

_STUCK_FROM = 5.0  # rows; fewer often agree by chance


class Expansion(NamedTuple):
    """The log-likelihood as h·θ - θᵀHθ/2, at unit noise."""

    H: Numbers  # packed
    h: Numbers


class Task(NamedTuple):
    """The task in hand, or one in each lane."""

    record: Numbers
    state: Numbers
    expansion: Expansion


class Likelihood(NamedTuple):
    """Kernels, each of which takes `(data, t, prior, task, ..., work)`. See `exact` and `laplace`."""

    start: Callable[..., None]  # set the state
    expand: Callable[..., float]  # set the expansion at the state's θ, and return the loss there
    # Move the state toward a target θ, sum its residuals, and return how far it went. A move that is under `still` need
    # not look at the rows again.
    advance: Callable[..., float]


@kernel
def clear_state(data: TaskData, t: int, prior: Prior, task: Task, work: Numbers) -> None:
    record, state, _ = task
    mean, variance = record[HEADER + len(state) - THETA - 1], record[len(record) - 1]  # of y
    fill(state, 0.0)
    state[TELLING], state[GAIN], state[LEVER] = 1.0, 1.0, 1.0 / record[WEIGHT]
    if prior.traits.is_quadratic:
        is_constant = where_less((CONSTANT * mean) * (CONSTANT * mean), variance, 0.0, 1.0)
        state[STUCK] = where_less(record[WEIGHT], _STUCK_FROM, 0.0, is_constant)
        state[MEAN] = (mean - prior.scaling.origin) / prior.scaling.unit
        state[SCATTER] = record[WEIGHT] * variance / prior.scaling.noise_unit
