"""One task's fit on given rows, beside the population's."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from ..._input.schema import Schema, Table
from ..families import Posteriors
from ..model import MixedModel
from ..predict.rows import score_rows
from .effect import as_typed, features_of


class TaskFit(NamedTuple):
    """Rows in order of their `values`, which are those of `column`, or without one their ranks."""

    column: Any
    values: np.ndarray
    y: np.ndarray
    own: np.ndarray
    bounds: np.ndarray
    population: np.ndarray


def _numbers(schema: Schema, features: np.ndarray, c: int) -> np.ndarray:
    values = features[:, features_of(schema, c, "number")[0]]
    return np.where(features[:, features_of(schema, c, "gap")].any(axis=1), np.nan, values)


def _natural_column(schema: Schema, features: np.ndarray) -> int | None:
    """The first date or duration that varies, or else the only number that does."""
    numbers = {s.column: _numbers(schema, features, s.column) for s in schema.sources() if s.kind == "number"}
    varying = [c for c, values in numbers.items() if len(np.unique(values[~np.isnan(values)])) > 1]
    return next((c for c in varying if c in schema.clocks), varying[0] if len(varying) == 1 else None)


def _chance_bounds(model: MixedModel, scores: list[Posteriors], label: int, coverage: float) -> np.ndarray:
    """Of a class's probability, as its own score moves through its interval."""
    h, bounds = label if len(scores) > 1 else 0, []
    for tail in (1 - coverage, 1 + coverage):
        means = scores[h].means + ndtri(tail / 2) * np.sqrt(scores[h].variances)
        moved = scores[h]._replace(means=means, variances=np.zeros(len(means)))
        bounds.append(model.family.expected([*scores[:h], moved, *scores[h + 1 :]])[:, label])
    return np.sort(np.column_stack(bounds))


def task_fit(
    model: MixedModel, table: Table, y: np.ndarray, slot: int, c: int | None, label: int, coverage: float
) -> TaskFit:
    """On rows that are all of one task. Those with a gap in column c are left out."""
    schema, family = model.schema, model.family
    scores, others = (score_rows(model, table, np.array([at], np.int64), True, 1) for at in (slot, -1))
    own, population = family.expected(scores), family.expected(others)
    if family.of_classes:
        y, own, population = 1.0 * (y == label), own[:, label], population[:, label]
        bounds = _chance_bounds(model, scores, label, coverage)
    else:
        bounds = family.interval(scores[0], coverage)
    if (c := _natural_column(schema, table.features) if c is None else c) is None:
        order, values = np.argsort(own, kind="stable"), np.arange(1, len(y) + 1)
    else:
        if c in schema.levels:
            raise ValueError(f"column must hold numbers or dates, but {schema.name(c)!r} is a category")
        numbers = _numbers(schema, table.features, c)
        order = np.lexsort((own, numbers))[: np.count_nonzero(~np.isnan(numbers))]
        if not len(order):
            raise ValueError(f"column={schema.name(c)!r} holds only gaps in this task's rows")
        values = as_typed(schema, c, numbers[order])
    name = None if c is None else f"x{c}" if schema.names is None else str(schema.names[c])
    return TaskFit(name, values, y[order], own[order], bounds[order], population[order])
