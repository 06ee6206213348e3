"""What is known of the groupings' levels, and the offsets that it gives to rows. Their kernels have the layout.

The slots of a row's levels are `count` columns of the stored rows, from `at` on.

A task whose rows all lie in one level has that level for its home. Its summary is not made again when other tasks
move the level, so prediction lets it follow. The tasks' table "homes" has, for each grouping, the home's slot plus
one, or -1; and for each linear model, what each of the homes' effects summed to when the summary was made.
"""

from typing import Any

import numpy as np

from ...._input.checks import NO_NUMBERS
from ...._jit.kernel import unchecked
from ...._runtime.memory import own_scratch
from ...._store.table import Table
from ...._store.tasks import TaskStore
from ...layout import NOTHING, Scaling
from ...tasks.shards import Offsets, Shard, Shards
from .blocks import applied, clipped, diagonals, inverses
from .home_kernels import find_tilts
from .slopes import Slopes
from .table_kernels import EFFECTS, ROWS, WEIGHT, add_home_effects, add_offsets, renew_homes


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


def home_effects(table: np.ndarray, homes: np.ndarray, count: int, h: int, width: int) -> np.ndarray:
    unchecked(add_home_effects)(table, homes, count, h, effects := np.zeros((len(homes), width)))
    return effects


def risen_at_home(table: np.ndarray, homes: np.ndarray, count: int, h: int, width: int) -> np.ndarray:
    """By task, since its summary was made."""
    return home_effects(table, homes, count, h, width) - homes[:, count + h * width : count + (h + 1) * width]


def _attach(
    shard: Shard, at: int, h: int, table: np.ndarray, prior: tuple[np.ndarray, ...], homes: np.ndarray, scaling: Scaling
) -> None:
    table = table if table.flags.carray else table.copy()  # one that came over the wire may not be aligned
    (rows, starts), precisions, frame = shard.data[1:3], prior[0].copy(), prior[1].copy()
    scores, spent, shifts, tilts = np.zeros(len(rows)), np.zeros(len(shard.slots)), NO_NUMBERS, NOTHING
    unchecked(add_offsets)(rows, starts, at, table, h, precisions, frame, scores, spent, own_scratch(precisions.size))
    if shard.stand_ins:
        risen = risen_at_home(table, homes[shard.slots], len(precisions), h, frame.shape[1] + 1)
        shifts = risen[:, 0]
        if frame.size:
            unchecked(find_tilts)(
                shard.stand_ins[h], frame, risen, tilts := np.zeros((len(risen), len(scaling.centre)))
            )
    shard.set_offsets("levels", h, Offsets(scores, spent, shifts, tilts), scaling)


class LevelTables:
    def __init__(
        self, stores: list[TaskStore], wide: int, slopes: Slopes, table: np.ndarray, covariances: np.ndarray
    ) -> None:
        self.stores, self.count = stores, len(stores)  # they hold each grouping's ids
        self.wide = wide  # so many at the end are categories, in which a gap is a level
        self.storage, self.slopes, self.width = Table(table), slopes, 1 + len(slopes.columns)
        self.set_covariances(covariances)
        self.doubt = np.zeros((0, 0))  # without kept rows: what levels add to the covariance of m, flat, if known

    def set_covariances(self, covariances: np.ndarray) -> None:
        """Of a level's effects, by linear model and grouping."""
        self.covariances, self.precisions = covariances, np.ascontiguousarray(inverses(covariances))
        self.flat_precisions = list(self.precisions.reshape(len(covariances), self.count, -1))

    @property
    def variances(self) -> np.ndarray:
        """Of a level's effect on an average row, by linear model and grouping."""
        return self.covariances[..., 0, 0]

    @property
    def table(self) -> np.ndarray:
        return self.storage.array

    @property
    def tables(self) -> list[np.ndarray]:
        """A view for each grouping, by slot."""
        return [self.table[g :: self.count][: len(store)] for g, store in enumerate(self.stores)]

    def split(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Views of some of the table's rows: the effects and the rooms, by row and then linear model."""
        blocks = rows[:, EFFECTS:].reshape(len(rows), len(self.covariances), self.width + 1, self.width)
        return blocks[:, :, 0], blocks[:, :, 1:]

    def all_keys(self) -> np.ndarray:
        sizes = np.array(list(map(len, self.stores)))
        return np.flatnonzero(np.arange(sizes.max())[:, None] < sizes)

    def attach(self, shards: Shards, at: int, store: TaskStore, scaling: Scaling, only: int | None = None) -> None:
        for h in range(len(self.covariances)) if only is None else [only]:
            prior = self.flat_precisions[h], self.slopes.frame
            list(shards.map(_attach, at, h, self.table, prior, store.table("homes"), scaling))

    def note_homes(self, shards: Shards, at: int, store: TaskStore, has_all_rows: bool) -> None:
        """These tasks' summaries have just been made under the levels as they are."""
        table, count, width = store.table("homes"), self.count, self.width
        for slots, homes in zip(shards.slots, list(shards.map(find_homes, at, table, count, has_all_rows))):
            for h, first in enumerate(range(count, homes.shape[1], width)):
                homes[:, first : first + width] = home_effects(self.table, homes, count, h, width)
            table[slots] = homes

    def take_from(self, column: int, keys: np.ndarray, amounts: np.ndarray) -> None:
        self.table[keys, column] = np.maximum(self.table[keys, column] - amounts, 0.0)

    def take_room(self, h: int, keys: np.ndarray, amounts: np.ndarray) -> None:
        rooms = self.split(self.table)[1]
        rooms[keys, h] = clipped(rooms[keys, h] - amounts, 0.0)

    def fade(self, keys: np.ndarray, kept: np.ndarray) -> None:
        """Keep these shares of the weight of all rows in these levels."""
        rows, own = self.table[keys], self.precisions.swapaxes(0, 1)[keys % self.count]
        effects, rooms = self.split(rows)
        pulls = kept[:, None, None] * applied(rooms + own, effects)
        rows[:, WEIGHT] *= kept
        rooms *= kept[:, None, None, None]
        effects[:] = applied(inverses(rooms + own), pulls)
        self.table[keys] = rows

    def beliefs(self, g: int, h: int, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For levels of a grouping, the mean and the covariance of their effects, with m and all other levels known.

        A slot of -1 is a level never seen. A row's part is these times its `Slopes.loadings`.
        """
        rows = np.zeros((len(slots), self.table.shape[1]))
        rows[slots >= 0] = self.tables[g][slots[slots >= 0]]
        effects, rooms = self.split(rows)
        return effects[:, h], inverses(rooms[:, h] + self.precisions[h, g])

    def contributions(self, g: int, h: int, X: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What a grouping adds to the scores of rows with these features and levels, and the variance of that."""
        (distinct, codes), loadings = np.unique(slots, return_inverse=True), self.slopes.loadings(X)
        effects, doubts = self.beliefs(g, h, distinct.astype(np.int64))
        return (effects[codes] * loadings).sum(axis=1), (applied(doubts[codes], loadings) * loadings).sum(axis=1)

    def coefficients(self, g: int, h: int) -> tuple[np.ndarray, np.ndarray]:
        """Of each level of a grouping, in the user's units: its effect at x = 0 and its slopes, and their errors."""
        (effects, doubts), turn = self.beliefs(g, h, np.arange(len(self.stores[g]))), self.slopes.to_user()
        turn[:, ~self.slopes.allowed[g]] = 0.0
        return effects @ turn.T, np.sqrt(np.maximum(((turn @ doubts) * turn).sum(axis=2), 0.0))

    def spreads(self, g: int, h: int) -> np.ndarray:
        """The standard deviations of those coefficients between a grouping's levels."""
        turn = self.slopes.to_user() * self.slopes.varying[g]
        return np.sqrt(diagonals(turn @ self.covariances[h, g] @ turn.T))

    def slope_powers(self) -> Any:
        """The mean square of each slope over the rows, summed over the groupings and the linear models."""
        shares = [table[:, ROWS] / max(table[:, ROWS].sum(), 1) for table in self.tables]
        return sum(own @ (self.split(table)[0][..., 1:] ** 2).sum(axis=1) for own, table in zip(shares, self.tables))

    def posteriors_of(self, g: int, h: int, keys: list[Any]) -> tuple[np.ndarray, np.ndarray]:
        """The effects of these levels and their errors. Some may have had no row that counts."""
        (effects, errors), slots = self.coefficients(g, h), self.stores[g].index.find_keys(keys)
        return np.append(effects[:, 0], 0.0)[slots], np.append(errors[:, 0], self.variances[h, g] ** 0.5)[slots]
