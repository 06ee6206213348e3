"""What the tasks tell of an unshrunk m, with all else of theirs integrated out. All is in the prior's coordinates."""

from typing import NamedTuple

import numpy as np

from ..._store.records import HEADER
from ..families.log_link import lifts_of
from ..layout import RATE, Prior
from ..model import MixedModel
from ..stream.settle import attached_shard, settled_shard
from ..tasks.kernels.read import inform_population
from ..tasks.kernels.sweep import ADVANCE
from ..tasks.shards import LocalShards, Offsets, Shard
from ..tasks.units import unmixed
from ..terms.levels.fit import added_doubt, system_of_all_rows
from ..terms.levels.levels import Levels
from .joint_softmax import fit_jointly, likelihoods
from .kernels import score_posteriors

# What the joint fit of a softmax leaves of the bias, as a share of what it removes: with the rows, and without.
# The second holds too beside slopes by level, which that fit takes as known.
_LEFT_WITH_ROWS, _LEFT_WITHOUT = 0.2, 1.0
_FULL_TRUST = 1e12  # in the typical noise, so that no task's rows move its own
_PATH_FREEDOM = 20.0  # about what the variances of shared paths rest on
_RATE_ROUNDS = 4  # Newton steps, from a fit that differs only in its dispersion


class Mean(NamedTuple):
    """Of one linear model, with the levels taken as known."""

    estimate: np.ndarray
    covariance: np.ndarray
    influences: np.ndarray  # of each task on the estimate
    spread: np.ndarray  # the covariance between tasks
    bias: np.ndarray  # the size of what approximations may have left, which counts as error


def _roots(prior: Prior) -> np.ndarray:
    """Rows whose outer products add up to the covariance between tasks."""
    return np.vstack([np.diag(np.sqrt(prior.psi)), prior.basis[1:]])


def _unshrunk(prior: Prior, m: np.ndarray, precision: np.ndarray, pulls: np.ndarray, spread: np.ndarray) -> Mean:
    """Where m is shrunk for the sake of prediction, one Newton step takes the ridge off."""
    flat = prior.traits.intercept_ridge
    covariance = np.linalg.inv(precision + flat * np.eye(len(m)))
    return Mean(m + covariance @ (pulls.sum(axis=0) - flat * m), covariance, pulls @ covariance, spread, 0 * m)


def _weighed_evenly(prior: Prior) -> Prior:
    """With noises that do not depend on a task's own y.

    Where y is skewed, a task's noise rises with its coefficients, so weights from it would favour the low ones.
    """
    noise, psi = prior.typical_noise * prior.skew.loudness, prior.psi * prior.skew.loudness**prior.coupling
    return prior._replace(typical_noise=noise, psi=psi, trust=_FULL_TRUST, coupling=0.0)


def _mode_biases(model: MixedModel, shard: Shard, prior: Prior) -> np.ndarray:
    """How far the skew of each row's loss draws the mode of its score above the mean."""
    loss, data, scaling, d = shard.linearise(0, prior)[0], shard.data_of(0), prior.scaling, model.plan.d
    Z, scores = np.ones((len(data.rows), d)), np.empty((2, len(data.rows)))
    Z[:, :-1] = (data.rows[:, : d - 1] - scaling.centre[:-1]) * scaling.scale[:-1]
    score_posteriors(Z, data.starts, loss.thetas, loss.covariances, scores, np.empty(d))
    means = scaling.origin + scores[0] + (data.offsets if len(data.offsets) else 0.0)
    exposures = data.rows[:, data.exposure_at] if data.exposure_at >= 0 else 1.0
    return model.family.mode_bias(model.family.means_at([means], exposures)) * lifts_of(scores[1])


def _refitted(model: MixedModel, tame: np.ndarray, by_row: bool) -> tuple[Prior, np.ndarray]:
    """The prior and summaries with no tilt; and if `by_row`, with the modes' bias taken off."""
    prior, shard = model.certain_priors[0], attached_shard(model, model.store, tame)
    is_skewed, prior = prior.skew.least_trust > 0, prior._replace(skew=prior.skew._replace(tilt=0.0, least_trust=0.0))
    prior = _weighed_evenly(prior) if is_skewed else prior
    shard.start_from([prior], [unmixed(prior.basis[:1], prior.scaling)])
    rates, (fits,) = shard.fit(0, ADVANCE, prior).states[:, RATE], shard.settle([prior])
    if by_row:
        shard.set_offsets("biases", 0, Offsets(_mode_biases(model, shard, prior)), prior.scaling)
        (fits,) = shard.settle([prior])
    for _ in range(_RATE_ROUNDS if prior.rate_power and is_skewed else 0):  # a dispersion follows the population's rate
        shard.states[0][:, RATE] = rates
        fits = shard.fit(0, ADVANCE, prior)
    return prior, fits.summaries


def _of_tasks(model: MixedModel, h: int, tame: np.ndarray) -> Mean:
    prior, summaries, d, count = model.certain_priors[h], model.summaries(h)[tame], model.plan.d, len(tame)
    if count == 1:  # the task is the population, so nothing lies between them
        own = likelihoods(summaries, prior)[0]
        return _unshrunk(prior, np.zeros(d), own[:, :d], own[None, :, d], np.zeros((d, d)))
    # Under a log link a task's mode is not its mean. Paths match moments instead.
    is_biased = bool(count and prior.traits.mode_bias and not model.paths)
    by_row = is_biased and not model.plan.keeping.drops_rows
    if by_row or (count and prior.skew.least_trust):
        prior, summaries = _refitted(model, tame, by_row)
    precision, pulls, excess = np.zeros((d, d)), np.empty((count, d)), np.zeros(d)
    records, work = model.store.table("records")[tame], model.effects[h].work
    inform_population(records, summaries, prior, precision, pulls, excess, work)
    if is_biased and not by_row:  # then only the intercepts' share can be told
        pulls -= np.mean(model.family.mode_bias(records[:, HEADER + d - 1])) * excess / count
    return _unshrunk(prior, prior.basis[0], precision, pulls, _roots(prior).T @ _roots(prior))


def find_means(model: MixedModel) -> list[Mean]:
    """One a linear model."""
    tame = np.flatnonzero(model.tame())
    apart = [_of_tasks(model, h, tame) for h in range(len(model.effects))]
    if not (model.plan.fitted_as.couples_classes and len(tame)):
        return apart
    joint = map(_unshrunk, model.priors, *fit_jointly(model, tame, [*map(_roots, model.priors)]))
    left = _LEFT_WITHOUT if model.plan.keeping.drops_rows or model.schema.slopes else _LEFT_WITH_ROWS
    return [mean._replace(bias=left * (mean.estimate - own.estimate)) for mean, own in zip(joint, apart)]


def level_doubt(model: MixedModel, h: int) -> tuple[np.ndarray, np.ndarray | float]:
    """What uncertain levels or shared paths add to the covariance of m, and its degrees of freedom by entry."""
    prior, levels, tame = model.certain_priors[h], model.terms.get("levels"), np.flatnonzero(model.tame())
    doubt = np.zeros((model.plan.d,) * 2)
    if model.paths and (sloped := model.paths.sloped):
        (doubt, each), of_paths = sloped.doubt_of_mean(h, prior), model.paths.lines[h].doubt
        freedom, at = np.full(model.plan.d, _PATH_FREEDOM), sloped.slopes.features
        parts = np.array([doubt.diagonal()[at], of_paths.diagonal()[at]]) + 1e-100
        freedom[at] = parts.sum(axis=0) ** 2 / (parts[0] ** 2 / each + parts[1] ** 2 / _PATH_FREEDOM)
        return doubt + of_paths, freedom
    if model.paths:
        return model.paths.lines[h].doubt, _PATH_FREEDOM
    if not isinstance(levels, Levels) or not len(tame):
        return doubt, np.inf
    counts = np.array([max(np.count_nonzero(levels.split(table)[1][:, h, 0, 0]), 1) for table in levels.tables])
    on_mean = levels.covariances[h] / model.scaling.unit**2 / counts[:, None, None]
    if not model.plan.keeping.drops_rows:
        shards = LocalShards([settled_shard(model, model.store, tame)], 1)
        doubt = added_doubt(levels, system_of_all_rows(levels, shards, model.plan.at["levels"]), h, prior)
    elif len(levels.doubt):
        doubt = levels.doubt[h].reshape(doubt.shape)
    else:  # without the rows, only the share of the coefficients that levels have too can be told
        doubt = levels.slopes.rises(prior).T @ on_mean.sum(axis=0) @ levels.slopes.rises(prior)
    shares = on_mean.diagonal(axis1=1, axis2=2)
    each = shares.sum(axis=0) ** 2 / (shares**2 / np.maximum(counts - 1, 1)[:, None]).sum(axis=0)
    freedom = np.full(model.plan.d, each[0])
    freedom[levels.slopes.features] = each[1:]
    return doubt, freedom
