"""The prediction along one column, averaged over a sample of the others."""

from typing import Any, NamedTuple

import numpy as np

from ..._input.checks import NO_NUMBERS
from ..._input.ids import Groups, group_codes
from ..._input.lookup import as_typed, features_of
from ..._input.schema import Table
from ..._store.rows import COUNT, START
from ..model import MixedModel
from ..predict.rows import score_rows
from ..tasks.units import pooled_moments
from ..terms.levels.table_kernels import ROWS

_POINTS = 50
_SAMPLE = 500  # rows to average over
_SURVEY = 20_000  # rows to find a column's values in
_TAIL = 0.005  # of the rows lie beyond each end of a curve
_CELLS = 1 << 21  # scored at once


class _Sample(NamedTuple):
    features: np.ndarray
    levels: np.ndarray  # each row's slot in each grouping
    weights: np.ndarray


def _counted(model: MixedModel) -> np.ndarray:
    return tame if (tame := model.tame()).any() else ~tame


def _kept_rows(model: MixedModel, most: int) -> np.ndarray:
    """Positions in the arena. There are none where only some rows are kept, which would be the latest."""
    if not model.store.has_rows or model.plan.keeping.drops_rows:
        return np.zeros(0, np.int64)
    extents = model.store.table("extents")[_counted(model)]
    ends = np.cumsum(extents[:, COUNT])
    drawn = np.sort(np.random.default_rng(0).choice(ends[-1], min(most, ends[-1]), replace=False))
    owners = np.searchsorted(ends, drawn, side="right")
    return extents[owners, START] + extents[owners, COUNT] - (ends[owners] - drawn)


def _moments(model: MixedModel) -> tuple[np.ndarray, ...]:
    """Of the features: their means, spreads and correlations, and their lowest and highest values."""
    counted, p, scaling = _counted(model), model.schema.features, model.scaling
    moments = pooled_moments(model.store.table("records"), scaling, counted)
    spreads = np.divide(1.0, scaling.scale[:p], out=np.zeros(p), where=scaling.scale[:p] > 0)
    shifts, (lows, highs) = moments[-1, :p], np.hsplit(model.store.table("ranges")[counted], 2)
    covariance = moments[:p, :p] - np.outer(shifts, shifts)
    return scaling.centre[:p] + spreads * shifts, spreads, covariance, lows.min(axis=0)[:p], highs.max(axis=0)[:p]


def _in_proportion(shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A sample of positions, in which each is as common as its share."""
    ends = np.cumsum(np.maximum(shares, 0))
    return rng.permutation(np.searchsorted(ends, (np.arange(_SAMPLE) + 0.5) / _SAMPLE * ends[-1]))


def _made_rows(model: MixedModel) -> _Sample:
    """Normal numbers with the moments of those that were learned, and levels and gaps as often as they came."""
    schema, rng, (means, spreads, covariance, lows, highs) = model.schema, np.random.default_rng(0), _moments(model)
    terms: Any = model.terms
    levels = np.zeros((_SAMPLE, model.plan.groupings), np.int64)
    for g in range(model.plan.groupings):
        levels[:, g] = _in_proportion(terms["levels"].tables[g][:, ROWS], rng)
    if model.family.traits.is_quadratic and model.plan.curves is None:  # the mean row has the mean prediction
        rows = _SAMPLE if model.plan.groupings else 1
        return _Sample(np.tile(means, (rows, 1)), levels[:rows], np.ones(rows))
    variances, axes = np.linalg.eigh(covariance)
    half = rng.standard_normal((_SAMPLE // 2, len(means))) @ (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T
    features = np.clip(means + spreads * np.vstack([half, -half]), lows, highs)
    for c in schema.levels:
        if own := features_of(schema, c):
            features[:, own] = _in_proportion(means[own], rng)[:, None] == np.arange(len(own))
    for c, fill in schema.fills.items():
        (number,), (gap,) = features_of(schema, c, "number"), features_of(schema, c, "gap")
        features[:, gap] = _in_proportion(np.array([1 - means[gap], means[gap]]), rng)
        features[features[:, gap] > 0, number] = fill
    return _Sample(features, levels, np.ones(_SAMPLE))


def _sample(model: MixedModel) -> _Sample:
    if not len(kept := _kept_rows(model, _SAMPLE)):
        return _made_rows(model)
    rows, at = model.store.rows_at(kept), model.plan.at["levels"]
    levels = rows[:, at : at + model.plan.groupings].astype(np.int64)
    return _Sample(rows[:, : model.schema.features], levels, rows[:, -1] / rows[:, -1].max())


def _grid(model: MixedModel, c: int) -> np.ndarray:
    """The values of a column that has few, or else even steps over all but its tails."""
    (a,), arena, kept = features_of(model.schema, c, "number"), model.store.arena.array, _kept_rows(model, _SURVEY)
    for gap in features_of(model.schema, c, "gap") if len(kept) else ():
        kept = kept[arena[kept, gap] == 0]
    if len(kept):
        known = np.unique(arena[kept, a])
        if len(known) <= _POINTS:
            return known
        low, high = np.quantile(arena[kept, a], [_TAIL, 1 - _TAIL], method="nearest")
        low, high = (low, high) if low < high else known[[0, -1]]
    else:
        means, spreads, covariance, lows, highs = _moments(model)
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
    schema, sample, own = model.schema, _sample(model), features_of(model.schema, c)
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
