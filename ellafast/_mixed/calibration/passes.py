"""Calibration: passes of a map over shards and a reduce."""

from collections.abc import Callable

import numpy as np

from ..._jit.kernel import unchecked
from ..families import Family
from ..layout import THETA, Prior
from ..tasks.kernels.noise import MAX_TRUST
from ..tasks.kernels.skew import is_lopsided
from ..tasks.kernels.sweep import ADVANCE, ENCODE
from ..tasks.prior import as_certain, with_rare_held
from ..tasks.shards import LocalShards, PassTotals, Shard, Shards
from ..terms.term import Refit
from . import evidence
from .kernels.reduce import has_settled

Tick = Callable[[float], object]  # is told each share of the work as it is done

Warm = tuple[list[Prior], int] | None

PASSES, MOST_PASSES = 15, 60
SAMPLE = 4096  # past this many tasks, the prior is learned from a sample
_TIMED_SAMPLE, _TIMED_ROWS = 1024, 100_000  # a pass over paths reads each row, so down to so many tasks, rows count
_MEAN_PASS = 8  # the pass that decides whether m stays shrunk
_SKEW_PASSES = (1, 3, 8, 16)  # residuals about the tasks' own means soon stand still
_MOST_BALANCING = 20
_MOST_TILT, _POOLING, _POOLING_PASSES = 0.7, 3.0, 4  # past that, the trust is multiplied, and the variances follow
_SETTLED = 4e-3  # of the log loss, over three passes
_BASIS_PASS = 2  # the pass after which L is started; before it, tasks share only m


def _totals(shards: Shards, h: int, mode: int, prior: Prior, with_codes: bool = False) -> PassTotals:
    parts = shards.map(Shard.totals, h, mode, prior, with_codes)
    first = next(parts)
    if len(shards.slots) == 1 and type(shards) is LocalShards:
        return first
    sums, rows = [np.array(part) for part in first[:3]], [first[3:]]
    for more in parts:
        for summed, part in zip(sums, more):
            summed += part
        rows.append(more[3:])
    return PassTotals._make([*sums, *map(np.concatenate, zip(*rows))])


def _start(shards: Shards, h: int, prior: Prior) -> Prior:
    parts = list(shards.map(Shard.start, h, prior))
    if prior.traits.is_quadratic:  # its states all start at zero
        return prior
    states = np.concatenate(parts)
    return prior._replace(basis=states[:, THETA:].mean(axis=0, keepdims=True))


def _fits(earlier: Prior, first: Prior) -> bool:
    """Whether the same features vary and are mixed, so that coefficients mean about the same in both."""
    old, new = earlier.scaling, first.scaling
    return np.array_equal(old.scale > 0, new.scale > 0) and np.array_equal(old.mixing != 0, new.mixing != 0)


class Passes:
    def __init__(
        self, shards: Shards, family: Family, priors: list[Prior], refits: list[Refit], most: int, warm: Warm = None
    ) -> None:
        """To go on from: `warm` has priors from much the same rows, and the passes behind them."""
        self.most, self.done, self.shards, self.family, self.refits = most, 0, shards, family, refits
        self.tasks, rare = sum(map(len, shards.slots)), np.maximum(priors[0].ridge[0] - len(priors[0].psi), 0.0)
        self.rare = rare if rare.any() else None
        self.are_few = self.tasks <= evidence.FEW_TASKS
        self.may_shrink = evidence.may_shrink(len(priors[0].psi), self.tasks)
        # Then no state has to converge beside the prior.
        self.is_exact = family.traits.is_quadratic and not refits
        self.shrinks = [self.may_shrink or not self.is_exact] * len(priors)  # whether m has a ridge from the evidence
        if warm and _fits(warm[0][0], priors[0]):
            self.priors, self.done = [as_certain(old)._replace(scaling=priors[0].scaling) for old in warm[0]], warm[1]
            self.shrinks = [bool(prior.ridge[0, 0] != family.traits.intercept_ridge) for prior in self.priors]
            list(shards.map(Shard.restart, self.priors))
            return
        self.priors = [_start(shards, h, prior) for h, prior in enumerate(priors)]
        if family.couples_classes:
            list(shards.map(Shard.couple, priors[0].scaling))

    def run(self, count: int = 1) -> None:
        for _ in range(count):
            self.done += 1
            for h in range(len(self.priors)):
                self._improve(h, self.done, self.most)

    def converge(self, tick: Tick) -> None:
        """Squared error may need fewer passes. A softmax and other terms get further ones if they need them."""
        losses: list[float] = []
        least = max((refit.least_passes for refit in self.refits), default=0) or PASSES
        while self.done < MOST_PASSES:
            earlier, may_stop = self.priors[0], self.done >= (_MEAN_PASS if self.may_shrink else _BASIS_PASS)
            self.run()
            losses.append(sum(self.shards.map(Shard.class_loss)) if self.family.couples_classes else 0.0)
            tick((len(losses) <= PASSES) / PASSES)
            if self.is_exact and may_stop and unchecked(has_settled)(earlier, self.priors[0], self.tasks):
                break
            is_steady = len(losses) >= 4 and max(losses[-4:]) - min(losses[-4:]) <= _SETTLED * losses[-1]
            if self.done >= least and is_steady and all(refit.is_settled for refit in self.refits):
                break
        self._balance()
        # A tilt that large means that the tasks' noises differ by luck, so they are pooled further.
        while (
            unchecked(is_lopsided)(prior := self.priors[0])
            and abs(prior.skew.tilt) > _MOST_TILT
            and prior.trust < MAX_TRUST
        ):
            self.priors[0] = prior._replace(skew=prior.skew._replace(least_trust=_POOLING * prior.trust))
            self.done = max(self.done, *_SKEW_PASSES)
            self.run(_POOLING_PASSES)
            self._balance()
        tick(max(1 - len(losses) / PASSES, 0.0))

    def _balance(self) -> None:
        """With a few large values the variances may never stand still, so the tilt gets passes under fixed ones."""
        for done in range(_MOST_BALANCING if self.priors[0].skew.least_trust and self.priors[0].skew.tilt else 0):
            held = as_certain(earlier := self.priors[0])
            if 2 * done >= _MOST_BALANCING:  # with no kurtosis, the rates that dispersions follow stay as they are too
                held = held._replace(traits=held.traits._replace(kurtosis=0.0))
            found = _totals(self.shards, 0, ADVANCE, held)
            self.priors[0] = evidence.rebalance(earlier, found)
            if evidence.is_balanced(found):
                break

    def _improve(self, h: int, done: int, most: int) -> None:
        shards, family, prior, taken = self.shards, self.family, self.priors[h], 0.0
        for refit in self.refits if done > 1 else ():
            prior, share = refit.step(h, as_certain(prior))
            taken += share
        found = _totals(shards, h, ENCODE if self.are_few else ADVANCE, as_certain(prior))
        if done == _MEAN_PASS:
            self.shrinks[h] = self.may_shrink and evidence.is_worth_shrinking(
                prior, found, np.concatenate(list(shards.map(Shard.weights)))
            )
        prior, keep = evidence.update_basis(prior, found, self.shrinks[h])
        prior = prior if self.rare is None else with_rare_held(prior, self.rare)
        if self.are_few:  # the correction nearly cancels a task's information, so it must come from this very pass
            found = _totals(shards, h, ADVANCE, prior)
        for refit in self.refits:
            refit.discount(found.evidence)
        if keep is not None:
            prior = prior._replace(basis=prior.basis[keep], ridge=prior.ridge[keep])
        if not family.of_classes:
            prior = evidence.update_skew(prior, found, done in _SKEW_PASSES)
        # Each class takes the others as known, and on that evidence a softmax's ψ would creep up without end.
        prior = evidence.update_variances(prior, family, found, taken, done <= PASSES or not family.couples_classes)
        starts = done == max([_BASIS_PASS, *(refit.basis_pass for refit in self.refits)])
        self.priors[h] = evidence.start_basis(prior, family, found.states, most) if starts else prior


def _tidied(shards: Shards, h: int, prior: Prior) -> Prior:
    lifts = unchecked(is_lopsided)(prior)
    if len(prior.basis) == 1 and not lifts:
        return prior
    found = _totals(shards, h, ENCODE, as_certain(prior), with_codes=True)
    prior = evidence.for_newcomers(prior, found) if lifts else prior
    return evidence.tidy_basis(prior, found.blocks, found.codes) if len(prior.basis) > 1 else prior


def learn_priors(
    shards: Shards,
    family: Family,
    priors: list[Prior],
    refits: list[Refit],
    most: int,
    tick: Tick,
    earlier: list[Prior] | None,
) -> list[Prior]:
    """One a linear model, with up to `most` components. Any `earlier` ones are where they start."""
    passes = Passes(shards, family, priors, refits, most, (earlier, PASSES) if earlier else None)
    passes.converge(tick)
    return [_tidied(shards, h, prior) for h, prior in enumerate(passes.priors)]


def choose_sample(weights: np.ndarray, d: int, seed: int, needs_all: bool, timed_rows: float) -> np.ndarray:
    """Marks the tasks that the passes run on, given their rows. One with no weight is left out.

    `timed_rows` is the length of a mean task under a clock, or else zero.

    A task tells of the prior by its pairs of rows, up to about as many rows as would fix its coefficients.
    """
    chosen, size = weights > 0, min(SAMPLE, max(int(_TIMED_ROWS / max(timed_rows, 1)), _TIMED_SAMPLE))
    if np.count_nonzero(chosen) > size and not needs_all:
        rows = np.minimum(weights, 2 * d + 2)
        worth = rows * np.maximum(rows - 1, 0.01)
        places = (np.random.default_rng(seed).permutation(len(weights)) + 0.5) / np.where(chosen, worth, 1e-200)
        chosen = places <= np.partition(places, size - 1)[size - 1]
        # Many tasks that say next to nothing would only slow the passes' convergence.
        chosen &= worth > 0.01 * worth[chosen].mean()
    return chosen
