"""Rows like those that a model has learned: some that it has kept, or else made ones."""

from typing import Any, NamedTuple

import numpy as np

from ..._input.checks import NO_NUMBERS
from ..._input.lookup import features_of
from ..._input.schema import Table
from ..._store.ranges import EXPOSURE
from ..._store.records import WEIGHT
from ..._store.rows import COUNT, START
from ..model import MixedModel
from ..predict.ahead import groupings_of
from ..tasks.units import pooled_moments
from ..terms.levels.table_kernels import ROWS

_SAMPLE = 500  # rows to average over


class Sample(NamedTuple):
    features: np.ndarray
    levels: np.ndarray  # each row's slot in each grouping
    weights: np.ndarray


def counted(model: MixedModel) -> np.ndarray:
    return tame if (tame := model.tame()).any() else ~tame


def kept_rows(model: MixedModel, most: int) -> np.ndarray:
    """Positions in the arena. There are none where only some rows are kept, which would be the latest."""
    if not model.store.has_rows or model.plan.keeping.drops_rows:
        return np.zeros(0, np.int64)
    extents = model.store.table("extents")[counted(model)]
    ends = np.cumsum(extents[:, COUNT])
    drawn = np.sort(np.random.default_rng(0).choice(ends[-1], min(most, ends[-1]), replace=False))
    owners = np.searchsorted(ends, drawn, side="right")
    return extents[owners, START] + extents[owners, COUNT] - (ends[owners] - drawn)


def moments_of(model: MixedModel) -> tuple[np.ndarray, ...]:
    """Of the features: their means, spreads and correlations, and their lowest and highest values."""
    marked, p, scaling = counted(model), model.schema.features, model.scaling
    moments = pooled_moments(model.store.table("records"), scaling, marked)
    spreads = np.divide(1.0, scaling.scale[:p], out=np.zeros(p), where=scaling.scale[:p] > 0)
    shifts, (lows, highs) = moments[-1, :p], np.hsplit(model.store.table("ranges")[marked], 2)
    covariance = moments[:p, :p] - np.outer(shifts, shifts)
    return scaling.centre[:p] + spreads * shifts, spreads, covariance, lows.min(axis=0)[:p], highs.max(axis=0)[:p]


def _in_proportion(shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A sample of positions, in which each is as common as its share."""
    ends = np.cumsum(np.maximum(shares, 0))
    return rng.permutation(np.searchsorted(ends, (np.arange(_SAMPLE) + 0.5) / _SAMPLE * ends[-1]))


def _made_rows(model: MixedModel, must_vary: bool = False) -> Sample:
    """Normal numbers with the moments of those that were learned, and levels and gaps as often as they came."""
    schema, rng, (means, spreads, covariance, lows, highs) = model.schema, np.random.default_rng(0), moments_of(model)
    terms: Any = model.terms
    levels = np.zeros((_SAMPLE, model.plan.groupings), np.int64)
    for g in range(model.plan.groupings):
        levels[:, g] = _in_proportion(terms["levels"].tables[g][:, ROWS], rng)
    if (
        model.family.traits.is_quadratic and model.plan.curves is None and not must_vary
    ):  # the mean row has the mean prediction
        rows = _SAMPLE if model.plan.groupings else 1
        return Sample(np.tile(means, (rows, 1)), levels[:rows], np.ones(rows))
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
    return Sample(features, levels, np.ones(_SAMPLE))


def sample_of(model: MixedModel) -> Sample:
    kept = kept_rows(model, _SAMPLE)
    return _as_sample(model, model.store.rows_at(kept)) if len(kept) else _made_rows(model)


def _as_sample(model: MixedModel, rows: np.ndarray) -> Sample:
    at = model.plan.at["levels"]
    levels = rows[:, at : at + model.plan.groupings].astype(np.int64)
    return Sample(rows[:, : model.schema.features], levels, rows[:, -1] / rows[:, -1].max())


def whole_rows(model: MixedModel, most: int) -> tuple[Table, np.ndarray, np.ndarray]:
    """With their tasks' slots and their weights. A made row has its task's homes and mean exposure."""
    store, plan, exposures = model.store, model.plan, NO_NUMBERS
    if len(kept := kept_rows(model, most)):
        extents = store.table("extents")
        tasks = (filled := np.flatnonzero(extents[:, COUNT]))[np.argsort(extents[filled, START])]
        rows, slots = store.rows_at(kept), tasks[np.searchsorted(extents[tasks, START], kept, side="right") - 1]
        if model.paths and (is_counted := model.paths.counted(rows)).any():
            rows, slots = rows[is_counted], slots[is_counted]
        sample = _as_sample(model, rows)
        exposures = rows[:, plan.exposure_at].copy() if plan.exposure_at >= 0 else exposures
    else:
        sample, weights = _made_rows(model, True), store.table("records")[:, WEIGHT] * counted(model)
        slots = _in_proportion(weights, np.random.default_rng(1))
        if plan.groupings:
            homes = store.table("homes")[slots, : plan.groupings]
            sample.levels[homes > 0] = homes[homes > 0] - 1
        if plan.exposure_at >= 0 and model.family.has_amounts:
            exposures = store.table("amounts")[slots, EXPOSURE] / weights[slots]
        if model.paths:
            clock = model.paths.clock
            steps = np.linspace(clock.first, max(clock.first, model.paths.latest_steps(store).max()), len(slots))
            sample.features[:, model.schema.shown] = clock.stamps(clock.first + np.floor(steps - clock.first))
    table = Table(sample.features.copy(), None, groupings_of(model, sample.levels), exposures)
    return table, slots.astype(np.int64), sample.weights
