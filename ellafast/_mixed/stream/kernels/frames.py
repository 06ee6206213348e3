"""What `whole_step` finds on its shelves: the call, then a frame for each linear model, and then the tasks' tables."""

from typing import NamedTuple

from ...._jit.kernel import IntegerMatrix, Integers, Matrix, Vector, inline_kernel, kernel
from ...._jit.shelf import shelving
from ...._linalg.dense import copy, fetch
from ...layout import Fences
from ...tasks.kernels.intake import Call, Tables
from ...terms.levels.row_kernels import LevelView, key_of
from .forecasts import Forecasts, Record
from .step import Head, Step

CHANGE, LAG, KEYS = range(3)  # a journal's marks
# What differs from event to event: the decay, the model's tasks, `auto_refine`, and the change to back up or zero.
Now = tuple[float, int, bool, int]


class Journal(NamedTuple):
    """Where a step of one task backs up what it changes, in far less time than the store would.

    A is copied only now and then. While such steps follow each other, it is that copy after their tasks' exchanges.
    """

    shared: Vector
    backup: Vector  # of that
    stretches: IntegerMatrix  # where it starts and stops having no A
    entries: Matrix  # for each step since the copy: its slot, its task's rows in the tables, and at the end its levels'
    marks: Integers  # which change of the store this is for, its entry, and the levels' keys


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
    (shared, backup, stretches, entries, marks), levels, slot = frame.journal, frame.levels, call.slots[0]
    for i in range(1 + frame.heads, len(shelves)):
        fetch(_table_on(shelves[i])[slot])
    lag = marks[LAG] + 1 if marks[CHANGE] == change - 1 and marks[LAG] + 1 < len(entries) else 0
    if not lag:
        copy(shared, backup)
    for i in range(len(stretches) if lag else 0):
        copy(shared[stretches[i, 0] : stretches[i, 1]], backup[stretches[i, 0] :])
    entry, at, entries[lag, 0] = entries[lag], 1, slot
    for i in range(1 + frame.heads, len(shelves)):
        own = _table_on(shelves[i])[slot]
        copy(own, entry[at:])
        at += len(own)
    at = len(entry) - len(levels.precisions) * levels.table.shape[1]
    for g in range(len(levels.precisions)):
        marks[KEYS + g] = key_of(levels, call.stored, g)
        copy(levels.table[marks[KEYS + g]], entry[at + g * levels.table.shape[1] :])
    marks[LAG], marks[CHANGE] = lag, change
