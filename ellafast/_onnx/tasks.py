"""The tasks' own part in rows' scores. Each table has a row a slot, and a last one for tasks never seen."""

import dataclasses

import numpy as np

from .._mixed.layout import NOTHING
from .._mixed.model import MixedModel
from .._runtime.memory import scratch
from .graph import Value
from .kernels import tabulate_tasks

_BAND = 8  # rows of a covariance that are looked up at once, so that a batch needs memory for d numbers a row, not d²
_AT_ONCE = 1 << 20  # numbers of whole covariances


@dataclasses.dataclass
class Scores:
    """Each is (rows, linear models), in the user's units. Terms add to the first two."""

    means: Value
    variances: Value | None  # only if the mean of y depends on them
    follows: Value | None  # as in `RowScores`


def bands(d: int) -> list[tuple[int, int]]:
    return [(start, min(start + _BAND, d)) for start in range(0, d, _BAND)]


def _tables(model: MixedModel) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """θ and how it follows, by slot and linear model; and the bands of its covariance, folded onto the lower half."""
    d, heads, has_doubts = model.plan.d, len(model.priors), model.family.needs_variances
    slots, work = np.append(np.arange(len(model.store)), -1).astype(np.int64), scratch(len(model.work))
    thetas, follows = np.empty((heads, len(slots), d)), np.empty((heads, len(slots) * model.needs_follows, d))
    folded = [np.empty((len(slots), heads, stop - start, stop)) for start, stop in bands(d) if has_doubts]
    folding = model.scaling.unit**2 * (2 * np.tri(d) - np.eye(d)) if has_doubts else NOTHING
    for h, prior in enumerate(model.priors):
        for first in range(0, len(slots), step := 1 + _AT_ONCE // d**2):
            run = slice(first, first + step)
            doubts = np.empty((len(slots[run]) * has_doubts, d * d))
            tabulate_tasks(slots[run], model.summaries(h), prior, thetas[h, run], follows[h, run], doubts, work)
            for band, (start, stop) in zip(folded, bands(d)):
                band[run, h] = doubts.reshape(-1, d, d)[:, start:stop, :stop] * folding[start:stop, :stop]
    return thetas.swapaxes(0, 1), follows.swapaxes(0, 1), folded


def task_scores(model: MixedModel, tasks: Value, z: Value) -> Scores:
    """`z` is the standardised features."""
    (thetas, follows, folded), z, variances = _tables(model), z.expand(1), None
    means = (tasks.pick(thetas) * z).sum(2) * model.scaling.unit + float(model.scaling.origin)
    for band, (start, stop) in zip(folded, bands(model.plan.d)):
        part = ((tasks.pick(band) * z.part(0, stop).expand(1)).sum(3) * z.part(start, stop)).sum(2)
        variances = part if variances is None else variances + part
    return Scores(
        means, variances and variances.op("Max", 0.0), (tasks.pick(follows) * z).sum(2) if len(follows) else None
    )
