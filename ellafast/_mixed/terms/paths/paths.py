"""The term of a model with a clock.

The tasks' tables "filters0" and "whitened0", and so on for each linear model, are all that a stream needs of their
earlier rows. A stored row has a site for each linear model, from which its task can be filtered again.
"""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ...._input.clock import Clock
from ...._input.ids import Groups
from ...._input.schema import Schema, Source
from ...._runtime.memory import own_scratch, zeros
from ...._store.layout import SavedArrays
from ...._store.records import WEIGHT
from ...._store.rows import COUNT, START
from ...._store.tasks import TaskStore
from ...layout import Prior, Scaling
from ...tasks.kernels.read import RowScores
from ...tasks.shards import Shard, Shards
from ..levels.sloped_rosters import SlopedRosters, SlopeScores
from ..term import Part, Refit, Scored, Term
from . import own
from .columns import recolumned
from .fit import PathFit
from .kernels.absorb import Columns
from .kernels.doubts import find_news
from .kernels.read import Timelines
from .kernels.shared import Tier
from .kernels.sites import FIRMNESS, SITE
from .kernels.state import DISPERSION, STARTED, STEP
from .lines import Lines
from .series import filter_width, whitened_width


class _Sites(NamedTuple):
    """The step sets them. The paths are no sum beside a task's own score, so they are scored along with that."""

    columns: np.ndarray
    unseen: bool = False

    def add_to(self, out: RowScores, scored: Scored, h: int) -> None:
        pass


def _attach(shard: Shard, tables: list[np.ndarray]) -> None:
    shard.whitened = shard.whitened or {h: table[shard.slots] for h, table in enumerate(tables)}


class Paths(Term):
    sloped: SlopedRosters | None = None  # the model's groupings, if they have slopes

    def __init__(self, clock: Clock, at: Columns, heads: int) -> None:
        self.clock, self.at, self.heads = clock, at, heads
        offsets = [at.offset + h * (at.offset >= 0) for h in range(heads)]
        self.columns = [at._replace(site=at.site + SITE * h, offset=offset) for h, offset in enumerate(offsets)]
        self.is_calm = False  # whether the shared paths are left without their quick parts
        self.has_new_store = False  # whether the next calibration's rows are nobody else's
        # A calibration sets these.
        self.lines: list[Lines] = []
        self.centre = np.zeros(0)  # what the filters take off each feature, and last off the target
        self.dispersion = 1.0  # of a typical task's sparse counts

    @property
    def work_size(self) -> int:
        return 3 * (self.lines[0].variances.shape[-1] + len(self.centre) + 24) ** 2 + 4 * self.at.groupings

    def join(self, terms: dict[str, Any]) -> None:
        self.sloped = levels if isinstance(levels := terms.get("levels"), SlopedRosters) else None

    def __getstate__(self) -> dict[str, Any]:
        """A copy joins other terms, and a worker needs none."""
        return vars(self) | {"sloped": None}

    def slope_scores(self, store: TaskStore | None = None) -> SlopeScores | None:
        return self.sloped.scores(store) if self.sloped else None

    def copy(self, schema: Schema) -> Self:
        twin = copy.copy(self)
        twin.lines = [lines.copy() for lines in self.lines]
        return twin

    def read(
        self, X: np.ndarray, groupings: Sequence[Groups], tasks: np.ndarray, store: TaskStore, threads: int = 1
    ) -> Part:
        return _Sites(np.zeros((len(X), SITE * self.heads)))

    def timelines(self, h: int, store: TaskStore) -> Timelines:
        lines, tables = self.lines[h], store.tables
        tasks = Tier(lines.own, tables[f"filters{h}"].array)
        return Timelines(tasks, tables[f"whitened{h}"].array, lines.shared, self.dispersion, lines.tilt)

    def news(self, X: np.ndarray, tasks: np.ndarray, prior: Prior, h: int, store: TaskStore) -> np.ndarray:
        """As `find_news` sets it. `tasks` has one slot a row, or one for all."""
        out, slots = np.empty((len(X), len(prior.psi))), np.broadcast_to(tasks, len(X)).copy()
        find_news(X, slots, prior, self.timelines(h, store), out, own_scratch(self.work_size))
        return out

    def latest_steps(self, store: TaskStore) -> np.ndarray:
        """Of each task. One whose rows all strayed has none."""
        filters = store.table("filters0")
        return np.where(filters[:, STARTED] > 0, filters[:, STEP], -np.inf)

    def latest_levels(self, store: TaskStore, h: int = 0) -> np.ndarray:
        """A view of the slots of the levels of each task's latest row."""
        first = self._filter_width(h, len(self.centre), 0)
        return store.table(f"filters{h}")[:, first : first + self.at.groupings]

    def _filter_width(self, h: int, d: int, more: int) -> int:
        return filter_width(len(self.lines[h].own.rates), d + 2, more)

    def renumber(self, g: int, moved: np.ndarray, store: TaskStore) -> None:
        """Each level of the grouping has moved down to this slot, or to -1. So has the gap, which stands last."""
        for h, lines in enumerate(self.lines):
            lines.renumber(g, moved[:-1])
            latest = self.latest_levels(store, h)[:, g]
            latest[:] = moved[latest.astype(np.int64)]

    def counted(self, rows: np.ndarray) -> np.ndarray:
        """Marks the stored rows that did not stray."""
        return rows[:, self.at.site + FIRMNESS] > 0

    def replay(self, shard: Shard, store: TaskStore, priors: list[Prior]) -> None:
        """Filter open tasks again from all their rows."""
        own.fit_under(shard, self, priors, self.slope_scores(store), self.counted(shard.data.rows))
        (filters, whitened, sites), counts = own.results(shard, True), np.diff(shard.data.starts)
        for h in range(self.heads):
            store.table(f"filters{h}")[shard.slots], store.table(f"whitened{h}")[shard.slots] = filters[h], whitened[h]
        # A long task's earlier rows stay where they are, so they too need a way back.
        places = np.repeat(store.extents[shard.slots, START] - shard.data.starts[:-1], counts) + np.arange(len(sites))
        store.guard(store.arena, places)
        store.arena.array[places, self.at.site : self.at.site + sites.shape[1]] = sites

    def attach(self, shards: Shards, at: int, store: TaskStore, scaling: Scaling) -> None:
        if "whitened0" in store.tables:
            list(shards.map(_attach, [store.table(f"whitened{h}") for h in range(self.heads)]))

    def refit(self, shards: Shards, at: int, store: TaskStore, priors: list[Prior], has_all_rows: bool) -> Refit | None:
        """Without the rows, the paths stay as they are, and only follow the new scaling."""
        scaling, d, earlier = priors[0].scaling, len(priors[0].psi), self.centre
        self.centre = np.append(scaling.centre[:-1], scaling.origin)
        if has_all_rows:
            return PathFit(self, shards, store, priors)
        change = np.eye(d + 2)
        change[d - 1, [*range(d - 1), d]] = earlier - self.centre
        change[d - 1, d - 2 - self.clock.features] = 0.0  # the stamp's column is blank
        self._recolumn(store, store, change)
        return None

    def collect(self, everyone: Shards, store: TaskStore) -> None:
        """From a calibration's shards, give the store new tables, and rows with new sites."""
        d, count, has_rows, tables = len(self.centre), len(store), store.used > 0, {}
        for h in range(self.heads):
            tables[f"filters{h}"] = zeros((count, self._filter_width(h, d, self.at.groupings)))
            tables[f"whitened{h}"] = zeros((count, whitened_width(d)))
        if has_rows:
            rows, extents = store.arena.array, store.table("extents")
            is_packed = np.array_equal(
                np.append(extents[:, START], store.used), np.cumsum(np.append(0, extents[:, COUNT]))
            )
            if not (self.has_new_store and is_packed):  # a model may still be reading them
                rows, extents = store.packed_rows()
                store.take_rows(rows, extents[:, COUNT])
        self.has_new_store = False
        for slots, (filters, whitened, sites) in zip(everyone.slots, everyone.map(own.results, has_rows)):
            for h in range(self.heads):
                tables[f"filters{h}"][slots], tables[f"whitened{h}"][slots] = filters[h], whitened[h]
            if has_rows:
                first = extents[slots[0], START]
                rows[first : first + len(sites), self.at.site : self.at.site + sites.shape[1]] = sites
        store.replace(**tables)

    def _recolumn(self, source: TaskStore, target: TaskStore, change: np.ndarray) -> None:
        for h, lines in enumerate(self.lines):
            names = f"filters{h}", f"whitened{h}"
            tables = recolumned(
                source.table(names[0]), source.table(names[1]), len(lines.own.rates), self.at.groupings, change
            )
            target.replace(**dict(zip(names, tables)))

    def widen(
        self, onto: "Paths", stores: tuple[TaskStore, TaskStore], old: list[Source], new: dict[Source, float]
    ) -> None:
        """Hand all over to a term and a store with more features. A `new` one has had its value in all rows so far."""
        places, known = [*map(list(new).index, old), *range(len(new), len(new) + 3)], dict(zip(old, self.centre))
        self._recolumn(*stores, np.eye(len(new) + 3)[places])
        onto.lines, onto.dispersion = [lines.copy() for lines in self.lines], self.dispersion
        onto.centre = np.array([*(new | known).values(), self.centre[-1]])
        for lines in onto.lines:
            lines.doubt, doubt = np.zeros((len(new) + 1,) * 2), lines.doubt
            lines.doubt[np.ix_(places[:-2], places[:-2])] = doubt

    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {f"paths{h}/{name}": own for h, lines in enumerate(self.lines) for name, own in lines.export().items()}
        return {}, arrays | {"paths/centre": self.centre, "paths/dispersion": np.array([self.dispersion])}

    def restore(self, details: dict[str, Any], saved: SavedArrays, store: TaskStore, at: int, d: int) -> None:
        count, groupings, tables = len(store), self.at.groupings, {}
        self.lines = [Lines.restored(self.clock, groupings, d, saved, f"paths{h}/") for h in range(self.heads)]
        self.centre, self.dispersion = saved.take("paths/centre", (d,)), saved.take("paths/dispersion", (1,)).item()
        for h in range(self.heads):
            for name, width in (("filters", self._filter_width(h, d, groupings)), ("whitened", whitened_width(d))):
                tables[f"{name}{h}"] = saved.take(f"tasks/{name}{h}", (count, width))
        store.replace(**tables)
        valid = (
            all(np.isfinite(array).all() for array in (*tables.values(), self.centre)) and 0 < self.dispersion < 1e300
        )
        for h in range(self.heads):
            levels = self.latest_levels(store, h)
            valid &= bool(((levels >= -1) & (levels < 2**40)).all() and (tables[f"whitened{h}"][:, WEIGHT] >= 0).all())
            valid &= bool((tables[f"filters{h}"][:, DISPERSION] >= 0).all())
        if not valid:
            raise ValueError("its tasks' paths are invalid")
