"""Calibration: passes of a map over shards and a reduce, from a cold start."""

from collections.abc import Callable

import numpy as np

from . import evidence
from .families import Family
from .kernels.layout import THETA, Prior
from .kernels.sweep import ADVANCE, ENCODE
from .prior import as_certain, with_basis
from .shards import PassTotals, Shard, Shards

Tick = Callable[[float], object]  # is told each share of the work as it is done

PASSES = 15
SAMPLE = 4096  # past this many tasks, the prior is learned from a sample
_BASIS_PASS = 2  # the pass after which L is started; before it, tasks share only m


def _totals(shards: Shards, h: int, mode: int, prior: Prior) -> PassTotals:
    parts = shards.map(Shard.totals, h, mode, prior)
    blocks, b, *first = next(parts)
    rows = [first]
    for more_blocks, more_b, *more in parts:
        blocks, b = blocks + more_blocks, b + more_b
        rows.append(more)
    return PassTotals(blocks, b, *(first if len(rows) == 1 else map(np.concatenate, zip(*rows))))


def _start(shards: Shards, h: int, prior: Prior) -> Prior:
    states = np.concatenate(list(shards.map(Shard.start, h, prior)))
    return prior._replace(basis=states[:, THETA:].mean(axis=0, keepdims=True))


def _improve(shards: Shards, family: Family, h: int, prior: Prior, start_with: int) -> Prior:
    """One pass for linear model h. After it, up to `start_with` components are started."""
    few = sum(map(len, shards.slots)) <= evidence.FEW_TASKS
    found = _totals(shards, h, ENCODE if few else ADVANCE, as_certain(prior))
    prior, keep = evidence.update_basis(prior, found)
    if few:  # the correction nearly cancels a task's information, so it must come from this very pass
        found = _totals(shards, h, ADVANCE, prior)
    coupling = evidence.noise_coupling(prior, found) if family.first_coupling else 0.0
    prior = with_basis(prior, prior.basis[keep], prior.ridge[keep, 0])
    prior = prior._replace(psi=evidence.private_variances(prior, found), coupling=coupling)
    if family.has_noise:
        prior = evidence.update_noise(prior, family, found.states)
    return evidence.start_basis(prior, family, found.states, start_with) if start_with else prior


def learn_priors(shards: Shards, family: Family, priors: list[Prior], most: int, tick: Tick) -> list[Prior]:
    """One a linear model, with up to `most` components."""
    priors = [_start(shards, h, prior) for h, prior in enumerate(priors)]
    for done in range(1, PASSES + 1):
        priors = [_improve(shards, family, h, prior, most * (done == _BASIS_PASS)) for h, prior in enumerate(priors)]
        tick(1 / PASSES)
    return [
        evidence.tidy_basis(prior, _totals(shards, h, ENCODE, as_certain(prior))) if len(prior.basis) > 1 else prior
        for h, prior in enumerate(priors)
    ]


def choose_sample(weights: np.ndarray, d: int, seed: int) -> np.ndarray:
    """Marks the tasks that the passes run on, given their rows. One with no weight is left out.

    A task tells of the prior by its pairs of rows, up to about as many rows as would fix its coefficients.
    """
    chosen = weights > 0
    if chosen.sum() > SAMPLE:
        rows = np.minimum(weights, 2 * d + 2)
        worth = rows * np.maximum(rows - 1, 0.01)
        places = (np.random.default_rng(seed).permutation(len(weights)) + 0.5) / np.where(chosen, worth, 1e-200)
        chosen = places <= np.partition(places, SAMPLE - 1)[SAMPLE - 1]
        # Many tasks that say next to nothing would only slow the passes' convergence.
        chosen &= worth > 0.01 * worth[chosen].mean()
    return chosen
