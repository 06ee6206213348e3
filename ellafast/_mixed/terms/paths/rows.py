"""Some tasks' stored rows in order of time, with their sites."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from ...._input.clock import Clock
from ...._jit.kernel import unchecked
from ...._runtime.memory import own_scratch
from ...._store.records import ROWS, WEIGHT
from ...layout import NOTHING, Prior
from ...tasks.kernels.whitened import FIRMNESSES
from ...tasks.shards import log_totals
from ...tasks.units import to_features
from .kernels.absorb import Columns
from .kernels.sites import FIRMNESS, SITE, TARGET, renew_sites
from .kernels.state import DISPERSION, STARTED, STEP, VALUE, Bank
from .series import Filtered, Times, filter_width, whitened_width


class Head(NamedTuple):
    """One linear model's part in the rows. Only the first three are there from the start."""

    sites: np.ndarray  # (SITE, rows)
    scores: np.ndarray  # as the smoother has them, in the user's units and without any trees
    dispersions: np.ndarray  # one a task
    filtered: Filtered | None = None
    filters: np.ndarray = NOTHING
    beliefs: np.ndarray = NOTHING
    left_out: np.ndarray = NOTHING  # each score's mean and variance without its row, for a family with parameters


class TimedRows:
    """Without those that are not `counted`. `order` has each one's place among the rows that were given."""

    def __init__(
        self, rows: np.ndarray, starts: np.ndarray, counted: np.ndarray, clock: Clock, at: Columns, prior: Prior
    ) -> None:
        d, owners = len(prior.psi), np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        steps, self.at, self.tasks = clock.steps(rows, stamp := d - 2 - clock.features), at, len(starts) - 1
        self.order = np.flatnonzero(counted)
        if not (is_sorted := not ((np.diff(steps) < 0) & (np.diff(owners) == 0)).any()):
            self.order = self.order[np.lexsort((steps[self.order], owners[self.order]))]
        if not is_sorted or len(self.order) < len(rows):
            rows, steps, owners = rows.take(self.order, axis=0), steps[self.order], owners[self.order]
        self.steps, self.owners, self.starts = steps, owners, np.searchsorted(owners, np.arange(len(starts)))
        self.times = Times(clock, steps, self.starts, clock.features)
        self.features = rows[:, :d] - prior.scaling.centre
        self.features[:, stamp], self.features[:, -1] = 0.0, 1.0
        self.levels = rows[:, at.levels : at.levels + at.groupings].copy()
        self.y, self.weights = rows[:, -2].copy(), rows[:, -1].copy()
        self.exposures = rows[:, at.exposure].copy() if at.exposure >= 0 else np.ones(len(rows))
        self.offsets = rows[:, at.offset if at.offset >= 0 else -2 : -2].T.copy()  # by linear model, if there are any

    def summed(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.owners, values, self.tasks)

    def sites_for(
        self, h: int, prior: Prior, heads: list[Head], noises: np.ndarray, variances: np.ndarray
    ) -> np.ndarray:
        """From the scores of linear model h, which have these variances, and of any other classes."""
        own = self.offsets if len(self.offsets) else np.zeros((len(heads), len(self.y)))
        if prior.traits.is_quadratic:
            return np.array([self.y - own[h], np.ones(len(self.y))])
        offsets, head = own[h], heads[h]
        if len(heads) > 1:
            offsets = offsets - log_totals(np.delete(own + [each.scores for each in heads], h, axis=0))
        outcomes = np.array([self.y, self.exposures, self.weights, offsets, noises, head.dispersions[self.owners]])
        unchecked(renew_sites)(prior, outcomes, head.scores, variances, sites := head.sites.copy(), own_scratch(64))
        return sites

    def first_heads(self, priors: list[Prior], dispersion: float) -> list[Head]:
        """With sites from each row alone."""
        count, (origin, _, noise) = len(self.y), priors[0].scaling[3:]
        blank = Head(np.zeros((SITE, count)), np.full(count, origin), np.full(self.tasks, dispersion))
        given = [blank] * len(priors), np.full(count, noise), np.ones(count)
        return [blank._replace(sites=self.sites_for(h, prior, *given)) for h, prior in enumerate(priors)]

    def stored_head(self, rows: np.ndarray, h: int, dispersions: np.ndarray) -> Head:
        first = self.at.site + SITE * h
        return Head(rows[self.order, first : first + SITE].T.copy(), self.y, dispersions)

    def filter(
        self, head: Head, bank: Bank, prior: Prior, common: np.ndarray, traces: bool, sloped: Any
    ) -> tuple[Head, np.ndarray]:
        """Less the `common` part: the shared paths and the `sloped` levels. Returns the whitened moments too."""
        d, n, precisions = len(prior.psi), len(bank.rates), self.weights * head.sites[FIRMNESS]
        filters = np.zeros((self.tasks, filter_width(n, d + 2, self.at.groupings)))
        whitened, sizes = np.zeros((self.tasks, whitened_width(d))), np.diff(self.starts)
        rows = self.features, head.sites[TARGET] - prior.scaling.origin - common, precisions
        filtered = self.times.filter(bank, rows, (filters, whitened), traces)
        whitened[:, FIRMNESSES], whitened[:, WEIGHT] = (
            self.summed(precisions),
            self.summed(self.weights * (precisions > 0)),
        )
        whitened[:, ROWS], started, last = sizes, sizes > 0, self.starts[1:][sizes > 0] - 1
        filters[:, STARTED], filters[started, STEP] = started, self.steps[last]
        filters[started, VALUE] = common[last] - np.broadcast_to(sloped, len(common))[last]
        filters[:, DISPERSION], after = head.dispersions, filter_width(n, d + 2, 0)
        filters[started, after : after + self.at.groupings] = self.levels[last]
        return head._replace(filtered=filtered, filters=filters), whitened

    def solve(self, head: Head, prior: Prior, common: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`solve_series` on what the shared paths and m leave of the targets, for a head with its beliefs."""
        assert head.filtered is not None
        targets = head.sites[TARGET] - prior.scaling.origin - common
        return head.filtered.solve(targets, head.beliefs, -to_features(prior) @ prior.basis[0])

    def smooth(self, head: Head, prior: Prior, common: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`smooth_series`, likewise."""
        assert head.filtered is not None
        return head.filtered.smooth(self.solve(head, prior, common)[0], head.beliefs)

    def scatter(self, head: Head, common: np.ndarray, grain: float) -> tuple[np.ndarray, np.ndarray]:
        """Of counts, whatever a task's own path: given the sum of two rows in turn, Poisson's split is binomial.

        For each task, the squares about that split and their binomial variance, both on the scale of events.
        """
        thetas = head.beliefs[self.owners, 1 : 1 + self.features.shape[1]]
        scores = common + np.einsum("ij,ij->i", self.features, thetas) + np.log(self.exposures) + self.offsets.sum(0)
        later, y = 1 + np.flatnonzero(np.diff(self.owners) == 0), self.y / grain
        shares, both = expit(scores[later] - scores[later - 1]), y[later] + y[later - 1]
        weights, owners = 4 * np.minimum(self.weights[later], self.weights[later - 1]), self.owners[later]
        squares, variances = weights * (y[later] - shares * both) ** 2, weights * shares * (1 - shares) * both
        return np.bincount(owners, squares, self.tasks), np.bincount(owners, variances, self.tasks)
