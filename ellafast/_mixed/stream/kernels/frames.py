"""What `whole_step` finds on its shelves: the call, then a frame for each linear model, and then the tasks' tables."""

from typing import NamedTuple

from ...._jit.kernel import Integers, Matrix, Vector, inline_kernel, kernel
from ...._jit.shelf import shelving
from ...._linalg.dense import copy
from ...layout import Fences
from ...tasks.kernels.intake import Call, Tables
from ...terms.levels.row_kernels import LevelView, key_of
from .forecasts import Forecasts, Record
from .step import Head, Step

CHANGE, SLOT, KEYS = range(3)  # a journal's marks
# What differs from event to event: the decay, the model's tasks, `auto_refine`, and the change to back up or zero.
Now = tuple[float, int, bool, int]


class Journal(NamedTuple):
    """Where a step of one task backs up what it changes, in far less time than the store would."""

    shared: Vector
    backup: Vector  # of that, then of the task's rows in the tables, and at the end of its row's levels
    marks: Integers  # which change of the store this is for, the task's slot, and the levels' keys


class Frame(NamedTuple):
    """All that stays the same from step to step, until a table moves."""

    tables: Tables
    ledger: Matrix
    fences: Fences
    counters: Vector
    record: Record
    journal: Journal
    heads: int
    head: Head
    levels: LevelView
    exposure_at: int
    trees_at: int  # the stored column of their score for this linear model, or -1


_put_call, call_on = shelving(tuple[Call, Forecasts])
_put_frame, frame_on = shelving(Frame)
_put_table, _table_on = shelving(Matrix)


@kernel
def shelve_call(shelf: Vector, given: tuple[Call, Forecasts]) -> None:
    """With its forecasts, if those are made already."""
    _put_call(shelf, given)


@kernel
def shelve_frame(shelf: Vector, frame: Frame) -> None:
    _put_frame(shelf, frame)


@kernel
def shelve_table(shelf: Vector, table: Matrix) -> None:
    _put_table(shelf, table)


@inline_kernel
def as_of(now: Now, put: Call, tables: Tables, ledger: Matrix, fences: Fences, counters: Vector) -> tuple[Step]:
    call = Call(put.batch, put.stored, put.exposures, put.starts, put.slots, put.places, now[0])
    return (Step(call, tables, ledger, fences, counters, now[1], now[2]),)


@inline_kernel
def back_up(shelves: Matrix, call: Call, change: int) -> None:
    frame = frame_on(shelves[1])
    (shared, backup, marks), levels = frame.journal, frame.levels
    slot, at = call.slots[0], len(shared)
    copy(shared, backup)
    for i in range(1 + frame.heads, len(shelves)):
        own = _table_on(shelves[i])[slot]
        copy(own, backup[at:])
        at += len(own)
    at = len(backup) - len(levels.precisions) * levels.table.shape[1]
    for g in range(len(levels.precisions)):
        marks[KEYS + g] = key_of(levels, call.stored, g)
        copy(levels.table[marks[KEYS + g]], backup[at + g * levels.table.shape[1] :])
    marks[SLOT], marks[CHANGE] = slot, change
