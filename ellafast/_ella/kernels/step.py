"""The ways in: one task in one call, or a stream in two stages.

`summarize` is the kernel of `linear` or `logistic`, and `learn` comes from `learn.learning`.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from ..._input.batch import Batch
from ..._jit.clock import CHECKS, FIT, lap
from ..._jit.interrupt import CHECK_EVERY, check_interrupt
from ..._jit.kernel import Integers, IntegersIn, Matrix, MatrixIn, Vector, VectorIn, kernel
from ..._jit.shelf import shelving
from ..._jit.workspace import take
from ..._linalg.dense import copy
from ..._runtime.status import NOT_A_LABEL, OK, SUMMARY_ONLY
from ..._store.records import EMPTY, GIVEN, KIND
from ..._store.rows import Extents
from .journal import back_up
from .state import D_SIZE, K_SIZE, PENDING, RECODE


class Lasting(NamedTuple):
    """What stays the same from step to step, until a table moves. `journal` explains the backup and the marks."""

    shared: Vector
    settings: VectorIn
    records: Matrix
    codes: Matrix
    arena: Matrix
    extents: Extents
    backup: Vector
    marks: Integers
    work: Vector


_put_lasting, _lasting_on = shelving(Lasting)


@kernel
def shelve(shelf: Vector, lasting: Lasting) -> None:
    _put_lasting(shelf, lasting)


@functools.cache
def fused_step(summarize: Callable[..., int], learn: Callable[..., int]) -> Callable[..., int]:
    @kernel
    def step(
        X: MatrixIn,
        y: VectorIn,
        weights: VectorIn,
        decay: float,
        slot: int,
        place: int,
        change: int,
        clock: Integers,
        shelf: Vector,
    ) -> int:
        """Summarise one task and learn it."""
        shared, settings, records, codes, arena, extents, backup, marks, work = _lasting_on(shelf)
        lap(clock, CHECKS)
        if records[slot, KIND] == GIVEN:
            return SUMMARY_ONLY
        others = 0
        for i in range(len(y) if len(extents) else 0):
            others += (y[i] != 0.0) & (y[i] != 1.0)
        if others:
            return NOT_A_LABEL
        new, work = take(work, records.shape[1])
        copy(records[slot], new)
        extent = extents[slot] if len(extents) else clock[:0]
        status = summarize(
            new, Batch(X, y, weights, clock[:0]), (0, len(y)), decay, settings, arena, extent, place, work
        )
        lap(clock, FIT)
        if status != OK:
            return status
        back_up(shared, settings, backup, marks, change, records[slot, KIND] == EMPTY and settings[RECODE] == 0.0)
        lap(clock, CHECKS)
        return learn(new, slot, shared, settings, records, codes, clock, work)

    return step


@functools.cache
def summarizing_stage(summarize: Callable[..., int]) -> Callable[..., tuple[int, int]]:
    @kernel
    def summarize_tasks(
        batch: Batch,
        starts: IntegersIn,
        slots: IntegersIn,
        decay: float,
        settings: VectorIn,
        staged: Matrix,
        arena: Matrix,
        extents: Extents,
        places: Integers,
        work: Vector,
    ) -> tuple[int, int]:
        """Take each task's rows into its copy of a record in `staged`. Returns a status and the task reached.

        It touches nothing that another task's call touches, so threads may share a stream.
        """
        for t in range(len(slots)):
            if staged[t, KIND] == GIVEN:
                return SUMMARY_ONLY, t
            extent, place = (extents[slots[t]], places[t]) if len(extents) else (places[:0], 0)
            status = summarize(
                staged[t], batch, (starts[t], starts[t + 1]), decay, settings, arena, extent, place, work
            )
            if status != OK:
                return status, t
        return OK, 0

    return summarize_tasks


@functools.cache
def learning_stage(learn: Callable[..., int]) -> Callable[..., tuple[int, int]]:
    @kernel
    def learn_tasks(
        staged: Matrix,
        slots: IntegersIn,
        shared: Vector,
        settings: VectorIn,
        records: Matrix,
        codes: Matrix,
        clock: Integers,
        work: Vector,
    ) -> tuple[int, int]:
        """Learn staged records in order. Returns a status and the task reached."""
        lap(clock, FIT)
        size, effort = settings[D_SIZE] * settings[K_SIZE], 0.0
        for t in range(len(slots)):
            status = learn(staged[t], slots[t], shared, settings, records, codes, clock, work)
            if status != OK:
                return status, t
            effort += (size * size + 5000.0) * ((1.0 if shared[PENDING] else 30.0) + settings[RECODE])
            if effort > CHECK_EVERY:
                effort = 0.0
                check_interrupt()
        return OK, 0

    return learn_tasks
