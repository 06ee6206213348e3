"""The rows that a forecast is about, and those that it follows on."""

import math
from typing import NamedTuple

import numpy as np

from ..._input.checks import NO_NUMBERS, check_room
from ..._input.ids import Groups, group_codes
from ..._input.schema import Table
from ..._input.stamps import are_shown, as_times
from ..model import MixedModel


class Ahead(NamedTuple):
    """Task after task, at the same steps."""

    slots: np.ndarray
    steps: np.ndarray

    @classmethod
    def of(cls, model: MixedModel, slots: np.ndarray, horizon: int) -> "Ahead":
        if (latest := model.paths.latest_steps(model.store).max(initial=-np.inf)) == -np.inf:
            raise ValueError("the model has forgotten all its tasks, so it has no latest time to go on from")
        check_room(len(slots) * horizon * (model.plan.d + 16), f"a forecast of {horizon:,} steps")
        clock, zone = model.paths.clock, model.schema.time_zone
        if zone is None or clock.by_month or clock.step >= 1:
            return cls(slots, clock.after(latest, horizon))
        steps = clock.after(latest, horizon + math.ceil((horizon / 365 + 1 / clock.step) / 12))
        return cls(slots, steps[are_shown(clock.stamps(steps), zone)][:horizon])


def times_at(model: MixedModel, stamps: np.ndarray) -> np.ndarray:
    return as_times(stamps, model.schema.time_kind, model.schema.time_zone)


def unknowns(model: MixedModel) -> list[object]:
    """The columns whose future only the user knows."""
    schema = model.schema
    return [schema.name(c) for c in range(schema.count) if c not in (schema.task, schema.time, *schema.groups)]


def groupings_of(model: MixedModel, levels: np.ndarray) -> list[Groups]:
    """From each row's slots."""
    found = []
    for store, slots in zip(model.level_stores, levels.T.astype(np.int64, order="C")):
        firsts, starts, order = group_codes(slots)
        keys = [*store.index.slots, None]
        found.append(Groups(own := [keys[slot] for slot in slots[firsts].tolist()], own, starts, order))
    return found


def _latest_groupings(model: MixedModel, ahead: Ahead) -> list[Groups]:
    return groupings_of(model, model.paths.latest_levels(model.store)[ahead.slots].repeat(len(ahead.steps), axis=0))


def bare_rows(model: MixedModel, ahead: Ahead) -> Table:
    """For a model with no `unknowns`. Each task stays in the levels of its latest row."""
    stamps = np.tile(model.paths.clock.stamps(ahead.steps), len(ahead.slots))
    return Table(stamps[:, None].copy(), None, _latest_groupings(model, ahead), NO_NUMBERS)


def matched_rows(
    model: MixedModel, ahead: Ahead, table: Table, owners: np.ndarray, absent: list[int]
) -> tuple[Ahead, Table]:
    """From a table whose rows' tasks have these slots, and which lacks the `absent` groupings.

    A task that has ended, and of which the table has no such row, is left out.
    """
    clock, (slots, steps) = model.paths.clock, ahead
    own, positions = clock.steps(table.features, model.schema.shown), np.full(len(model.store) + 1, -1)
    positions[slots], at = np.arange(len(slots)), np.minimum(np.searchsorted(steps, own), len(steps) - 1)
    rows = np.flatnonzero((steps[at] == own) & (positions[owners] >= 0))
    cells = positions[owners[rows]] * len(steps) + at[rows]
    counts, latest = np.bincount(cells, minlength=len(slots) * len(steps)), model.paths.latest_steps(model.store)
    counts = counts.reshape(len(slots), -1)
    is_due = counts.any(axis=1) | (latest[slots] == latest.max()) | (not len(rows))
    if len(faults := np.argwhere((counts != 1) & is_due[:, None])):
        (t, j), task = faults[0], model.store.index.ids[slots[faults[0, 0]]]
        (time,), has = (
            times_at(model, clock.stamps(steps[j : j + 1])),
            f"{counts[t, j]} rows" if counts[t, j] else "no row",
        )
        raise ValueError(
            f"X has {has} for task {task!r} at the time {time}, but a forecast needs one for each task and step, with "
            f"the columns {unknowns(model)[:20]}. For any other rows, call predict"
        )
    ahead, rows = Ahead(slots[is_due], steps), rows[np.argsort(cells)]
    groupings = _latest_groupings(model, ahead)
    for g, groups in enumerate(table.groupings):
        if g not in absent:
            firsts, starts, order = group_codes(codes := groups.spread(np.arange(len(groups.keys)))[rows])
            groupings[g] = Groups(keys := [groups.keys[code] for code in codes[firsts].tolist()], keys, starts, order)
    return ahead, Table(
        table.features[rows], None, groupings, table.exposures[rows] if len(table.exposures) else NO_NUMBERS
    )


def kept_rows(model: MixedModel, slot: int) -> tuple[Table, np.ndarray]:
    """A task's, in order of time and without any that strayed. And their y."""
    rows, schema, plan = model.store.rows_of(slot), model.schema, model.plan
    rows = rows[model.paths.counted(rows)]
    rows = rows[np.argsort(rows[:, schema.shown], kind="stable")]
    groupings = groupings_of(model, rows[:, plan.at["levels"] :][:, : plan.groupings]) if len(rows) else []
    exposures = rows[:, plan.exposure_at].copy() if plan.exposure_at >= 0 else NO_NUMBERS
    return Table(rows[:, : schema.features].copy(), None, groupings, exposures), rows[:, -2].copy()
