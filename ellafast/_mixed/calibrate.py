"""Calibration: passes of a map over shards and a reduce, from a cold start."""

from collections.abc import Callable

import numpy as np

from . import evidence
from .families import Family
from .kernels.layout import THETA, Prior
from .kernels.sweep import ADVANCE, ENCODE
from .prior import as_certain, with_basis
from .shards import PassTotals, Shard, Shards
from .terms.term import Refit

Tick = Callable[[float], object]  # is told each share of the work as it is done

PASSES, MOST_PASSES = 15, 60
SAMPLE = 4096  # past this many tasks, the prior is learned from a sample
_MEAN_PASS = 8  # the pass that decides whether m stays shrunk
_SETTLED = 4e-3  # of the log loss, over three passes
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


class Passes:
    def __init__(self, shards: Shards, family: Family, priors: list[Prior], refits: list[Refit], most: int) -> None:
        self.most, self.done = most, 0
        self.shards, self.family, self.refits = shards, family, refits
        self.priors = [_start(shards, h, prior) for h, prior in enumerate(priors)]
        self.shrinks = [True] * len(priors)  # whether m has a ridge from the evidence
        if family.couples_classes:
            list(shards.map(Shard.couple, priors[0].scaling))

    def run(self, count: int = 1) -> None:
        for _ in range(count):
            self.done += 1
            for h in range(len(self.priors)):
                self._improve(h, self.done, self.most)

    def converge(self, tick: Tick) -> None:
        """A softmax and other terms get further passes if they need them."""
        losses = []
        while self.done < MOST_PASSES:
            self.run()
            tick((self.done <= PASSES) / PASSES)
            losses.append(sum(self.shards.map(Shard.class_loss)) if self.family.couples_classes else 0.0)
            is_steady = np.ptp(losses[-4:]) <= _SETTLED * losses[-1]
            if self.done >= PASSES and is_steady and all(refit.is_settled for refit in self.refits):
                break

    def _improve(self, h: int, done: int, most: int) -> None:
        shards, family, prior, taken = self.shards, self.family, self.priors[h], 0.0
        for refit in self.refits if done > 1 else ():
            prior, share = refit.step(h, as_certain(prior))
            taken += share
        few = sum(map(len, shards.slots)) <= evidence.FEW_TASKS
        found = _totals(shards, h, ENCODE if few else ADVANCE, as_certain(prior))
        if done == _MEAN_PASS:
            self.shrinks[h] = evidence.is_worth_shrinking(prior, found)
        prior, keep = evidence.update_basis(prior, found, self.shrinks[h])
        if few:  # the correction nearly cancels a task's information, so it must come from this very pass
            found = _totals(shards, h, ADVANCE, prior)
        coupling = evidence.noise_coupling(prior, found) if family.first_coupling else 0.0
        prior = with_basis(prior, prior.basis[keep], prior.ridge[keep, 0])
        # Each class takes the others as known, and on that evidence a softmax's ψ would creep up without end.
        if done <= PASSES or not family.couples_classes:
            prior = prior._replace(psi=evidence.private_variances(prior, found, taken), coupling=coupling)
        if family.has_noise:
            prior = evidence.update_noise(prior, family, found.states)
        self.priors[h] = evidence.start_basis(prior, family, found.states, most) if done == _BASIS_PASS else prior


def learn_priors(
    shards: Shards, family: Family, priors: list[Prior], refits: list[Refit], most: int, tick: Tick
) -> list[Prior]:
    """One a linear model, with up to `most` components."""
    passes = Passes(shards, family, priors, refits, most)
    passes.converge(tick)
    return [
        evidence.tidy_basis(prior, _totals(shards, h, ENCODE, as_certain(prior))) if len(prior.basis) > 1 else prior
        for h, prior in enumerate(passes.priors)
    ]


def choose_sample(weights: np.ndarray, d: int, seed: int, needs_all: bool) -> np.ndarray:
    """Marks the tasks that the passes run on, given their rows. One with no weight is left out.

    A task tells of the prior by its pairs of rows, up to about as many rows as would fix its coefficients.
    """
    chosen = weights > 0
    if chosen.sum() > SAMPLE and not needs_all:
        rows = np.minimum(weights, 2 * d + 2)
        worth = rows * np.maximum(rows - 1, 0.01)
        places = (np.random.default_rng(seed).permutation(len(weights)) + 0.5) / np.where(chosen, worth, 1e-200)
        chosen = places <= np.partition(places, SAMPLE - 1)[SAMPLE - 1]
        # Many tasks that say next to nothing would only slow the passes' convergence.
        chosen &= worth > 0.01 * worth[chosen].mean()
    return chosen
