"""A model's predictions under `monotone`.

A row is first scored as ever, but *anchored*: with its task's means in place of the constrained columns. All that would
bend with those columns unbidden is settled there: variances, and what they lift, flatten or weigh. Only the trees,
which were grown monotone, see the row as it is. `add_to` then goes from the anchors to the row, along the task's
coefficients as they are once projected on the constraint.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._input.checks import NO_NUMBERS
from ..._jit.kernel import unchecked
from ..._linalg.solvers import task_work_size
from ..._runtime.memory import own_scratch
from ..._store.tasks import TaskStore
from ..families import Family, LogLink, Posteriors
from ..layout import NOTHING, Fences, Prior
from ..plan import DataPlan
from ..tasks.doubts import doubt_of_mean
from ..tasks.effects import TaskEffects
from ..tasks.kernels.read import RowGroups
from ..tasks.prior import as_certain
from ..tasks.units import mixed, unmixed
from ..terms.levels.home_kernels import follow_homes
from ..terms.levels.table_kernels import SCALE
from ..terms.levels.tables import home_effects, risen_at_home
from ..terms.term import Part, Term
from .kernels import Bound, Homes, Population, add_bound, bind_tasks, round_off, set_anchors
from .projection import project, projection_work
from .segments import segments_of

_NO_HOMES = Homes(NOTHING, NOTHING, NO_NUMBERS)


def _lean(family: Family, mean: float) -> float:
    """The power of a row's mean that its curvature grows with, about this mean of y: 1 for Poisson, 0 for gamma."""
    if not (isinstance(family, LogLink) and mean > 0):
        return 0.0
    low, high = family.firmness(Posteriors(np.log(mean) + np.array([-0.5, 0.5]), NO_NUMBERS))
    return float(np.clip(np.log(high / low), 0.0, 1.0))


class Constraint:
    """It holds nothing that is not derived from the model, which has one linear model."""

    def __init__(
        self, plan: DataPlan, store: TaskStore, effects: TaskEffects, fences: Fences, terms: dict[str, Term]
    ) -> None:
        self.store, self.effects, self.fences, self.prior = store, effects, fences, as_certain(effects.prior)
        self.segments = segments = segments_of(plan, self.prior.scaling)
        self.paths: Any = terms.get("paths")
        levels: Any = None if self.paths and not plan.schema.slopes else terms.get("levels")
        self.levels: Any = levels
        is_free = np.repeat(self.prior.psi[segments.features] > 0, np.diff(segments.starts))
        self._free_rises = segments.rises * is_free[:, None]
        self._work_size = task_work_size(plan.d, effects.k + 1) + projection_work(len(is_free), plan.d)
        self._work_size += 2 * plan.d**2
        self._lean = (
            _lean(plan.family.given(self.prior.parameters), self.prior.scaling.centre[-1]) if self.paths else 0.0
        )
        self._latest: tuple[Any, Population, Prior] | None = None
        # A level's effects times this are its slopes in the columns, as standardised score per user's unit.
        self.of_levels = NOTHING
        if levels and (marks := levels.slopes.features[:, None] == segments.features).any():
            scales = levels.slopes.frame[SCALE, :, None] / self.prior.scaling.unit
            self.of_levels = np.vstack([np.zeros(len(segments.features)), marks * scales])

    def _projected(self, theta: np.ndarray) -> np.ndarray:
        """In the metric of the doubt of m."""
        rises, scaling, theta = self.segments.rises, self.prior.scaling, theta.copy()
        if (rises @ theta < 0).any():
            doubt = unmixed(unmixed(doubt_of_mean(self.effects, self.store.count), scaling).T, scaling)
            project(rises, zeros := np.zeros(len(rises)), doubt.copy(), theta, own_scratch(self._work_size))
            round_off(self.segments, rises, zeros, theta)
        return theta

    def _population(self) -> tuple[Population, Prior]:
        """Tasks are read under an m that obeys the constraint. That alone binds a shared column."""
        prior, stamp = self.prior, (self.store.changes, self.prior.basis.tobytes())
        if self._latest is None or self._latest[0] != stamp:
            (free,), lift, moved = unmixed(prior.basis[:1], prior.scaling), prior.skew.lift, prior
            if not np.array_equal(mean := self._projected(free), free):
                moved = prior._replace(basis=prior.basis.copy())
                moved.basis[:1] = mixed(mean[None], prior.scaling)
            unseen = self._projected(mean + lift) if len(lift) else mean.copy()
            unseen[-1] = free[-1] + (lift[-1] if len(lift) else 0.0)  # the score of the mean row
            self._latest = stamp, Population(moved is not prior, unseen, self._free_rises, self._lean), moved
        return self._latest[1:]

    @property
    def unseen(self) -> np.ndarray:
        """The standardised θ of a task never seen."""
        return self._population()[0].unseen

    def _homes(self, slots: np.ndarray) -> Homes:
        levels, prior, known = self.levels, self.prior, np.flatnonzero(slots >= 0)
        if levels is None:
            return _NO_HOMES
        homes = np.zeros((len(slots), self.store.tables["homes"].array.shape[1]))
        homes[known] = self.store.tables["homes"].array[slots[known]]
        given, follows = (levels.table, homes, levels.count, 0, levels.width), NOTHING
        if (risen := risen_at_home(*given)).any():
            follows, at = np.zeros((len(slots), len(prior.psi))), np.flatnonzero(risen.any(axis=1))
            summaries, own = self.store.tables["summaries0"].array[slots[at]], follows[at]
            rises, work = levels.slopes.rises(prior), own_scratch(self._work_size)
            unchecked(follow_homes)(summaries, prior, rises, risen[at] / prior.scaling.unit, own, work)
            follows[at] = own
        if not len(self.of_levels):
            return _NO_HOMES._replace(follows=follows)
        variances = levels.covariances[0].sum(axis=0).diagonal() @ (self.of_levels != 0) / prior.scaling.unit**2
        return Homes(follows, home_effects(*given) @ self.of_levels, variances)

    def bind(self, slots: np.ndarray) -> Bound:
        """These tasks under the constraint. A slot of -1 is a task never seen."""
        (population, moved), d, tables = self._population(), len(self.prior.psi), self.store.tables
        out = Bound(*[np.empty((len(slots), width)) for width in (d, d, len(self._free_rises), 2)])
        given = (tables["summaries0"].array, tables["records"].array), (self.prior, moved), self.segments, population
        unchecked(bind_tasks)(slots, *given, self._homes(slots), out, own_scratch(self._work_size))
        return out

    def anchored(self, X: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, bool]:
        """A copy of the schema's features, and whether those replaced lay within the fences.

        `slots` has each row's task, or one for all.
        """
        records, centre, X = self.store.tables["records"].array, self.prior.scaling.centre, X.copy()
        return X, unchecked(set_anchors)(slots, self.segments.features, records, centre, self.fences, X)

    def level_slopes(self, columns: np.ndarray) -> np.ndarray:
        """Of rows with these slots in the groupings, by column. Empty if no level has any."""
        if not len(self.of_levels):
            return NOTHING
        return home_effects(self.levels.table, columns + 1, self.levels.count, 0, self.levels.width) @ self.of_levels

    def add_to(
        self,
        means: np.ndarray,
        rows: tuple[np.ndarray, np.ndarray],
        tasks: tuple[np.ndarray, RowGroups, Bound],
        parts: Sequence[Part],
        smoothed: np.ndarray = NOTHING,
    ) -> None:
        """To the standardised scores of anchored rows.

        `rows` are the schema's features as given, and all features anchored. `tasks` has the slots, one a row or one
        for all; the rows by task; and those tasks, bound.
        """
        (X, anchored), (slots, groups, bound), news, is_behind = rows, tasks, NOTHING, NO_NUMBERS
        if self.paths and bound.moves.any():
            news = self.paths.news(anchored, slots, self.prior, 0, self.store)
            is_behind = np.where(smoothed[:, 1] >= 0, 1.0, 0.0) if len(smoothed) else NO_NUMBERS
        sloped = self.level_slopes(parts[0].columns) if len(self.of_levels) else NOTHING
        given = (X, anchored, sloped, news, is_behind), groups, self.prior.scaling[:2], self.segments
        unchecked(add_bound)(*given, bound, means)
