"""How a single step is undone, without a copy of A at every step.

While only new tasks arrive, A is an earlier copy plus their terms, and adding those again gives the very same bits.
"""

from ..._jit.kernel import Integers, Matrix, Vector, VectorIn, inline_kernel, kernel
from ..._jit.workspace import take
from ..._linalg.dense import copy, triangle
from ..._linalg.sums import add_task
from .state import COUNTERS, TASKS, open_state
from .summary import quadratic

# The marks: which change the copy is for, whether that one only adds a task, and how many tasks the copy's A holds.
CHANGE, ONLY_ADDS, TASKS_IN_A = range(MARKS := 3)
_MOST_LAG = 32  # tasks
_COUNTERS = len(COUNTERS)


@inline_kernel
def _copy_around_a(source: Vector, settings: VectorIn, target: Vector) -> None:
    state = open_state(source, settings)
    start = _COUNTERS + len(state.users) + state.L.size
    end = start + state.sums.blocks.size
    copy(source[:start], target)
    copy(source[end:], target[end:])


@kernel
def back_up(shared: Vector, settings: VectorIn, backup: Vector, marks: Integers, change: int, only_adds: bool) -> None:
    if marks[ONLY_ADDS] and marks[CHANGE] == change - 1 and shared[TASKS] < marks[TASKS_IN_A] + _MOST_LAG:
        _copy_around_a(shared, settings, backup)
    else:
        copy(shared, backup)
        marks[TASKS_IN_A] = int(shared[TASKS])
    marks[CHANGE], marks[ONLY_ADDS] = change, only_adds


@kernel
def restore(
    shared: Vector, settings: VectorIn, backup: Vector, marks: Integers, records: Matrix, codes: Matrix, work: Vector
) -> None:
    """The tasks' tables must be as they were."""
    state = open_state(shared, settings)
    D, work = take(work, triangle(state.L.shape[1]))
    g, work = take(work, state.L.shape[1])
    copy(backup, shared)
    for t in range(marks[TASKS_IN_A], int(shared[TASKS])):
        quadratic(records[t], settings, D, g)
        add_task(state.sums, codes[t], D, g)
    _copy_around_a(backup, settings, shared)
