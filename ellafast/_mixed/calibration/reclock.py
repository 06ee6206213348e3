"""From a draft with all its rows to one whose clock suits them, and those that are about to come."""

import dataclasses
from typing import Any

import numpy as np

from ..._input.clock import Timing, find_clock, spell_dates
from ..._input.design import Design
from ..._runtime.errors import warn
from ..plan import DataPlan
from ..wild_warnings import warn_of_strays
from .nonlinear.rows import TaskRows, in_place_of
from .rebuild import Draft

_LEAST_STEPS, _LEAST_ROWS = 24, 200


def timing_of(plan: DataPlan, design: Design, slots: np.ndarray, among: int) -> Timing:
    """Of a call's rows, whose tasks have these slots."""
    (_, _, starts, order), stamps = design.groups, design.X[:, plan.schema.shown]
    rows = order if len(order) else slice(None)
    return Timing.of(slots.repeat(np.diff(starts)), stamps[rows], design.y[rows], among)


def with_new_clock(plan: DataPlan, timing: Timing, may_hold_rows: bool = True) -> DataPlan:
    """With `keep_rows=False`, rows are still held until they can show how tasks move."""
    assert plan.clock is not None
    if plan.family.has_amounts:  # seasons then multiply
        tasks, stamps, y = timing.sample
        timing = timing._replace(sample=np.array([tasks, stamps, np.log(y + 0.05 * y.sum() / max(len(y), 1) + 1e-300)]))
    clock = find_clock(timing, plan.schema.time_kind, plan.clock.given)
    if plan.schema.time_kind == "number" and spell_dates(timing.stamps):
        warn(
            f"column {plan.schema.name(plan.schema.time or 0)!r} seems to spell dates, as {timing.stamps[-1]:.0f} "
            "does. Taken as numbers, they jump at the end of each month or year: convert them, as pandas.to_datetime "
            "does with a format"
        )
    needed = max([_LEAST_STEPS, *(2 * length for length in clock.lengths[:1])])
    is_ripe = timing.rows.sum() >= _LEAST_ROWS and clock.last - clock.first + 1 >= needed
    return plan.with_clock(dataclasses.replace(clock, is_fixed=not plan.keep_rows and (is_ripe or not may_hold_rows)))


def reclocked(draft: Draft, design: Design | None, threads: int) -> Draft:
    old, plan, at = draft.data, draft.plan, draft.plan.schema.shown
    rows = TaskRows.of(plan, old)
    among, tasks = len(rows.rows) + (len(design.y) if design else 0), np.repeat(np.arange(len(old)), rows.counts)
    parts = [Timing.of(tasks, rows.rows[:, at], rows.rows[:, -2], among)] if len(old) else []
    if design is not None:
        slots = old.index.find_keys(design.groups.keys)
        slots[slots < 0] = len(old) + np.arange(np.count_nonzero(slots < 0))
        parts.append(timing_of(plan, design, slots, among))
    new = with_new_clock(plan, Timing.merged(parts))
    assert new.clock and plan.clock
    if design is not None:
        steps = new.clock.steps(design.X, at)
        warn_of_strays(plan.schema, design, np.flatnonzero(~new.clock.spans(steps)))
    data = old if len(old) else new.new_store()
    if len(old) and not new.clock.reads_like(plan.clock):
        data = in_place_of(old, rows.stored(new, rows.rows[:, plan.at["trees"] : -2], threads), plan.schema)
        data.replace(**{name: old.table(name) for name in plan.term_tables})
    paths: Any = new.new_term("paths")
    paths.has_new_store = not len(old)
    return draft._replace(plan=new, data=data, terms=draft.terms | {"paths": paths})
