"""The posterior of rows' scores."""

import numpy as np

from .._input.checks import NO_INTEGERS, NO_NUMBERS, check_finite
from .._input.ids import Groups, group_codes
from .._runtime.errors import warn
from .._runtime.threads import chunks, run_all
from .families import Posteriors
from .kernels.layout import FREEDOM, NOISE
from .kernels.read import RowGroups, predict_scores
from .model import MixedModel
from .wild import first_cell


def score_rows(model: MixedModel, X: np.ndarray, slots: np.ndarray, in_full: bool, threads: int) -> list[Posteriors]:
    """One result a linear model. `slots` has one entry a row, or one for all; -1 is a task never seen."""
    if len(slots) == 1:
        starts, order, parts = np.array([0, len(X)], np.int64), NO_INTEGERS, [slice(0, 1)]
    else:
        firsts, starts, order = group_codes(slots)
        slots, d = slots[firsts], model.plan.d
        parts = chunks((d + 8.0) * (20 * d + np.diff(starts) * (d if in_full else 4)))
    groups = Groups([], [], starts, order)
    return [_score(model, h, X, slots, groups, parts, in_full, threads) for h in range(len(model.effects))]


def _score(
    model: MixedModel,
    h: int,
    X: np.ndarray,
    slots: np.ndarray,
    groups: Groups,
    parts: list[slice],
    full: bool,
    threads: int,
) -> Posteriors:
    prior, summaries, scaling = model.effects[h].prior, model.summaries(h), model.scaling
    means, variances = np.empty(len(X)), np.empty(len(X) if full else 0)

    def score(part: slice, work: np.ndarray) -> bool:
        own = RowGroups(slots[part], groups.starts[part.start :], groups.order)
        return predict_scores(X, own, summaries, prior, model.fences, means, variances, work)

    if not all(run_all(score, parts, threads, model.work)):
        check_finite(X, "X", names := model.schema.source_names(), advice=True)
        if h == 0 and (cell := first_cell(X, model.fences)):
            slot, (row, a) = groups.spread(slots)[cell[0]], cell
            task = f"task {model.store.index.ids[slot]!r}" if slot >= 0 else "a task never seen"
            warn(f"X, row {row}, column {names[a]!r} is {X[cell]:g}, far outside all that was learned, for {task}")
    means = scaling.origin + scaling.unit * means
    if not full:
        return Posteriors(means, groups, NO_NUMBERS, scaling.noise_unit, NO_NUMBERS, NO_NUMBERS, NO_NUMBERS)
    known, noises, freedom = slots >= 0, np.full(len(slots), prior.typical_noise), np.zeros(len(slots))
    noises[known], freedom[known] = summaries[slots[known], NOISE], summaries[slots[known], FREEDOM]
    freedom = np.maximum(np.minimum(freedom + prior.trust / 2, prior.pooled_dof + 1), 2)
    return Posteriors(means, groups, scaling.unit**2 * variances, scaling.noise_unit, noises, freedom, known)
