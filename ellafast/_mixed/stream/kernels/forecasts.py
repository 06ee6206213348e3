"""Holding predictions against the rows that then arrive."""

import math
from typing import NamedTuple

from ...._input.batch import row_at
from ...._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, Window, kernel
from ...._jit.workspace import take_matrix
from ...families import Setting, any_link, any_spread
from ...layout import COUNTED, ERROR, EXCESS, EXCESS_VARIANCE, Prior, Traits, flattening
from ...tasks.kernels.intake import Call
from ...tasks.kernels.read import IS_KNOWN, ITS_FREEDOM, ITS_NOISE, RowGroups, RowScores

# The record over all tasks has COUNTED, ERROR, and the log of the factor on variances that makes 90% intervals cover.
WIDENING = 2

JUDGED = 64  # of a task's rows in one call; earlier ones would have all but faded
_LEAST_CHANCE = 1e-15
TASK_MEMORY, MEMORY = 20.0, 1000.0  # rows
_KEPT_BY_ONE = math.exp(-1 / TASK_MEMORY)
_MOST_SQUARE = 12.0  # that one row counts for, in variances
_STEP, _MOST_SAY = 0.02, 10.0  # of the widening for each row; the rows that one task counts for in one call
_NORMAL_SQUARE = 2.7055  # which a tenth of squared normal numbers exceed
CHANCE, CERTAIN = 0.12, 0.24  # log widenings: up to the first is ignored, and from the second is taken whole
_DRIFTING_MISSES = 0.085  # not a tenth, since an interval is often for rows further ahead than the ones judged here


class Forecasts(NamedTuple):
    """Of a call's rows, made before they were learned."""

    scores: RowScores
    verdicts: MatrixIn  # empty, or two rows in place of y and the link's loss


class Record(NamedTuple):
    tasks: Matrix
    overall: Vector


@kernel
def judge(call: Call, forecasts: Forecasts, prior: Prior, wild: MatrixIn, record: Record, work: Vector) -> None:
    """The forecasts were made under this prior."""
    (_, y, weights, order), (scores, verdicts), (errors, overall) = call.batch, forecasts, record
    traits = prior.traits
    origin, unit, noise_unit = prior.scaling[3:]
    targets = verdicts[0] if len(verdicts) else y
    of_classes, counted, summed = traits.of_classes, 0.0, 0.0
    may_not_narrow, setting = traits.least_noise >= 1.0, Setting(1.0, prior.parameters)
    cells, work = take_matrix(work, 3, 1)
    for t in range(len(call.slots)):
        own, last, noise = errors[call.slots[t]], call.starts[t + 1], scores.tasks[t, ITS_NOISE] * noise_unit
        first, is_tame = max(call.starts[t], last - JUDGED), wild[call.slots[t], 0] == 0.0
        for position in range(first, last):
            i = row_at(order, position)
            weight, doubt = weights[i] if len(weights) else 1.0, unit * unit * scores.variances[i]
            stretch, exposure = flattening(traits, doubt), call.exposures[i] if len(call.exposures) else 1.0
            score = (origin + unit * scores.means[i]) * stretch
            cells[0, 0], cells[1, 0], cells[2, 0] = score, stretch if of_classes else exposure, 1.0
            loss = any_link(traits.position, setting, cells[0], targets[i : i + 1], cells[1], cells[2])
            bend, gain, _ = any_spread(traits.position, setting, score, exposure, 1.0, max(cells[2, 0], 1e-100), noise)
            miss, variance = gain * cells[0, 0], gain * gain * (noise * bend + bend * bend * doubt)
            if of_classes:
                error = verdicts[1, i] if len(verdicts) else loss
                excess, spread = min(2.0 * miss * score, _MOST_SQUARE), 4.0 * bend * score * score
            else:
                error = min(miss * miss, 1e200)
                excess = min(error / variance, _MOST_SQUARE) - 1.0
                spread = 2.0 + min(traits.kurtosis * noise / bend, _MOST_SQUARE)
            # Rows that were predicted together share the error of one estimate, and so are fewer witnesses.
            shared = bend * doubt / (noise + bend * doubt)
            say = min(weight, 1.0) / (1.0 + (last - first - 1) * shared * shared)
            kept = _KEPT_BY_ONE if weight == 1.0 else math.exp(-weight / TASK_MEMORY)
            own[COUNTED], own[ERROR] = kept * own[COUNTED] + weight, kept * own[ERROR] + weight * error
            own[EXCESS] = kept * own[EXCESS] + say * excess
            own[EXCESS_VARIANCE] = kept * kept * own[EXCESS_VARIANCE] + say * spread * min(weight, 1.0)
            if is_tame:
                counted, summed = counted + weight, summed + weight * error
            if is_tame and scores.tasks[t, IS_KNOWN] and not of_classes:
                beyond = max(abs(miss) - 0.5 * noise_unit * traits.is_discrete, 0.0) ** 2
                bound = (1.0 + 2.0 / scores.tasks[t, ITS_FREEDOM]) * variance * math.exp(overall[WIDENING])
                allowed = _DRIFTING_MISSES if overall[WIDENING] > CERTAIN else 0.1
                step = _STEP * min(_MOST_SAY / (last - first), 1.0) * ((beyond > _NORMAL_SQUARE * bound) - allowed)
                overall[WIDENING] = min(max(overall[WIDENING] + step, -0.1 if may_not_narrow else -0.7), 20.0)
    kept = math.exp(-counted / MEMORY)
    overall[COUNTED], overall[ERROR] = kept * overall[COUNTED] + counted, kept * overall[ERROR] + summed


@kernel
def sum_up_classes(scores: Matrix, label: float, traits: Traits, are_coupled: bool, verdicts: Window) -> None:
    """One row's forecast from each class's mean and variance. It takes the place of the first's.

    What can drift is whether the likeliest class comes true.
    """
    best, summed = 0, 0.0
    for h in range(len(scores)):
        scores[h, 0] *= flattening(traits, scores[h, 1])
        if not are_coupled:
            scores[h, 0] = min(scores[h, 0], 0.0) - math.log1p(math.exp(-abs(scores[h, 0])))
        best = h if scores[h, 0] > scores[best, 0] else best
    for h in range(len(scores)):
        scores[h, 1] = math.exp(scores[h, 0] - scores[best, 0])
        summed += scores[h, 1]
    chance = min(1.0 / summed, 1.0 - _LEAST_CHANCE)
    verdicts[0, 0], verdicts[1, 0] = best == label, -math.log(max(scores[int(label), 1] / summed, _LEAST_CHANCE))
    scores[0, 0], scores[0, 1] = math.log(chance / (1.0 - chance)), 0.0


@kernel
def sum_up_rows(
    groups: RowGroups, y: VectorIn, classes: tuple[Traits, bool], scores: Matrix, verdicts: Matrix, work: Vector
) -> None:
    """`sum_up_classes` for the rows that are judged. `scores` has two rows for each class."""
    own, work = take_matrix(work, len(scores) // 2, 2)
    for t in range(len(groups.slots)):
        for position in range(max(groups.starts[t], groups.starts[t + 1] - groups.most), groups.starts[t + 1]):
            i = row_at(groups.order, position)
            for h in range(len(own)):
                own[h, 0], own[h, 1] = scores[2 * h, i], scores[2 * h + 1, i]
            sum_up_classes(own, y[i], classes[0], classes[1], verdicts[:, i : i + 1])
            scores[0, i], scores[1, i] = own[0, 0], own[0, 1]
