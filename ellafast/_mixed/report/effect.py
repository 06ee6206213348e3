"""The prediction along one column, averaged over a sample of the others."""

from typing import Any

import numpy as np

from ..._input.checks import NO_NUMBERS
from ..._input.ids import Groups, group_codes
from ..._input.lookup import as_typed, features_of
from ..._input.schema import Table
from ..model import MixedModel
from ..predict.rows import score_rows
from .sample import kept_rows, moments_of, sample_of

_POINTS = 50
_SURVEY = 20_000  # rows to find a column's values in
_TAIL = 0.005  # of the rows lie beyond each end of a curve
_CELLS = 1 << 21  # scored at once


def _grid(model: MixedModel, c: int) -> np.ndarray:
    """The values of a column that has few, or else even steps over all but its tails."""
    (a,), arena, kept = features_of(model.schema, c, "number"), model.store.arena.array, kept_rows(model, _SURVEY)
    for gap in features_of(model.schema, c, "gap") if len(kept) else ():
        kept = kept[arena[kept, gap] == 0]
    if len(kept):
        known = np.unique(arena[kept, a])
        if len(known) <= _POINTS:
            return known
        low, high = np.quantile(arena[kept, a], [_TAIL, 1 - _TAIL], method="nearest")
        low, high = (low, high) if low < high else known[[0, -1]]
    else:
        means, spreads, covariance, lows, highs = moments_of(model)
        known, variance = np.unique([lows[a], highs[a]]), spreads[a] ** 2 * max(covariance[a, a], 0)
        if variance >= (1 - 1e-9) * (means[a] - lows[a]) * (highs[a] - means[a]):  # only two values vary so much
            return known
        low, high = max(lows[a], means[a] - 4 * variance**0.5), min(highs[a], means[a] + 4 * variance**0.5)
    grid = np.linspace(low, high, _POINTS)
    return np.unique(grid.round() if c in model.schema.clocks and not (known % 1).any() else grid)


def _as_groups(keys: list[Any], slots: np.ndarray) -> Groups:
    firsts, starts, order = group_codes(np.ascontiguousarray(slots))
    return Groups(own := [keys[slot] for slot in slots[firsts].tolist()], own, starts, order)


def effects(model: MixedModel, c: int, slots: list[int], label: int, threads: int) -> tuple[Any, np.ndarray]:
    """The column's values, and the predictions there as (slots, values). A slot of -1 is the population.

    All tasks get the same sample, so their curves differ only as their models do. But a task that lies within one
    level of a grouping stays there. `label` is the position of a class.
    """
    if not len(model.store):
        raise ValueError("the model has forgotten all its tasks, so it has no rows to average over")
    schema, sample, own = model.schema, sample_of(model), features_of(model.schema, c)
    terms: Any = model.terms
    indexes = [store.index for store in terms["levels"].stores] if model.plan.groupings else []
    keys, wide_at = [list(index.slots) for index in indexes], None
    values: Any = list(schema.levels[c]) if c in schema.levels else _grid(model, c)
    if c in schema.wide:
        wide_at = len(schema.groups) + schema.wide.index(c)
        settings = indexes[wide_at].find_keys(values)
        settings[settings < 0] = len(keys[wide_at])
        keys[wide_at].append(object())  # stands for a level whose rows are all forgotten
    elif c in schema.levels:
        settings = np.eye(len(values))
    else:
        settings = np.column_stack([values, np.zeros(len(values))])[:, : len(own)]
        values = as_typed(schema, c, values)

    rows, predictions = len(sample.weights), np.empty((len(slots), len(values)))
    step = max(1, _CELLS // (rows * model.plan.d))
    for part in (slice(start, start + step) for start in range(0, len(values), step)):
        count = len(settings[part])
        features, levels = np.tile(sample.features, (count, 1)), np.tile(sample.levels, (count, 1))
        if wide_at is None:
            features[:, own] = np.repeat(settings[part], rows, axis=0)
        else:
            levels[:, wide_at] = np.repeat(settings[part], rows)
        for t, slot in enumerate(slots):
            placed = levels.copy()
            for g in range(len(schema.groups)) if slot >= 0 else ():
                if (home := int(model.store.table("homes")[slot, g])) > 0:
                    placed[:, g] = home - 1
            table = Table(features, None, [_as_groups(*pair) for pair in zip(keys, placed.T)], NO_NUMBERS)
            scores = score_rows(model, table, np.array([slot], np.int64), False, threads)
            expected = model.family.expected(scores)
            expected = expected[:, label] if expected.ndim == 2 else expected
            predictions[t, part] = np.average(expected.reshape(count, rows), axis=1, weights=sample.weights)
    return values, predictions
