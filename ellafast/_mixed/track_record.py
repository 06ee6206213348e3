"""How the predictions of a stream's rows have fared, each made before its row was learned."""

import math

import numpy as np
from scipy.special import logit

from .._input.checks import NO_NUMBERS
from .._input.design import Design
from .._input.schema import Schema, Table
from .._runtime.memory import scratch
from .._store.records import ROWS, WEIGHT
from .families import Posteriors
from .kernels.forecasts import (
    CERTAIN,
    CHANCE,
    COUNTED,
    ERROR,
    EXCESS,
    EXCESS_VARIANCE,
    WIDENING,
    Forecasts,
    Judged,
    judging,
)
from .model import MixedModel
from .predict import score_rows

_ERRORS, _MARGIN = 2.5, 7.0  # a drifting task's excess is this many standard errors, and this much for their skew


def foresee(model: MixedModel, schema: Schema, design: Design) -> tuple[Forecasts, Judged]:
    """Predict a call's rows, whose `schema` may have more features than the model's. The slots are yet to be set."""
    X, groups, slots = design.X, design.groups, model.store.index.find_keys(design.groups.keys)
    if schema.features > model.schema.features:
        now = {source: a for a, source in enumerate(schema.sources())}
        X = X.take([now[source] for source in model.schema.sources()], axis=1)
    rows, each = groups.order if len(groups.order) else slice(None), np.full(len(X), -1, np.int64)
    each[rows] = np.repeat(slots, np.diff(groups.starts))
    firsts = groups.order[groups.starts[:-1]] if len(groups.order) else groups.starts[:-1]
    with np.errstate(all="ignore"):  # values that are not finite are refused as the rows are taken in
        scores = score_rows(model, Table(X, None, list(design.groupings), design.exposures), each, True, 1, False)
        own = scores[0]
        forecasts = Forecasts(
            0.0, 1.0, own.means, own.variances, design.y, design.weights, design.exposures, NO_NUMBERS
        )
        if len(scores) > 1:  # what can drift is whether the likeliest class comes true
            chances = np.clip(model.family.expected(scores), 1e-15, 1 - 1e-15)
            forecasts = forecasts._replace(
                means=logit(chances.max(axis=1)),
                variances=np.zeros(len(X)),
                targets=1.0 * (chances.argmax(axis=1) == design.y),
                losses=-np.log(chances[np.arange(len(X)), design.y.astype(np.intp)]),
            )
    noises, freedom = (own.groups.spread(values)[firsts] for values in (own.noises, own.freedom))
    return forecasts, Judged(slots, groups.starts, groups.order, noises, freedom * (slots >= 0), own.noise_unit)


def record(model: MixedModel, forecasts: Forecasts, tasks: Judged, slots: np.ndarray) -> None:
    """Once the rows are in."""
    wild, errors, family = model.store.table("wild"), model.store.table("errors"), model.family
    judging(family.link)(forecasts, tasks._replace(slots=slots), family.traits, wild, errors, model.errors, scratch(64))


def carry_over(old: MixedModel, errors: np.ndarray, new: MixedModel) -> None:
    """To a newly calibrated model, whose first tasks have these rows in the table."""
    new.store.table("errors")[: len(errors)], new.errors[:] = errors, old.errors


def _mean(sums: np.ndarray, of_classes: bool) -> np.ndarray:
    counted = sums[..., COUNTED]
    means = np.divide(sums[..., ERROR], counted, out=np.full(counted.shape, np.nan), where=counted > 0)
    return means if of_classes else np.sqrt(means)


def recent_error(model: MixedModel) -> float:
    return float(_mean(model.errors, model.family.of_classes))


def task_columns(model: MixedModel) -> dict[str, np.ndarray]:
    errors = model.store.table("errors")
    drifting = errors[:, EXCESS] > _ERRORS * np.sqrt(errors[:, EXCESS_VARIANCE]) + _MARGIN
    return {"recent_error": _mean(errors, model.family.of_classes), "drifting": drifting}


def widened(model: MixedModel, scores: Posteriors) -> Posteriors:
    """For intervals. Only rows of known tasks measure the factor, and only they get it.

    A factor under one is only for tasks that have decayed, whose doubt allows for more drift than there may be.
    Elsewhere it would come from heavy tails, and would spoil intervals of higher coverage.
    """
    log, groups = model.errors.item(WIDENING), scores.groups
    if abs(log) <= CHANCE:
        return scores
    slots, records = np.array(groups.keys, np.int64), model.store.table("records")
    applies = slots >= 0
    if log < 0:
        applies[applies] = records[slots[applies], WEIGHT] < 0.8 * records[slots[applies], ROWS]
    factors = np.where(applies, math.exp(log * min((abs(log) - CHANCE) / (CERTAIN - CHANCE), 1.0)), 1.0)
    return scores._replace(variances=scores.variances * groups.spread(factors), noises=scores.noises * factors)
