"""The joint doubt of a grouping's levels, beside that of m and the tasks.

Given m, levels are taken as independent. A rise in all of them is a fall in m, so they follow one common draw of m as
far as their rows leave them free. The tasks' doubts have counted the error of the rows' grand mean already, so it is
pinned here. That is exact for one grouping, nested or evenly crossed.
"""

import numpy as np

from ...._input.ids import Groups
from ...tasks.doubts import Factors
from .blocks import applied, inverses, powers, times
from .tables import LevelTables

_LEAST_ROOM = 1e-6  # over the prior's precision, so that m has a doubt even where no level has rows


def level_labels(slots: np.ndarray, groups: Groups, known: int) -> np.ndarray:
    """Rows of one new level share a label beyond the slots. Each gap has its own."""
    if slots.min() >= 0:
        return slots
    is_gap = groups.spread(np.array([key is None for key in groups.keys]))
    new = np.where(is_gap, len(groups.keys) + np.cumsum(is_gap), groups.spread(np.arange(len(groups.keys))))
    return np.where(slots >= 0, slots, known + new)


def level_factors(
    levels: LevelTables, g: int, h: int, groups: Groups, rows: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
) -> Factors:
    """`rows` has their loadings, what their tasks absorb of those, and the slots of their levels and of their homes."""
    (loadings, absorbed, slots, homes), used = rows, np.flatnonzero(levels.slopes.varying[g])
    rooms, own = (
        levels.split(levels.tables[g])[1][:, h][:, used][..., used],
        levels.precisions[h, g][np.ix_(used, used)],
    )
    labels, rooms = level_labels(slots, groups, len(rooms)), np.append(rooms, _LEAST_ROOM * own[None], axis=0)
    labels = np.column_stack([labels, np.where(homes >= 0, homes, labels)])
    is_asked = np.bincount(labels.ravel()) > 0
    asked, told = np.flatnonzero(is_asked), times(times(rooms, inverses(rooms + own)), own).sum(axis=0)
    asked_rooms = rooms[np.minimum(asked, len(rooms) - 1)] * (asked < len(rooms) - 1)[:, None, None]
    doubts, told = inverses(asked_rooms + own), (told + told.T) / 2
    roots, on_mean = powers(doubts, 0.5), times(powers(told, -0.5), times(own, doubts))

    keys = np.column_stack([(np.cumsum(is_asked) - 1)[labels], np.full(len(slots), len(asked))])
    parts = loadings[:, used], -absorbed[:, used] * (homes >= 0)[:, None]
    common = applied(on_mean[keys[:, 0]], parts[0]) + applied(on_mean[keys[:, 1]], parts[1])
    loadings = np.hstack([applied(roots[keys[:, 0]], parts[0]), applied(roots[keys[:, 1]], parts[1]), common])

    pinned = np.vstack([times(roots, asked_rooms).reshape(-1, len(used)), powers(told, 0.5)]) @ powers(
        rooms.sum(axis=0), -0.5
    )
    left, axes = np.linalg.eigh(np.eye(len(used)) - pinned.T @ pinned)  # is for the levels that were not asked for
    pinned = np.vstack([pinned, (axes * np.sqrt(np.maximum(left, 0))).T])
    return Factors(keys, loadings, len(pinned), pinned, (homes == slots) & (homes >= 0))
