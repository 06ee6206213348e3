"""Holding predictions against the rows that then arrive."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from ..._input.batch import row_at
from ..._jit.kernel import IntegersIn, Matrix, MatrixIn, Vector, VectorIn, kernel
from ..._jit.workspace import take
from ..._linalg.glm import Link
from .laplace import flattening
from .layout import Traits

# Fading sums, a row a task. ERROR is squared, or a log loss. EXCESS is the deviance less its expectation.
COUNTED, ERROR, EXCESS, EXCESS_VARIANCE = range(ERROR_SUMS := 4)
# Over all tasks: the first two, and the log of the factor on the variance that gives 90% intervals their coverage.
WIDENING = 2

JUDGED = 64  # of a task's rows in one call; earlier ones would have all but faded
TASK_MEMORY, MEMORY = 20.0, 1000.0  # rows
_MOST_SQUARE = 12.0  # that one row counts for, in variances
_STEP, _MOST_SAY = 0.02, 10.0  # of the widening for each row; the rows that one task counts for in one call
_NORMAL_SQUARE = 2.7055  # which a tenth of squared normal numbers exceed
CHANCE, CERTAIN = 0.12, 0.24  # log widenings: up to the first is ignored, and from the second is taken whole
_DRIFTING_MISSES = 0.085  # not a tenth, since an interval is often for rows further ahead than the ones judged here


class Forecasts(NamedTuple):
    """A row's score has the mean `origin + unit * means[i]`. The arrays after `targets` may be empty."""

    origin: float
    unit: float
    means: VectorIn
    variances: VectorIn
    targets: VectorIn
    weights: VectorIn
    exposures: VectorIn
    losses: VectorIn  # in place of the link's


class Judged(NamedTuple):
    """Task t has the rows `starts[t]` to `starts[t + 1]` in `order`."""

    slots: IntegersIn
    starts: IntegersIn
    order: IntegersIn
    noises: VectorIn
    freedom: VectorIn  # behind each noise; zero for a task never seen
    noise_unit: float


@functools.cache
def judging(link: Link) -> Callable[..., None]:
    @kernel
    def judge(
        forecasts: Forecasts,
        tasks: Judged,
        traits: Traits,
        wild: MatrixIn,
        errors: Matrix,
        overall: Vector,
        work: Vector,
    ) -> None:
        origin, unit, means, variances, targets, weights, exposures, losses = forecasts
        of_classes, counted, summed = traits.least_noise == traits.most_noise, 0.0, 0.0
        slope, work = take(work, 1)
        curvature, work = take(work, 1)
        exposure, work = take(work, 1)
        for t in range(len(tasks.slots)):
            own, last, noise = errors[tasks.slots[t]], tasks.starts[t + 1], tasks.noises[t] * tasks.noise_unit
            first, is_tame = max(tasks.starts[t], last - JUDGED), wild[tasks.slots[t], 0] == 0.0
            for position in range(first, last):
                i = row_at(tasks.order, position)
                weight, doubt = weights[i] if len(weights) else 1.0, unit * unit * variances[i]
                score = (origin + unit * means[i]) * (flattening(doubt) if traits.blurs else 1.0)
                slope[0], curvature[0], exposure[0] = score, 1.0, exposures[i] if len(exposures) else 1.0
                loss = link(1.0, slope, targets[i : i + 1], exposure, curvature)
                miss, bend = slope[0], max(curvature[0], 1e-100)
                variance = noise * bend + bend * bend * doubt
                if of_classes:
                    error = losses[i] if len(losses) else loss
                    excess, spread = min(2.0 * miss * score, _MOST_SQUARE), 4.0 * bend * score * score
                else:
                    error = min(miss * miss, 1e200)
                    excess = min(error / variance, _MOST_SQUARE) - 1.0
                    spread = 2.0 if traits.is_quadratic else 2.0 + min(noise / bend, _MOST_SQUARE)
                # Rows that were predicted together share the error of one estimate, and so are fewer witnesses.
                shared = bend * bend * doubt / variance
                say = min(weight, 1.0) / (1.0 + (last - first - 1) * shared * shared)
                kept = math.exp(-weight / TASK_MEMORY)
                own[COUNTED], own[ERROR] = kept * own[COUNTED] + weight, kept * own[ERROR] + weight * error
                own[EXCESS] = kept * own[EXCESS] + say * excess
                own[EXCESS_VARIANCE] = kept * kept * own[EXCESS_VARIANCE] + say * spread * min(weight, 1.0)
                if is_tame:
                    counted, summed = counted + weight, summed + weight * error
                if is_tame and tasks.freedom[t] > 0.0 and not of_classes:
                    beyond = max(abs(miss) - (0.0 if traits.is_quadratic else 0.5 * tasks.noise_unit), 0.0) ** 2
                    bound = _NORMAL_SQUARE * (1.0 + 2.0 / tasks.freedom[t]) * variance * math.exp(overall[WIDENING])
                    allowed = _DRIFTING_MISSES if overall[WIDENING] > CERTAIN else 0.1
                    step = _STEP * min(_MOST_SAY / (last - first), 1.0) * ((beyond > bound) - allowed)
                    overall[WIDENING] = min(max(overall[WIDENING] + step, -0.7 if traits.is_quadratic else -0.1), 20.0)
        kept = math.exp(-counted / MEMORY)
        overall[COUNTED], overall[ERROR] = kept * overall[COUNTED] + counted, kept * overall[ERROR] + summed

    return judge
