"""Under a log link, from the median of unseen tasks and levels to their mean.

Normal coefficients would lift a score by half their variance. Real tasks are not normal, so a calibration measures
what is left: it scores made-up rows of each task both as its own and as a newcomer's.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from ..._input.checks import NO_INTEGERS
from ..._input.ids import Groups
from ..._input.schema import Table
from ..._linalg.dense import unpack
from ..._store.records import HEADER, WEIGHT
from ..families import Posteriors
from ..model import MixedModel
from ..tasks.kernels.read import RowGroups, RowScores
from ..tasks.prior import spread_roots
from ..terms.levels.table_kernels import ROWS
from .ahead import groupings_of
from .rows import score_bound

_MOST_TASKS, _LEAST_PAIRS = 16_384, 2000  # to measure on
_MOST_SIZE = 0.95  # a quantile
MOST_HALF = 3.0  # of a variance, so that a row far out keeps a mean that means something


def _half_variances(model: MixedModel, X: np.ndarray) -> np.ndarray:
    """Of rows' scores between tasks."""
    scaling, roots = model.scaling, spread_roots(model.priors[0])
    parts = (X - scaling.centre[:-1]) * scaling.scale[:-1] @ roots[:, :-1].T + roots[:, -1]
    return np.minimum(0.5 * (parts * parts).sum(axis=1), MOST_HALF)


def _made_rows(model: MixedModel, slots: np.ndarray, pairs: int) -> np.ndarray:
    """So many pairs for each task, on either side of its mean. They vary as rows do within tasks."""
    p, d, records = model.schema.features, model.plan.d, model.store.table("records")[slots]
    within, scale = np.empty((d, d)), model.scaling.scale[:p]
    unpack(np.average(records[:, HEADER + d :], axis=0, weights=records[:, WEIGHT]), within)
    variances, axes = np.linalg.eigh(within[:p, :p] * np.outer(scale, scale))
    root = (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T
    steps = np.random.default_rng(0).normal(size=(len(slots), pairs, p)) @ root / np.where(scale > 0, scale, np.inf)
    rows = records[:, None, HEADER : HEADER + p] + np.hstack([steps, -steps])
    if model.paths:
        steps = model.paths.latest_steps(model.store)[slots]
        rows[..., model.schema.shown] = model.paths.clock.stamps(steps)[:, None]
    return rows.reshape(2 * pairs * len(slots), p)


def _scores(model: MixedModel, X: np.ndarray, groupings: list[Groups], slots: np.ndarray) -> RowScores:
    """Each slot has as many of the rows."""
    each = len(X) // len(slots)
    parts = [term.read(X, groupings, slots.repeat(each), model.store) for term in model.terms.values()]
    groups = RowGroups(slots, each * np.arange(len(slots) + 1, dtype=np.int64), NO_INTEGERS)
    return score_bound(model, X, (slots.repeat(each), groups), parts, False)[0][0]


def as_anchored(model: MixedModel, X: np.ndarray) -> np.ndarray:
    """A lift grows on both sides of the mean row, so under a constraint it is taken at a newcomer's anchors."""
    return model.constraint.anchored(X, np.array([-1], np.int64))[0] if model.constraint else X


def note_lift(model: MixedModel) -> None:
    """In a model that nobody else sees yet."""
    if "newcomer_lift" not in model.views:
        return
    counted = model.tame() & (model.paths.latest_steps(model.store) > -np.inf if model.paths else True)
    if len(slots := np.flatnonzero(counted).astype(np.int64)) < 2:
        return
    slots, count = slots[:: 1 + len(slots) // _MOST_TASKS].copy(), model.plan.groupings
    owners = slots.repeat(2 * (pairs := 1 + _LEAST_PAIRS // len(slots)))
    X, homes = _made_rows(model, slots, pairs), np.zeros((len(owners), 0), np.int64)
    if count:
        homes = np.maximum(model.store.table("homes")[owners, :count].astype(np.int64) - 1, -1)
    own, new = (_scores(model, X, groupings_of(model, homes), at) for at in (slots, np.array([-1], np.int64)))
    sizes = new.means + _half_variances(model, model.plan.features(as_anchored(model, X)))
    # Large rows count for more, as in a total; but made-up ones far out must not decide.
    logs, sizes = own.means - sizes, np.minimum(sizes, np.quantile(sizes, _MOST_SIZE))
    model.views["newcomer_lift"][:] = np.clip(logsumexp(logs + sizes) - logsumexp(sizes), -10, 10)


class LevelLift(NamedTuple):
    """A new level's lift is its loadings times the effects, plus half their variance under the covariance."""

    effects: np.ndarray
    covariance: np.ndarray


def new_level_lift(model: MixedModel, g: int) -> LevelLift | None:
    """Paths lift a new level's constant themselves, and a forest for new levels was fitted to their mean."""
    levels: Any = model.terms["levels"]
    has_forest = any(new.grouping == g for new in getattr(model.terms.get("trees"), "new_levels", ()))
    is_lifted = has_forest or (model.paths and not model.paths.sloped)
    if is_lifted or not len(known := np.flatnonzero(levels.tables[g][:, ROWS])):
        return None
    effects = levels.beliefs(g, 0, known)[0]
    shares = softmax(effects[:, 0])  # exact for the constants; under that tilt the slopes are taken as normal
    apart = effects - (means := shares @ effects)
    means[0], apart[:, 0] = logsumexp(effects[:, 0]) - np.log(len(known)), 0.0
    if model.constraint and len(model.constraint.of_levels):  # what the anchors leave out, on average
        means[0] += min(shares @ apart**2 @ model.constraint.of_levels.any(axis=1) / 2, MOST_HALF)
    return LevelLift(means, apart.T * shares @ apart)


def level_lifts(model: MixedModel, table: Table, g: int) -> np.ndarray:
    levels: Any = model.terms["levels"]
    lifts, groups = np.zeros(len(table.features)), table.groupings[g]
    # Rows with a gap were learned with no effect at all.
    is_new = (levels.stores[g].index.find_keys(groups.keys) < 0) & [key is not None for key in groups.keys]
    if is_new.any() and (lift := new_level_lift(model, g)):
        along = levels.slopes.loadings(table.features[rows := groups.spread(is_new)])
        lifts[rows] = along @ lift.effects + np.minimum((along @ lift.covariance * along).sum(axis=1) / 2, MOST_HALF)
    return lifts


def averaged(model: MixedModel, table: Table, slots: np.ndarray, scores: list[Posteriors]) -> list[Posteriors]:
    """Other links give the mean already."""
    if "newcomer_lift" not in model.views:
        return scores
    table = table._replace(features=as_anchored(model, table.features))
    lifts = sum((level_lifts(model, table, g) for g in range(len(table.groupings))), np.zeros(len(table.features)))
    is_new = np.broadcast_to(slots < 0, len(table.features))
    if is_new.any():
        lifts[is_new] += (
            _half_variances(model, model.plan.features(table.features[is_new])) + model.views["newcomer_lift"]
        )
    return [scores[0]._replace(lifts=lifts)]
