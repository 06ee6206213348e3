"""The paths in a calibration. Each pass solves for the shared ones and m together, and then moves every variance.

Features such as prices move together across a level's tasks, and a level's path would take their effect from the
slopes, which a forecast needs it in. So the slopes are learned while levels have only their constants, and the levels'
paths then get what those slopes leave.
"""

from typing import TYPE_CHECKING

import numpy as np

from ...._store.tasks import TaskStore
from ...layout import Prior, hidden_by
from ...tasks.shards import Shards
from ...tasks.units import to_features, unmixed
from ..term import Refit
from . import balance, own, system
from .kernels.state import INITIAL
from .lines import Lines
from .parts import CONSTANT, PLAIN, QUICK, SHOCK, factors, find_parts, renewed, states_of
from .slopes import slope_fits
from .tiers import TierFit

if TYPE_CHECKING:
    from .paths import Paths

_FIRST_SIZE, _FIRST_SHARE = 0.3, 0.3  # of a task's parts over its noise, and of a shared part over a task's
_MOST_FIRST, _FIRST_LEVEL, _FREE = 0.05, 0.1, 100.0  # standardised: a task's part, a level's constant and that of all
_MOST_OVER_NOISE = 1e6
_SEARCHES, _TOLERANCE = 8, 0.3  # of conjugate gradients in a pass, and twice the log-likelihood that they may leave
_SLOPE_ROUNDS, _DISPERSION_ROUNDS = 5, (1, 2, 3, 7)
_SEASON_PASSES = 8  # started sooner, L takes seasons that belong to the shared paths, and young tasks then lack them
_SETTLED, _MOST_ROUNDS = 25.0, 24  # about four times the log-likelihood that a pass may still gain


class PathFit(Refit):
    """From all rows."""

    least_passes = 11

    def __init__(self, paths: "Paths", shards: Shards, store: TaskStore, priors: list[Prior]) -> None:
        self.paths, self.store, self.system, prior = paths, store, system.System(paths, shards, priors), priors[0]
        self.parts, self.rounds, self.slopes = find_parts(paths.clock), 0, len(prior.psi) - 2 - paths.clock.features
        self.holds_slopes = paths.at.groupings > 0 and bool(prior.scaling.scale[: self.slopes].any())
        self.basis_pass = _SEASON_PASSES if paths.clock.features else 0
        of_row = self.system.weight / self.system.precision  # a typical row's variance, at unit noise
        self.first_size, self.most = min(_FIRST_SIZE * of_row, _MOST_FIRST / _noise(prior)), _MOST_OVER_NOISE * of_row
        sizes = self.first_size * ~self.parts.are_fixed
        if self.system.weight <= self.system.steps and not hidden_by(prior.traits):
            sizes[SHOCK] = 0.0  # with one row a step it is the noise, unless that varies with the mean
        self.sizes, self.moving = [sizes] * len(priors), np.full(len(priors), np.inf)
        self.tiers: list[dict[int, TierFit]] = [{} for _ in priors]
        self.sloped, self.head = slope_fits(paths.sloped, self.system, priors), 0
        for h, prior in enumerate(priors):
            self._refilter(h, prior, np.zeros(0))

    @property
    def is_settled(self) -> bool:
        is_still = self.moving.max() < _SETTLED and all(sloped.is_settled for sloped in self.sloped)
        return bool(is_still) or self.rounds >= _MOST_ROUNDS

    def _values(self, h: int) -> np.ndarray:
        if not self.tiers[h]:
            return np.zeros(self.system.size)
        return np.concatenate(
            [tier.values for tier in self.tiers[h].values()] + [own.values for own in self.sloped[h : h + 1]]
        )

    def _refilter(self, h: int, prior: Prior, costs: np.ndarray) -> None:
        bank = self.parts.bank(self.parts.variances(self.sizes[h]))
        list(self.system.shards.map(system.refilter, h, bank, prior, self._values(h), costs))

    def _first_sizes(self, prior: Prior) -> np.ndarray:
        return np.full(len(self.parts.shapes), _FIRST_SHARE * self.first_size * _noise(prior) * prior.scaling.unit**2)

    def _start_tiers(self, h: int, prior: Prior) -> None:
        for g, cells in enumerate(self.system.cells):
            sizes = self._first_sizes(prior) * (not (g and self.holds_slopes))
            sizes[CONSTANT] = (_FIRST_LEVEL if g else _FREE) * prior.scaling.unit**2
            if len(cells.steps):
                self.tiers[h][g] = TierFit(cells, find_parts(self.paths.clock, not g), sizes, not g)

    def _of_task(self, h: int, prior: Prior) -> np.ndarray:
        """The variances of a task's path at unit noise, with its intercept and its fixed seasons."""
        variances = self.parts.variances(self.sizes[h])
        spread = (prior.psi + (unmixed(prior.basis[1:], prior.scaling) ** 2).sum(axis=0)) / _noise(prior)
        variances[INITIAL, 0] += spread[-1]
        variances[INITIAL, PLAIN : PLAIN + 2 * self.paths.clock.features : 2] += spread[self.slopes + 1 : -1]
        return variances

    def _solve(self, h: int, prior: Prior, held: int, moves_paths: bool = True) -> Prior:
        """Conjugate gradients on the cells, and unless they are `held` on the slopes of m and of the levels.

        The path of all has the intercept and the seasons.
        """
        (slopes, rows, tasks), on_mean = self.system.by_cell(system.linearise, h, prior, self._values(h), held)
        tiers, of_task = {tier: self.system.spans[g] for g, tier in self.tiers[h].items()}, self._of_task(h, prior)
        tiers, sloped = tiers if moves_paths else {}, self.sloped[h] if self.sloped and not held else None
        for tier, at in tiers.items():
            tier.stand_in(of_task, rows[at], tasks[at])
            slopes[at] -= tier.duals
        if sloped:
            sloped.measure(prior)
            slopes[sloped.span] -= sloped.duals
        p, size = self.slopes - held, self.system.size
        ridge, as_slopes = prior.ridge[0, :p], to_features(prior)[:, :p]
        inverse = np.linalg.inv(on_mean[1 : p + 1, :p] + np.diag(ridge))
        residual = np.append(slopes, on_mean[0, :p] - ridge * prior.basis[0, :p])
        # These have two rows: the cells' values and m's slopes, and what their priors' precision makes of those.
        (step, direction), earlier = np.zeros((2, 2, size + p)), 1.0
        for done in range(_SEARCHES):
            change, guess = inverse @ residual[size:], np.zeros((2, size + p))
            for tier, at in tiers.items():
                guess[:, at] = tier.precondition(residual[at])
            if sloped:
                guess[:, sloped.span], traded = sloped.precondition(residual[sloped.span], residual[size:], prior)
                change += traded
            guess[:, size:] = change, ridge * change
            if not (energy := residual @ guess[0]) > (_TOLERANCE if done else 1e-12):
                break
            direction, earlier = guess + energy / earlier * direction, energy
            products, pulls = self.system.by_cell(
                system.multiply, h, direction[0, :size], as_slopes @ direction[0, size:]
            )
            image = np.append(products, pulls @ as_slopes) + direction[1]
            if not (bend := direction[0] @ image) > 0:
                break
            step, residual = step + energy / bend * direction, residual - energy / bend * image
        for tier, at in tiers.items():
            tier.values, tier.duals = tier.values + step[0, at], tier.duals + step[1, at]
        if sloped:
            sloped.values, sloped.duals = step[:, sloped.span] + (sloped.values, sloped.duals)
        basis = prior.basis.copy()
        basis[0, :p] += step[0, size:]
        return prior._replace(basis=basis)

    def _renew(self, h: int, prior: Prior) -> tuple[np.ndarray, float]:
        """One step of all variances. Returns the cells' costs, and what the levels take from the intercepts' trace."""
        tiers, sizes, found = (
            self.tiers[h],
            self.sizes[h],
            self.system.total(system.resmooth, h, prior, self._values(h)),
        )
        evidence = np.column_stack([self.parts.weigh(found[:-2], states_of(self.parts.variances(sizes))), found[-2:]])
        whole, costs, of_intercepts = np.maximum(evidence[1], 1e-300), [], 0.0
        between = [tier.variances * len(tiers[0].values) / len(tier.values) for g, tier in tiers.items() if g]
        freedoms = self.sloped[h].renew(prior) if self.sloped else {}
        for g, tier in tiers.items():
            taken = tier.renew(np.sum(between, axis=0) if between and not g else None, self.parts)
            evidence[1] *= np.clip(1 - taken / whole, 1e-3, 1.0)
            costs.append(max(sizes @ taken[:-1] + taken[-1], 0.0) / len(tier.tasks) / tier.tasks)
            of_intercepts += taken[CONSTANT] if g else 0.0
            if (freedom := freedoms.get(g - 1)) is not None:
                costs[-1] += np.repeat(freedom / tier.cells.summed(tier.tasks), tier.cells.counts)
                evidence[1, -1] *= max(1 - freedom.sum() / whole[-1], 1e-3)
        costs += [np.zeros(len(sloped.values)) for sloped in self.sloped[:1]]
        least, most = prior.traits[:2]
        on_noise = max(float(factors(*evidence[:, -1])), least / prior.typical_noise) if least < most else 1.0
        sizes, moving = renewed(sizes, evidence[:, :-1], on_noise)
        self.sizes[h], self.moving[h] = np.minimum(sizes, self.most), moving + sum(t.moving for t in tiers.values())
        return np.concatenate(costs), of_intercepts

    def step(self, h: int, prior: Prior) -> tuple[Prior, float]:
        self.rounds, self.head = self.rounds + (not h), h
        if self.rounds == 1:
            self._start_tiers(h, prior)
        if self.holds_slopes and self.rounds == _SLOPE_ROUNDS + 1:
            for tier in list(self.tiers[h].values())[1:]:
                tier.sizes = np.append(tier.sizes[CONSTANT], self._first_sizes(prior)[CONSTANT + 1 :])
        prior = self._solve(h, prior, held := self.slopes * (self.holds_slopes and self.rounds > _SLOPE_ROUNDS))
        if held and self.sloped:
            prior = self._solve(h, prior, 0, moves_paths=False)
        if prior.traits.is_sparse and self.rounds in _DISPERSION_ROUNDS:
            squares, events = self.system.total(
                system.measure_dispersions, prior, self._values(h), self.paths.dispersion
            )
            self.paths.dispersion = max((squares + 1) / (events + 1), own.LEAST_DISPERSION)
        costs, of_intercepts = self._renew(h, prior)
        self._refilter(h, prior, costs)
        return prior, of_intercepts * prior.psi[-1] / _noise(prior)

    def discount(self, evidence: np.ndarray) -> None:
        if self.sloped:
            self.sloped[self.head].discount(evidence)

    def _lines(self, h: int, prior: Prior) -> Lines:
        tiers, d, of_task = self.tiers[h], len(prior.psi), self.parts.variances(self.sizes[h])
        asked, doubt = [*np.flatnonzero(prior.scaling.scale[: self.slopes]), d - 1], np.zeros((d, d))
        (news, *crossed), precision = self.system.by_cell(system.conclude, h, prior, asked)
        # How far m would follow each cell, if it took the shared paths for part of the tasks' noise.
        among = np.ix_(asked, asked)
        follows = np.linalg.solve(precision[among] + prior.traits.intercept_ridge * np.eye(len(asked)), crossed)
        doubt[among] = sum(tier.covariance_of(follows[:, self.system.spans[g]]) for g, tier in tiers.items())
        may_lean = balance.may_lean(prior) and not self.paths.is_calm
        tilt = (
            balance.tilt_of(self.system.total(system.measure_balance, prior, self._values(h)), prior)
            if may_lean
            else 0.0
        )
        for tier in tiers.values() if self.paths.is_calm else ():
            tier.leave_out(QUICK)
        shared = [tiers[g].variances if g in tiers else 0 * of_task for g in range(len(self.system.cells))]
        lines = Lines(self.paths.clock, np.array([of_task, *shared]), doubt)
        lines.tilt = tilt
        for g, tier in tiers.items():  # from these pulls, a filter ends at the smoother's own state
            firm = news[self.system.spans[g]]
            lines.retrace(
                g, tier.cells.slots, np.array([tier.cells.steps, tier.values, firm, firm * tier.values + tier.duals])
            )
        return lines

    def finish(self, priors: list[Prior]) -> None:
        self.priors, self.paths.lines = priors, [self._lines(h, prior) for h, prior in enumerate(priors)]
        for sloped in self.sloped:
            sloped.keep()

    def extend(self, everyone: Shards) -> None:
        list(everyone.map(own.fit_under, self.paths, self.priors, self.paths.slope_scores()))

    def note_fits(self, everyone: Shards) -> None:
        self.paths.collect(everyone, self.store)


def _noise(prior: Prior) -> float:
    """The typical one, standardised."""
    return prior.typical_noise * prior.scaling.noise_unit / prior.scaling.unit**2
