"""The levels' slopes in a calibration with a clock. They are further unknowns of the paths' system.

A level's room is what its rows tell of its slopes with the tasks integrated out. A task's levels get different colours,
so one pass of the smoother measures all levels of a colour at once. All here is in the user's units.
"""

from typing import NamedTuple

import numpy as np

from ...layout import Prior
from ...tasks.shards import Shard
from ...tasks.units import to_features
from ..levels import spread
from ..levels.blocks import applied, clipped, inverses
from ..levels.fit import discount_slopes
from ..levels.slopes import Slopes
from ..levels.tables import LevelTables
from .system import System

_COLOURS = 8  # levels of a task that share one have opposite signs, so that their errors cancel
_SETTLED = 0.1  # standard errors that a pass may still move a variance by


class _Block(NamedTuple):
    """One grouping's part of a vector: level after level, the slopes that it has."""

    g: int
    slots: np.ndarray
    used: np.ndarray
    span: slice

    def of(self, vector: np.ndarray) -> np.ndarray:
        return vector[self.span].reshape(len(self.slots), len(self.used))


class _Visits(NamedTuple):
    """A shard's rows in one grouping. A visit is the rows of one task in one level."""

    rows: np.ndarray  # those with a level; the next two are by such row
    loadings: np.ndarray
    visits: np.ndarray
    turns: np.ndarray  # by visit: how many of its task's come before it
    levels: np.ndarray  # by visit: its level's position among the following
    places: np.ndarray  # in the block


def _open(shard: Shard, slopes: Slopes, centre: np.ndarray, blocks: list[_Block], first: int) -> np.ndarray:
    """Returns the shard's places in the system's vectors, in which the slopes start at `first`."""
    rows, places, loaded, noted = shard.notes["rows"], shard.notes["places"], [], []
    loadings = slopes.about(centre).loadings(rows.features)
    for g, slots, used, span in blocks:
        present = np.flatnonzero(rows.levels[:, g] >= 0)
        own, codes = np.unique(np.searchsorted(slots, rows.levels[present, g]), return_inverse=True)
        pairs, visits = np.unique(rows.owners[present] * len(slots) + codes, return_inverse=True)
        tasks, levels = np.divmod(pairs, len(slots))
        turns = np.arange(len(pairs)) - np.searchsorted(tasks, tasks)
        noted.append(_Visits(present, loadings[present][:, used], visits, turns, levels, own))
        for j, q in enumerate(used):
            entries = np.zeros(len(loadings), np.int64)
            entries[present] = 1 + len(places) + codes * len(used) + j
            loaded.append((entries, loadings[:, q].copy()))
        places = np.append(places, first + span.start + own[:, None] * len(used) + np.arange(len(used)))
    shard.notes = shard.notes | {"places": places, "loaded": loaded, "visits": noted}
    return places


def _summed(codes: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    flat = values.reshape(len(values), int(np.prod(values.shape[1:])))
    return np.array([np.bincount(codes, own, count) for own in flat.T]).T.reshape(count, *values.shape[1:])


def _measure(shard: Shard, h: int, rises: list[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """By block: the places of the shard's levels, their rooms, and their sways as `LevelTotals` has them.

    `rises` has, by block and slope, the slopes of the centred features that a rise of that entry of m adds.
    """
    head, count, found = shard.notes["heads"][h], len(shard.notes["rows"].y), []
    for (rows, loadings, visits, turns, levels, places), own in zip(shard.notes["visits"], rises):
        rounds, colours = np.divmod(turns[visits], _COLOURS)
        responses, sways = np.zeros(loadings.shape), []
        for j, rise in enumerate(own):
            for colour in range(colours.max(initial=-1) + 1):
                signs, probe = (colours == colour) * (1.0 - 2 * (rounds % 2)), np.zeros(count)
                probe[rows] = signs * loadings[:, j]
                responses[:, j] += signs * head.filtered.solve(probe, head.beliefs, 0 * rise)[1][rows]
            pulls = head.filtered.solve(np.zeros(count), head.beliefs, rise.copy())[1][rows]
            changes = _summed(visits, loadings * pulls[:, None], len(turns))
            sways.append(_summed(levels, changes[:, :, None] * changes[:, None], len(places)))
        rooms = _summed(levels[visits], loadings[:, :, None] * responses[:, None], len(places))
        found.append((places, rooms, np.stack(sways, axis=1)))
    return found


class SlopeFit:
    """For one linear model. As a tier does, it keeps its `values` beside their `duals`."""

    def __init__(self, levels: LevelTables, system: System, blocks: list[_Block], h: int) -> None:
        self.levels, self.system, self.blocks, self.h = levels, system, blocks, h
        self.values, self.duals = np.zeros((2, blocks[-1].span.stop))
        self.span, self.change = slice(system.size - len(self.values), system.size), np.inf
        self.taken = np.zeros(levels.width)  # of the tasks' evidence on the variance of each slope
        self.rooms: list[np.ndarray] = []
        self.doubts: list[np.ndarray] = []
        self.sways: list[np.ndarray] = []

    @property
    def is_settled(self) -> bool:
        return self.change < _SETTLED

    def _precision(self, block: _Block) -> np.ndarray:
        return self.levels.precisions[self.h, block.g][np.ix_(block.used, block.used)]

    def _doubts(self) -> list[np.ndarray]:
        return [inverses(rooms + self._precision(block)) for block, rooms in zip(self.blocks, self.rooms)]

    def measure(self, prior: Prior) -> None:
        """Under the tasks' beliefs as they are."""
        places, sizes = (
            self.levels.slopes.places(len(prior.psi)),
            [block.of(self.values).shape for block in self.blocks],
        )
        rooms, self.sways = ([np.zeros((count, *[width] * axes)) for count, width in sizes] for axes in (2, 3))
        rises = [to_features(prior).T[places[block.used]] for block in self.blocks]
        for found in self.system.shards.map(_measure, self.h, rises):
            for b, (at, room, sway) in enumerate(found):
                rooms[b][at] += room
                self.sways[b][at] += sway
        self.rooms = [clipped((own + own.swapaxes(1, 2)) / 2, 0.0) for own in rooms]
        self.doubts = self._doubts()

    def precondition(self, residuals: np.ndarray, on_mean: np.ndarray, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
        """A change of the values and their duals, and a further one of m's first entries.

        The rows cannot tell a rise of m from one of all a grouping's levels, so the priors alone settle that.
        """
        changes, of_mean = np.empty((2, len(residuals))), np.zeros(len(on_mean))
        rises, ridge = self.levels.slopes.rises(prior)[:, : len(on_mean)], prior.ridge[0, : len(on_mean)]
        for block, doubts in zip(self.blocks, self.doubts):
            own, along, precision = block.of(residuals), rises[block.used] / prior.scaling.unit, self._precision(block)
            traded = np.linalg.solve(len(own) * precision + along * ridge @ along.T, along @ on_mean - own.sum(axis=0))
            change = applied(doubts, own) - traded
            changes[:, block.span], of_mean = (change.ravel(), (change @ precision).ravel()), of_mean + traded @ along
        return changes, of_mean

    def renew(self, prior: Prior) -> dict[int, np.ndarray]:
        """One step of the covariances. Returns, by grouping, the degrees of freedom that each level takes."""
        levels, unit, width = self.levels, prior.scaling.unit, self.levels.width
        groupings = np.concatenate([np.full(len(block.slots), block.g) for block in self.blocks])
        effects, informed = np.zeros((len(groupings), width)), np.zeros((len(groupings), width, width))
        self.taken, psi, pulls = np.zeros(width), prior.psi[levels.slopes.places(len(prior.psi))], []
        for block, rooms, doubts, sways in zip(self.blocks, self.rooms, self.doubts, self.sways):
            rows, used = np.flatnonzero(groupings == block.g), block.used
            effects[np.ix_(rows, used)], informed[np.ix_(rows, used, used)] = block.of(self.values), rooms @ doubts
            self.taken[used] += psi[used] * np.einsum("lab,lqab->q", doubts, sways)
            pulls.append(applied(rooms, block.of(self.values)) + block.of(self.duals))
        covariances = levels.covariances.copy()
        new, self.change = spread.renewed(
            covariances[self.h] / unit**2, levels.slopes.varying, groupings, effects / unit, informed, spread.LEANING
        )
        covariances[self.h] = new * unit**2
        levels.set_covariances(covariances)
        for block, doubts, pull in zip(self.blocks, self._doubts(), pulls):
            block.of(self.values)[:] = applied(doubts, pull)
            block.of(self.duals)[:] = block.of(self.values) @ self._precision(block)
        return {block.g: informed[groupings == block.g].trace(axis1=1, axis2=2) for block in self.blocks}

    def discount(self, evidence: np.ndarray) -> None:
        discount_slopes(evidence, self.levels.slopes.features, self.taken[1:])

    def keep(self) -> None:
        """In the levels' table."""
        for block, own in zip(self.blocks, self.rooms):
            effects, rooms = (part[:, self.h] for part in self.levels.split(self.levels.tables[block.g]))
            effects[np.ix_(block.slots, block.used)] = block.of(self.values)
            rooms[np.ix_(block.slots, block.used, block.used)] = own


def slope_fits(levels: LevelTables | None, system: System, priors: list[Prior]) -> list[SlopeFit]:
    """One a linear model, or none if no level has a slope to learn. The system's vectors grow by theirs."""
    blocks: list[_Block] = []
    for g, varying in enumerate(levels.slopes.varying if levels else ()):
        slots, used = np.unique(system.cells[g + 1].slots), np.flatnonzero(varying)
        if size := len(slots) * len(used):
            first = blocks[-1].span.stop if blocks else 0
            blocks.append(_Block(g, slots, used, slice(first, first + size)))
    if not (levels and blocks):
        return []
    system.places = list(system.shards.map(_open, levels.slopes, priors[0].scaling.centre, blocks, system.size))
    system.size += blocks[-1].span.stop
    return [SlopeFit(levels, system, blocks, h) for h in range(len(priors))]
