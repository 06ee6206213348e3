"""The shared paths in a calibration. A tier is the path of all, or the paths of one grouping's levels.

A cell is a path at a step that has rows. With K the paths' covariance, a tier keeps its values a = Kβ beside β, so K is
never inverted. What the tasks tell of a path is about what one series of their means would: its noise is the rows'
together, and its own path is a task's, shrunk by their number. That stand-in preconditions the exact solution, and
gives the traces that the variances need.
"""

import numpy as np

from ...._input.clock import Clock
from .parts import CONSTANT, Parts, renewed, states_of
from .series import Times


class Cells:
    """A tier's, path after path."""

    def __init__(self, clock: Clock, keys: np.ndarray, shares: np.ndarray, rows: np.ndarray, waves: int) -> None:
        """A key is a level's slot, plus i times a step. `shares` sums how much of its task each row's level has."""
        self.slots, self.steps = keys.real.astype(np.int64), keys.imag.copy()
        self.starts = np.append(np.flatnonzero(np.diff(self.slots, prepend=-1)), len(keys)).astype(np.int64)
        self.times, self.counts = Times(clock, self.steps, self.starts, waves), np.diff(self.starts)
        self.at_home = self.summed(shares) / self.summed(rows)

    def summed(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts[:-1]) if len(values) else values


class TierFit:
    """For one linear model."""

    def __init__(self, cells: Cells, parts: Parts, sizes: np.ndarray, is_free: bool) -> None:
        """If its constant `is_free`, that stands in for the intercept, and keeps the size that it has."""
        self.cells, self.times, self.parts, self.sizes, self.is_free = cells, cells.times, parts, sizes, is_free
        self.values, self.duals = np.zeros((2, len(cells.steps)))
        self.moving = np.inf

    @property
    def variances(self) -> np.ndarray:
        return self.parts.variances(self.sizes)

    def stand_in(self, of_task: np.ndarray, precisions: np.ndarray, tasks: np.ndarray) -> None:
        """From the variances of a task's part at unit noise, and the cells' sums of rows and of tasks over noises."""
        self.precisions, self.shrunk = precisions, self.cells.at_home * self.cells.counts / self.cells.summed(tasks)
        self.tasks = tasks
        self.below, self.states_below = self.shrunk[:, None, None] * of_task, states_of(of_task)
        self.bank_below = self.parts.bank(self.below, self.states_below)
        self._factor()

    def _factor(self) -> None:
        own = self.variances
        self.bank, self.states = self.parts.bank(own), states_of(own, self.below[0])
        self.both = self.times.filter_plain(self.parts.bank(self.below + own, self.states), self.precisions)

    def _blurred(self, pulls: np.ndarray) -> np.ndarray:
        """The stand-in's covariance times these."""
        return self.times.spread(self.bank_below, pulls) + pulls / self.precisions

    def _fitted_to(self, series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        duals = self.both.solve(series)[1]
        return self.times.spread(self.bank, duals), duals

    def precondition(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A change of the values, and of β."""
        return self._fitted_to(self._blurred(residuals))

    def renew(self, between: np.ndarray | None, own_parts: Parts) -> np.ndarray:
        """One step of the variances. `between` are those of other tiers that come between this one and the tasks.

        Returns what the paths take from the traces of a task's parts, and last from that of its noise.
        """
        series, times, count = self.values + self._blurred(self.duals), self.times, len(self.shrunk)
        with_paths = self.both.smooth(self.both.solve(series)[0], rows=count)
        alone = times.filter_plain(self.bank_below, self.precisions).smooth(series, rows=count)
        traces = [
            (own_parts.weigh(self.shrunk @ evidence, states)[1], self.precisions @ variances)
            for (_, variances, evidence), states in ((alone, self.states_below), (with_paths, self.states))
        ]
        evidence, states = with_paths[2].sum(axis=0), self.states
        if between is not None:
            states = states_of(self.variances, self.below[0], between)
            wider = times.filter_plain(self.parts.bank(self.below + self.variances + between, states), self.precisions)
            evidence = wider.smooth(
                wider.solve(series + times.spread(self.parts.bank(between, states), self.duals))[0]
            )[2]
        constant = self.sizes[CONSTANT]
        self.sizes, self.moving = renewed(self.sizes, self.parts.weigh(evidence, states))
        self.sizes[CONSTANT] = constant if self.is_free else self.sizes[CONSTANT]
        self._factor()
        self.values, self.duals = self._fitted_to(series)
        return np.append(traces[0][0] - traces[1][0], traces[1][1] - traces[0][1])

    def leave_out(self, parts: slice) -> None:
        """Keep of the values only what the other parts have made."""
        self.sizes[parts] = 0.0
        self.values = self.times.spread(self.parts.bank(self.variances), self.duals)

    def covariance_of(self, weights: np.ndarray) -> np.ndarray:
        """Of sums over the cells, with a row of weights each. A free constant is no part of it."""
        sizes = self.sizes.copy()
        sizes[CONSTANT] *= not self.is_free
        bank = self.parts.bank(self.parts.variances(sizes))
        return weights @ np.array([self.times.spread(bank, row.copy()) for row in weights]).T
