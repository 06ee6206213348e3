"""The posterior of rows' scores."""

import numpy as np

from .._input.checks import NO_INTEGERS, NO_NUMBERS, check_finite
from .._input.ids import Groups, group_codes
from .._input.schema import Table
from .._runtime.errors import warn
from .._runtime.threads import chunks, run_all
from .families import Posteriors
from .kernels.layout import FREEDOM, NOISE, Prior
from .kernels.read import RowGroups, RowScores, predict_scores
from .model import MixedModel
from .terms.term import Query
from .wild import first_cell


def score_rows(
    model: MixedModel, table: Table, slots: np.ndarray, in_full: bool, threads: int, checks: bool = True
) -> list[Posteriors]:
    """One result a linear model. `slots` has one entry a row, or one for all; -1 is a task never seen."""
    X, scaling, d = model.plan.features(table.features), model.scaling, model.plan.d
    if len(slots) == 1:
        starts, order, parts = np.array([0, len(X)], np.int64), NO_INTEGERS, [slice(0, 1)]
    else:
        firsts, starts, order = group_codes(slots)
        slots, parts = slots[firsts], chunks((d + 8.0) * (20 * d + np.diff(starts) * (d if in_full else 4)))
    groups, needs_follows = (
        Groups([], slots.tolist() if in_full else [], starts, order),
        any(term.needs_follows for term in model.terms.values()),
    )
    exposures, scores, follows = table.exposures if len(table.exposures) else 1.0, [], []
    for h, effects in enumerate(model.effects):
        out = RowScores(np.empty(len(X)), np.empty(len(X) * in_full), np.empty(len(X) * needs_follows))

        def score(part: slice, work: np.ndarray, h: int = h, out: RowScores = out) -> bool:
            own = RowGroups(slots[part], starts[part.start :], order)
            return predict_scores(X, own, model.summaries(h), model.effects[h].prior, model.fences, out, work)

        if not all(run_all(score, parts, threads, model.work)) and h == 0 and checks:
            _report_outside(model, X, groups.spread(slots))
        rest = [NO_NUMBERS] * 4
        if in_full:
            rest = [
                scaling.unit**2 * out.variances,
                groups.spread(slots < 0),
                *_noises(effects.prior, model.summaries(h), slots),
            ]
        scores.append(
            Posteriors(scaling.origin + scaling.unit * out.means, exposures, groups, scaling.noise_unit, *rest)
        )
        follows.append(out.follows)
    for term in model.terms.values():
        scores = term.add_to(scores, Query(table, groups.spread(slots), model.store, follows, threads))
    return scores


def _noises(prior: Prior, summaries: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each task's noise, and the degrees of freedom behind it."""
    known, noises, freedom = (
        slots >= 0,
        np.full(len(slots), prior.typical_noise * prior.skew.loudness),
        np.zeros(len(slots)),
    )
    noises[known], freedom[known] = summaries[slots[known], NOISE], summaries[slots[known], FREEDOM]
    return noises, np.maximum(np.minimum(freedom + prior.trust / 2, prior.pooled_dof + 1), 2)


def _report_outside(model: MixedModel, X: np.ndarray, slots: np.ndarray) -> None:
    check_finite(X[:, : model.schema.features], "X", names := model.schema.source_names(), advice=True)
    if cell := first_cell(X, model.fences):
        row, a = cell
        task = f"task {model.store.index.ids[slots[row]]!r}" if slots[row] >= 0 else "a task never seen"
        warn(f"X, row {row}, column {names[a]!r} is {X[cell]:g}, far outside all that was learned, for {task}")
