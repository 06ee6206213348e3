"""One task's fit on given rows, beside the population's."""

from typing import Any, NamedTuple

import numpy as np

from ..._input.lookup import as_typed, natural_column, numbers_of
from ..._input.schema import Table
from ..model import MixedModel
from ..predict.moments import chance_bounds
from ..predict.rows import score_rows


class TaskFit(NamedTuple):
    """Rows in order of their `values`, which are those of `column`, or without one their ranks."""

    column: Any
    values: np.ndarray
    y: np.ndarray
    own: np.ndarray
    bounds: np.ndarray
    population: np.ndarray


def task_fit(
    model: MixedModel, table: Table, y: np.ndarray, slot: int, c: int | None, label: int, coverage: float
) -> TaskFit:
    """On rows that are all of one task. Those with a gap in column c are left out."""
    schema, family = model.schema, model.family
    scores, others = (score_rows(model, table, np.array([at], np.int64), True, 1) for at in (slot, -1))
    own, population = family.expected(scores), family.expected(others)
    if family.of_classes:
        y, own, population = 1.0 * (y == label), own[:, label], population[:, label]
        bounds = chance_bounds(family, scores, label, coverage)
    else:
        bounds = family.interval(scores[0], coverage)
    if (c := natural_column(schema, table.features) if c is None else c) is None:
        order, values = np.argsort(own, kind="stable"), np.arange(1, len(y) + 1)
    else:
        if c in schema.levels:
            raise ValueError(f"column must hold numbers or dates, but {schema.name(c)!r} is a category")
        numbers = numbers_of(schema, table.features, c)
        order = np.lexsort((own, numbers))[: np.count_nonzero(~np.isnan(numbers))]
        if not len(order):
            raise ValueError(f"column={schema.name(c)!r} holds only gaps in this task's rows")
        values = as_typed(schema, c, numbers[order])
    name = None if c is None else f"x{c}" if schema.names is None else str(schema.names[c])
    return TaskFit(name, values, y[order], own[order], bounds[order], population[order])
