"""The likelihood of a task that has a path in time, from the moments of its rows as a filter has whitened them.

Such a record has the header of any other, and then the packed sums of products of the centred features, a one, and
the target, all in the user's units. Any further columns are the filter's own business.
"""

from ...._jit.kernel import Number, Numbers, kernel
from ...._jit.workspace import take
from ...._linalg.dense import triangle
from ...._linalg.lanes import copy, dot, fill, multiply_packed
from ...._store.records import HEADER, KIND, WEIGHT
from ...layout import GAIN, RSS, TELLING, THETA, Prior, TaskData
from .likelihood import Likelihood, Task

FIRMNESSES = KIND  # the sum of the rows' precisions, which for counts is the sum of their means


@kernel
def _start(data: TaskData, t: int, prior: Prior, task: Task, work: Numbers) -> None:
    record, state, _ = task
    fill(state, 0.0)
    events = record[FIRMNESSES] / prior.scaling.noise_unit + 1e-100
    # The squares of sparse counts, or of amounts, have a long tail.
    state[TELLING] = events / (events + 0.5 * prior.traits.kurtosis * record[WEIGHT] * prior.typical_noise)
    state[GAIN] = 1.0


@kernel
def _expand(data: TaskData, t: int, prior: Prior, task: Task, work: Numbers) -> float:
    (record, _, (H, h)), scale, unit = task, prior.scaling.scale, prior.scaling.unit
    d, sums = len(h), record[HEADER:]
    for a in range(d):
        factor = unit * (scale[a] if a < d - 1 else 1.0) / prior.scaling.noise_unit
        h[a] = factor * sums[triangle(d) + a]
        for b in range(a + 1):
            H[triangle(a) + b] = factor * unit * (scale[b] if b < d - 1 else 1.0) * sums[triangle(a) + b]
    return 0.0


@kernel
def _advance(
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
    (record, state, (H, h)), d = task, len(target)
    pull, work = take(work, d)
    multiply_packed(H, target, pull)
    squares = record[HEADER + triangle(d) + d] / prior.scaling.noise_unit
    state[RSS] = max(squares - 2.0 * dot(h, target) + dot(target, pull), 1e-13 * max(squares, 0.0))
    copy(target, state[THETA:])
    return 0.0


FROM_WHITENED = Likelihood(_start, _expand, _advance)
