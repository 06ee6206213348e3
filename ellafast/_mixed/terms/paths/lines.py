"""What one linear model keeps of its paths beside the tasks' tables: the variances, and the shared paths."""

import copy
from typing import Self

import numpy as np

from ...._input.checks import NO_INTEGERS
from ...._input.clock import Clock
from ...._jit.kernel import unchecked
from ...._store.layout import SavedArrays
from ...._store.table import Table
from ...._store.tasks import TaskStore
from .kernels import shared as kernels
from .kernels.means import average_paths
from .kernels.shared import ENTRIES, ENTRY, LATEST, MARKS, PREVIOUS, SKIP, Shared, Tier
from .kernels.state import CROSSED, INITIAL, KINDS, MATRIX, SETTLED, STARTED
from .parts import PLAIN, find_parts
from .series import filter_width, matrices_of, work_for

_FIRST = np.zeros(1, np.int64)


def _reserve(store: TaskStore, table: Table, rows: int) -> None:
    if rows > len(table.array):
        store.guard(table, NO_INTEGERS)  # against an interrupt while it grows
        table.reserve(rows)


def _are_below(links: np.ndarray, limits: np.ndarray | int) -> bool:
    return bool(((links >= 0) & (links < limits) & (links % 1 == 0)).all())


class Lines:
    def __init__(self, clock: Clock, variances: np.ndarray, doubt: np.ndarray) -> None:
        """`variances` are by tier, kind and state: a task's at unit noise, then those of all, then each grouping's.

        `doubt` is what the shared paths add to the covariance of m.
        """
        self.dial, self.variances, self.doubt, self.groupings = clock.dial, variances, doubt, len(variances) - 2
        self.own, *self.banks = (find_parts(clock).bank(own) for own in (variances[0], variances[1], variances[2:]))
        self.tilt = 0.0  # as `Timelines` has it
        self.marks_at, width = (filter_width(len(bank.rates), 1, 0) for bank in self.banks)
        self.everyone = Table(np.zeros((1, filter_width(len(self.banks[0].rates), 1, MARKS))))
        self.levels, self.log = Table(np.zeros((1, width))), Table(np.zeros((1, ENTRY)))

    @property
    def entries(self) -> int:
        return 1 + int(self.everyone.array.item(self.marks_at + ENTRIES))

    @property
    def shared(self) -> Shared:
        everyone, levels = self.banks
        return Shared(self.dial, Tier(everyone, self.everyone.array), Tier(levels, self.levels.array), self.log.array)

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.everyone, twin.levels = Table(self.everyone.array.copy()), Table(self.levels.array.copy())
        twin.log = Table(self.log.array[: self.entries].copy())
        return twin

    def retrace(self, tier: int, slots: np.ndarray, cells: np.ndarray) -> None:
        """From a calibration, as the kernel takes them. The path of all is tier 0."""
        places = slots * self.groupings + tier
        self.levels.reserve(1 + places.max(initial=0))
        self.log.reserve(self.entries + len(places))
        kernels.retrace(self.shared, tier - 1, places, cells, work_for(self.variances.shape[-1], 0))

    def common(self, levels: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The shared paths' sum for each row."""
        out, work = np.empty(len(steps)), work_for(self.variances.shape[-1], 0)
        unchecked(kernels.read_shared)(self.shared, levels, steps, out, work)
        return out

    def open_to(self, store: TaskStore, levels: np.ndarray) -> None:
        """As part of the store's change, rows in these levels may now teach the shared paths."""
        count = self.groupings
        _reserve(store, self.log, self.entries + len(levels) * (count + 1))
        store.guard(self.everyone, _FIRST)
        if count:
            places = np.maximum(levels * count + np.arange(1, count + 1), 0).astype(np.int64).ravel()
            _reserve(store, self.levels, places.max() + 1)
            store.guard(self.levels, np.unique(places) if len(levels) > 1 else places)

    def level_variances(self) -> np.ndarray:
        """By grouping: of a new level's effect, without its seasons."""
        own = self.variances[2:, :, :PLAIN].sum(axis=2)
        return np.maximum(own[:, SETTLED] + own[:, INITIAL] + own[:, CROSSED], 1e-100)

    def level_posteriors(self, g: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Of the first so many levels of a grouping: each one's latest effect without its seasons, and its error."""
        n, table = len(self.banks[1].rates), self.levels.array[1 + g :: self.groupings][:count]
        started, plain = np.flatnonzero(table[:, STARTED]), np.count_nonzero(self.banks[1].waves == 0)
        effects, variances = np.zeros(count), np.full(count, self.level_variances()[g])
        matrices = matrices_of(table[started], n, 1)[:, :plain]
        effects[started], variances[started] = -matrices[..., n].sum(axis=1), matrices[..., :plain].sum(axis=(1, 2))
        return effects, np.sqrt(np.maximum(variances, 0.0))

    def means(self, g: int, count: int) -> np.ndarray:
        """Over the steps that had rows: of the first so many levels of a grouping, or at -1 of the path of all."""
        table = self.everyone.array if g < 0 else self.levels.array[1 + g :: self.groupings][:count]
        average_paths(np.ascontiguousarray(table[:, :MATRIX]), self.log.array, means := np.zeros(count))
        return means

    def renumber(self, g: int, moved: np.ndarray) -> None:
        """Each level of the grouping has moved down to this slot, or to -1."""
        paths = self.levels.array[1 + g :: self.groupings]
        kept = paths[: len(moved)][moved[: len(paths)] >= 0]
        paths[: len(kept)], paths[len(kept) :] = kept, 0.0

    def export(self) -> dict[str, np.ndarray]:
        levels = self.levels.array[: 1 + self.levels.array[:, STARTED].nonzero()[0].max(initial=0)]
        tables = {"everyone": self.everyone.array, "levels": levels, "log": self.log.array[: self.entries]}
        tables["tilt"] = np.array([self.tilt])
        return tables | {"variances": self.variances.reshape(len(self.variances), -1), "doubt": self.doubt}

    @classmethod
    def restored(cls, clock: Clock, groupings: int, d: int, saved: SavedArrays, prefix: str) -> Self:
        states = len(find_parts(clock).rates)
        variances = saved.take(prefix + "variances", (2 + groupings, KINDS * states)).reshape(-1, KINDS, states)
        has_further_waves = variances[[0, *range(2, len(variances))], :, PLAIN + 2 * clock.features :].any()
        if has_further_waves or not ((variances[:, :CROSSED] >= 0).all() and np.isfinite(variances).all()):
            raise ValueError("its paths' variances are invalid")
        lines = cls(clock, variances, saved.take(prefix + "doubt", (d, d)))
        lines.tilt = saved.take(prefix + "tilt", (1,)).item()
        lines.everyone = Table(everyone := saved.take(prefix + "everyone", lines.everyone.array.shape))
        lines.levels = Table(levels := saved.take(prefix + "levels", (None, lines.levels.array.shape[1])))
        lines.log = Table(log := saved.take(prefix + "log", (None, ENTRY)))
        if not (
            all(np.isfinite(table).all() for table in (everyone, levels, log, lines.doubt, lines.tilt))
            and len(log) == everyone.item(lines.marks_at + ENTRIES) + 1 > 0 < len(levels)
            and not (log[0].any() or levels[0].any() or levels[:, LATEST + 1 : MATRIX].any())
            and _are_below(log[1:, [PREVIOUS, SKIP]], np.arange(1, len(log))[:, None])
            and _are_below(np.append(everyone[:, LATEST], levels[:, LATEST]), len(log))
        ):
            raise ValueError("its shared paths are invalid")
        return lines
