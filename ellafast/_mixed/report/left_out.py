"""How rows that have been learned fit, each as if it had been left out."""

from typing import NamedTuple

import numpy as np

from ..._store.records import ROWS, WEIGHT
from ..._store.rows import COUNT
from ..families import Posteriors
from ..model import MixedModel
from ..predict.joint import Query, joint_of, variances_of
from ..predict.left_out import left_out, pulls_of
from ..predict.moments import moments_of
from ..predict.rows import score_rows
from ..tasks.doubts import Factors
from ..tasks.kernels.read import inform_population
from ..terms.paths.kernels.sites import FIRMNESS, SITE

_MOST = 10.0  # times a newcomer's variance, which a row that was never learned could seem to pass without end


class LeftOut(NamedTuple):
    expected: np.ndarray  # for classes, their chances
    residuals: np.ndarray
    log_densities: np.ndarray


def _about_mean(model: MixedModel, h: int) -> tuple[np.ndarray, np.ndarray]:
    """The covariance of m under fixed variances, and the gradient that a stream or the last pass has left in it."""
    prior, tame, d = model.certain_priors[h], model.tame(), model.plan.d
    precision, pulls = np.diag(prior.ridge[0]), np.empty((tame.sum(), d))
    inform_population(
        model.store.table("records")[tame], model.summaries(h)[tame], prior, precision, pulls, np.zeros(d), model.work
    )
    return np.linalg.inv(precision), pulls.sum(axis=0) - prior.ridge[0] * prior.basis[0]


def _whole_scores(query: Query, h: int, firmness: np.ndarray) -> Posteriors:
    """With the variances that the leverage of a row rests on. `firmness` is the precision that it gave its score.

    A level can follow a row only as far as the task has not.
    """
    (doubt, gradient), rows = _about_mean(query.model, h), len(firmness)
    joint, means = joint_of(query, h, doubt), query.scores[h].means
    variances = variances_of(joint.own, rows)
    first = left = np.clip(1 - firmness * variances, 1e-12, 1.0)
    for shared in joint.shared:
        more = variances_of([shared], rows) * np.where(shared.is_net, left / first, left) ** 2
        more[query.scores[h].unseen] = 0.0  # a gap in a grouping was learned with no effect to follow it
        variances = variances + np.minimum(more, 0.99 * left / (firmness + 1e-300))
        left = np.clip(1 - firmness * variances, 1e-12, 1.0)
    if isinstance(tasks := joint.own[0], Factors) and not query.model.paths and len(query.scores) == 1:
        means = means + tasks.loadings[:, len(doubt) :] @ (joint.root @ gradient)
    return query.scores[h]._replace(means=means, variances=variances)


def _tilts(query: Query, firmness: np.ndarray) -> np.ndarray:
    """Each row's share of the pull by which a skewed y's tasks are tilted."""
    (model, _, slots, _), prior, groups = query, query.model.priors[0], query.scores[0].groups
    owners = groups.spread(np.arange(len(groups.keys)))
    sizes = (np.bincount(owners, firmness) / np.diff(groups.starts))[owners] * model.store.table("records")[slots, ROWS]
    errors = np.maximum((1 + sizes * prior.scaling.unit**2) ** -0.5, prior.skew.least_error)
    return firmness * prior.scaling.unit * prior.skew.tilt * errors


def _sites(query: Query, y: np.ndarray) -> np.ndarray:
    """The precision that the filters gave each row, by linear model. A kept row is told by its task, time and y."""
    (model, table, slots, _), at = query, query.model.schema.shown
    kept, extents = model.store.packed_rows()
    own = np.column_stack([np.arange(len(extents)).repeat(extents[:, COUNT]), kept[:, at], kept[:, -2]])
    asked = np.column_stack([np.broadcast_to(slots, len(y)), table.features[:, at], y])
    _, firsts, codes = np.unique(np.vstack([own, asked]), axis=0, return_index=True, return_inverse=True)
    rows = firsts[codes.ravel()[len(own) :]]  # one that is not kept has faded away, and gave none
    sites = kept[:, model.plan.at["paths"] + FIRMNESS :: SITE][:, : len(model.priors)]
    return sites[np.minimum(rows, len(own) - 1)] * (rows < len(own))[:, None]


def _of_classes(chances: np.ndarray, y: np.ndarray, are_ranks: bool) -> tuple[np.ndarray, np.ndarray]:
    own, ranks = np.maximum(chances[np.arange(len(y)), y.astype(np.intp)], 1e-300), np.arange(chances.shape[1])
    if not are_ranks:
        return np.sqrt((1 - own) / own), np.log(own)
    means = chances @ ranks
    return (y - means) / np.sqrt((chances * (ranks - means[:, None]) ** 2).sum(axis=1) + 1e-300), np.log(own)


def leave_out(query: Query, y: np.ndarray, weights: np.ndarray) -> LeftOut:
    """With no `weights`, a row counts once, or less where its task has decayed."""
    (model, table, slots, scores), family = query, query.model.family
    if not len(weights):
        weights = np.minimum(
            model.store.table("records")[slots, WEIGHT] / model.store.table("records")[slots, ROWS], 1.0
        )
    pulls, newcomers = pulls_of(family, scores, y, weights / query.noises(0)), np.array([-1], np.int64)
    if model.paths and not family.traits.is_quadratic:
        sites = _sites(query, y)
        pulls = [(slopes, weights * sites[:, h] / query.noises(h)) for h, (slopes, _) in enumerate(pulls)]
    pulls[0] = pulls[0][0] - _tilts(query, pulls[0][1]), pulls[0][1]
    scores = list(scores)
    for h, ((slopes, firmness), new) in enumerate(zip(pulls, score_rows(model, table, newcomers, True, 1))):
        whole = _whole_scores(query, h, firmness)
        pull = slopes + firmness * (whole.means - scores[h].means), firmness
        scores[h] = left_out(family, whole, pull, _MOST * new.variances)
    expected, widening = family.expected(scores), max(getattr(model.terms.get("trees"), "widening", 1.0), 1.0)
    # Trees have fitted these very rows, so what they were seen to lose on held-out ones comes off each row alike.
    if family.of_classes:
        residuals, logs = _of_classes(expected, y, len(scores) == 1)
        return LeftOut(expected, residuals, logs * widening)
    deviations = np.sqrt(moments_of(family, scores, 0).variances(scores) / widening)
    logs = np.zeros(len(y))  # with no exposure, y is zero for certain
    rows = np.flatnonzero(np.broadcast_to(scores[0].exposures, len(y)))
    logs[rows] = family.log_density(scores[0].of_rows(rows), y[rows]) - (1 - 1 / widening) / 2
    return LeftOut(expected, (y - expected) / np.maximum(deviations, 1e-300), logs)
