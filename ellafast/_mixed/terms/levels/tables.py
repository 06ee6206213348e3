"""What is known of the groupings' levels, and the offsets that it gives to rows. Their kernels have the layout.

The slots of a row's levels are `count` columns of the stored rows, from `at` on.

A task whose rows all lie in one level has that level for its home. Its summary is not made again when other tasks
move the level, so prediction lets it follow. The tasks' table "homes" has, for each grouping, the home's slot plus
one, or -1; and for each linear model, what the homes' effects summed to when the summary was made.
"""

from typing import Any

import numpy as np

from ...._input.checks import NO_NUMBERS
from ...._jit.kernel import unchecked
from ...._store.table import Table
from ...._store.tasks import TaskStore
from ...layout import Scaling
from ...tasks.shards import Offsets, Shard, Shards
from .table_kernels import EFFECT, ROOM, WEIGHT, add_home_effects, add_offsets, renew_homes


def keys_of(rows: np.ndarray, at: int, count: int) -> np.ndarray:
    """For each row and grouping, or -1."""
    return np.maximum(rows[:, at : at + count].astype(np.int64) * count + np.arange(count), -1)


def summed(keys: np.ndarray, amounts: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys of some rows, and for each its rows or the sum of their amounts."""
    distinct, codes = np.unique(keys[keys >= 0], return_inverse=True)
    return distinct, np.bincount(codes, None if amounts is None else amounts[(keys >= 0).nonzero()[0]])


def find_homes(shard: Shard, at: int, earlier: np.ndarray, count: int, has_all_rows: bool) -> np.ndarray:
    """The shard's rows of the table, with the `earlier` sums of effects."""
    homes = earlier[shard.slots]
    unchecked(renew_homes)(shard.data.rows, shard.data.starts, at, count, has_all_rows, homes)
    return homes


def home_effects(table: np.ndarray, homes: np.ndarray, count: int, h: int) -> np.ndarray:
    unchecked(add_home_effects)(table, homes, count, h, effects := np.zeros(len(homes)))
    return effects


def _attach(
    shard: Shard, at: int, h: int, table: np.ndarray, variances: np.ndarray, homes: np.ndarray, scaling: Scaling
) -> None:
    table = table if table.flags.carray else table.copy()  # one that came over the wire may not be aligned
    scores, spent, shifts = np.zeros(len(shard.data.rows)), np.zeros(len(shard.slots)), NO_NUMBERS
    unchecked(add_offsets)(shard.data.rows, shard.data.starts, at, table, h, variances.copy(), scores, spent)
    if shard.stand_ins:
        shifts = home_effects(table, own := homes[shard.slots], len(variances), h) - own[:, len(variances) + h]
    shard.set_offsets("levels", h, Offsets(scores, spent, shifts), scaling)


class LevelTables:
    def __init__(self, stores: list[TaskStore], wide: int, table: np.ndarray, variances: np.ndarray) -> None:
        self.stores, self.count = stores, len(stores)  # they hold each grouping's ids
        self.wide = wide  # so many at the end are categories, in which a gap is a level
        self.storage, self.variances = Table(table), variances  # the latter by linear model and grouping
        self.doubt = np.zeros((0, 0))  # without kept rows: what levels add to the covariance of m, flat, if known

    @property
    def table(self) -> np.ndarray:
        return self.storage.array

    @property
    def tables(self) -> list[np.ndarray]:
        """A view for each grouping, by slot."""
        return [self.table[g :: self.count][: len(store)] for g, store in enumerate(self.stores)]

    def all_keys(self) -> np.ndarray:
        sizes = np.array(list(map(len, self.stores)))
        return np.flatnonzero(np.arange(sizes.max())[:, None] < sizes)

    def attach(self, shards: Shards, at: int, store: TaskStore, scaling: Scaling, only: int | None = None) -> None:
        for h in range(len(self.variances)) if only is None else [only]:
            list(shards.map(_attach, at, h, self.table, self.variances[h], store.table("homes"), scaling))

    def note_homes(self, shards: Shards, at: int, store: TaskStore, has_all_rows: bool) -> None:
        """These tasks' summaries have just been made under the levels as they are."""
        table, count = store.table("homes"), self.count
        for slots, homes in zip(shards.slots, list(shards.map(find_homes, at, table, count, has_all_rows))):
            for h in range(len(self.variances)):
                homes[:, count + h] = home_effects(self.table, homes, count, h)
            table[slots] = homes

    def take_from(self, column: int, keys: np.ndarray, amounts: np.ndarray) -> None:
        self.table[keys, column] = np.maximum(self.table[keys, column] - amounts, 0.0)

    def fade(self, keys: np.ndarray, kept: np.ndarray) -> None:
        """Keep these shares of the weight of all rows in these levels."""
        rows, own, kept = self.table[keys], 1 / self.variances.T[keys % self.count], kept[:, None]
        rows[:, EFFECT::2] *= kept * (rows[:, ROOM::2] + own) / (kept * rows[:, ROOM::2] + own)
        rows[:, WEIGHT::2] *= kept  # and the rooms
        self.table[keys] = rows

    def posteriors(self, g: int, h: int) -> tuple[np.ndarray, np.ndarray]:
        """The effect of each level of a grouping, and its standard error."""
        table = self.tables[g]
        return table[:, EFFECT + 2 * h].copy(), (table[:, ROOM + 2 * h] + 1 / self.variances[h, g]) ** -0.5

    def posteriors_of(self, g: int, h: int, keys: list[Any]) -> tuple[np.ndarray, np.ndarray]:
        """The same for these levels, of which some may have had no row that counts."""
        (effects, errors), slots = self.posteriors(g, h), self.stores[g].index.find_keys(keys)
        return np.append(effects, 0.0)[slots], np.append(errors, self.variances[h, g] ** 0.5)[slots]
