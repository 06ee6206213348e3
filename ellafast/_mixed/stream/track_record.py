"""How the predictions of a stream's rows have fared, each made before its row was learned."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._input.checks import NO_INTEGERS
from ..._input.design import Design
from ..._runtime.memory import own_scratch
from ..._store.records import ROWS, WEIGHT
from ..families import Posteriors
from ..layout import COUNTED, ERROR, EXCESS, EXCESS_VARIANCE, NOTHING
from ..model import MixedModel
from ..predict.rows import score_groups
from ..tasks.kernels.intake import Call
from ..tasks.kernels.read import RowGroups
from ..terms.term import Part
from .kernels.forecasts import CERTAIN, CHANCE, JUDGED, WIDENING, Forecasts, Record, judge, sum_up_rows

USUAL_COVERAGE = 0.9
_ERRORS, _MARGIN = 2.5, 7.0  # a drifting task's excess is this many standard errors, and this much for their skew


def foresee(model: MixedModel, design: Design, slots: np.ndarray, parts: Sequence[Part]) -> Forecasts:
    """Predict a call's rows, whose tasks have these slots."""
    groups = RowGroups(slots, design.groups.starts, design.groups.order, JUDGED)
    outs, _ = score_groups(model, model.plan.features(design.X), groups, parts, True)
    if len(outs) == 1:
        return Forecasts(outs[0], NOTHING)
    scores, verdicts = np.array([part for out in outs for part in out[:2]]), np.zeros((2, len(design.y)))
    classes = model.family.traits, model.family.couples_classes
    sum_up_rows(groups, design.y, classes, scores, verdicts, own_scratch(len(scores) + 8))
    return Forecasts(outs[0]._replace(means=scores[0], variances=scores[1]), verdicts)


def record(old: MixedModel, forecasts: Forecasts, design: Design, new: MixedModel) -> None:
    """In a newly calibrated model that has the rows, how the old one foresaw them."""
    slots, tables = new.store.index.find_keys(design.groups.keys), Record(new.store.table("errors"), new.errors)
    call = Call(design.batch, NOTHING, design.exposures, design.groups.starts, slots, NO_INTEGERS, 1.0)
    judge(call, forecasts, old.priors[0], new.store.table("wild"), tables, new.work)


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


def widening(model: MixedModel, slots: Any, coverage: float = USUAL_COVERAGE) -> Any:
    """On the variances of one task or of several. Only rows of known tasks measure the factor, and only they get it.

    A factor under one is only for tasks that have decayed, whose doubt allows for more drift than there may be.
    Elsewhere it would come from heavy tails, and would spoil intervals of higher coverage. With a clock it may as
    well come from calmer times, so it counts up to the coverage that it was measured at, and fades out above that.
    """
    if abs(log := model.errors.item(WIDENING)) <= CHANCE or model.family.of_classes:
        return 1.0
    applies, power = slots >= 0, min((abs(log) - CHANCE) / (CERTAIN - CHANCE), 1.0)
    if log < 0 and model.paths:
        power *= min(max((0.99 - coverage) / 0.09, 0.0), 1.0)
    elif log < 0 and len(records := model.store.table("records")):
        applies &= records[slots, WEIGHT] < 0.8 * records[slots, ROWS]
    return 1 + applies * math.expm1(log * power)


def widened(model: MixedModel, scores: Posteriors, coverage: float = USUAL_COVERAGE) -> Posteriors:
    if not np.ndim(factors := widening(model, np.array(scores.groups.keys, np.int64), coverage)):
        return scores
    return scores._replace(variances=scores.variances * scores.groups.spread(factors), noises=scores.noises * factors)
