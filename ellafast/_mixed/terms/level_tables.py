"""What is known of each grouping's levels, and the offsets that it gives to rows. Their kernels have the layout."""

from typing import Any

import numpy as np

from ..._input.checks import NO_NUMBERS
from ..._jit.kernel import unchecked
from ..._store.tasks import TaskStore
from ..kernels.layout import Scaling
from ..kernels.level_tables import EFFECT, ROOM, add_home_effects, add_offsets
from ..shards import Offsets, Shard, Shards


def look_up(values: np.ndarray, slots: np.ndarray, default: float = 0.0) -> np.ndarray:
    return np.where(slots < 0, default, values[np.maximum(slots, 0)]) if len(values) else np.full(len(slots), default)


def _aligned(table: np.ndarray) -> np.ndarray:
    """One that came over the wire may not be."""
    return table if table.flags.carray else table.copy()


def _attach(
    shard: Shard, at: int, h: int, tables: list[np.ndarray], variances: np.ndarray, homes: np.ndarray, scaling: Scaling
) -> None:
    rows, starts, shifts = shard.data.rows, shard.data.starts, NO_NUMBERS
    scores, spent = np.zeros(len(rows)), np.zeros(len(shard.slots))
    for g, table in enumerate(tables):
        add_offsets(rows, starts, at + g, _aligned(table), h, variances.item(g), scores, spent)
    if shard.stand_ins:
        shifts = home_effects(tables, own := homes[shard.slots], h) - own[:, len(tables) + h]
    shard.set_offsets("levels", h, Offsets(scores, spent, shifts), scaling)


def home_effects(tables: list[np.ndarray], homes: np.ndarray, h: int) -> np.ndarray:
    summed = np.zeros(len(homes))
    for g, table in enumerate(tables):
        unchecked(add_home_effects)(_aligned(table), homes, g, h, summed)
    return summed


class LevelTables:
    def __init__(self, stores: list[TaskStore], wide: int, variances: np.ndarray, doubt: np.ndarray) -> None:
        self.stores, self.wide = stores, wide  # the last `wide` are categories, in which a gap is a level
        self.variances = variances  # by linear model and grouping
        self.doubt = doubt  # without kept rows: what levels add to the covariance of m, flat, or no rows if unknown

    @property
    def tables(self) -> list[np.ndarray]:
        return [store.table("levels") for store in self.stores]

    def attach(self, shards: Shards, at: int, store: TaskStore, scaling: Scaling, only: int | None = None) -> None:
        for h in range(len(self.variances)) if only is None else [only]:
            list(shards.map(_attach, at, h, self.tables, self.variances[h], store.table("homes"), scaling))

    def read(self, keys: np.ndarray, column: int) -> np.ndarray:
        slots, groupings, values = *np.divmod(keys, len(self.stores)), np.empty(len(keys))
        for g, table in enumerate(self.tables):
            values[groupings == g] = table[slots[groupings == g], column]
        return values

    def write(self, keys: np.ndarray, column: int, values: np.ndarray) -> None:
        slots, groupings = np.divmod(keys, len(self.stores))
        for g, table in enumerate(self.tables):
            table[slots[groupings == g], column] = values[groupings == g]

    def posteriors(self, g: int, h: int) -> tuple[np.ndarray, np.ndarray]:
        """The effect of each level of a grouping, and its standard error."""
        table = self.stores[g].table("levels")
        return table[:, EFFECT + 2 * h].copy(), (table[:, ROOM + 2 * h] + 1 / self.variances[h, g]) ** -0.5

    def posteriors_of(self, g: int, h: int, keys: list[Any]) -> tuple[np.ndarray, np.ndarray]:
        """The same for these levels, of which some may have had no row that counts."""
        (effects, errors), slots = self.posteriors(g, h), self.stores[g].index.find_keys(keys)
        return look_up(effects, slots), look_up(errors, slots, self.variances[h, g] ** 0.5)

    def all_keys(self) -> np.ndarray:
        return np.concatenate([np.arange(len(store)) * len(self.stores) + g for g, store in enumerate(self.stores)])
