"""What the tasks tell of the shared paths and of m, with all of their own integrated out: sums over shards, by cell."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ...._store.records import WEIGHT
from ...layout import Prior
from ...tasks.shards import Shard, Shards
from ...tasks.units import to_features
from . import balance, own
from .kernels.series import AFTER, AT, PRECISION
from .kernels.sites import FIRMNESS
from .kernels.state import Bank
from .tiers import Cells

if TYPE_CHECKING:
    from .paths import Paths


def _open(shard: Shard, paths: "Paths", priors: list[Prior]) -> tuple[list[np.ndarray], np.ndarray]:
    """For each tier, its keys and their sums as `Cells` takes them. Then the rows' weight, precision and steps."""
    rows, found, first = own.open_rows(shard, paths, priors), [], 0
    codes: list[np.ndarray] = []
    at, count, same_task = rows.times.codes[:, AT], len(rows.times.distinct), np.diff(rows.owners) == 0
    for slots in (np.zeros(len(at), np.int64), *rows.levels.T.astype(np.int64)):
        keys, code = np.unique(slots * count + at, return_inverse=True) if codes else (np.arange(count), at)
        shares, gaps = np.ones(len(at)), int((keys < 0).sum())
        if np.diff(slots)[same_task].any():
            pairs = np.unique(slots * rows.tasks + rows.owners, return_inverse=True)[1]
            shares = np.bincount(pairs)[pairs] / np.diff(rows.starts)[rows.owners]
        keys = keys // count + 1j * rows.times.distinct[keys % count]
        found.append(np.array([keys, np.bincount(code, shares), np.bincount(code)])[:, gaps:])
        codes.append(np.where(code < gaps, 0, 1 + first + code - gaps))  # a row with no level is in cell 0
        first += len(keys) - gaps
    begins = rows.times.gaps[rows.times.codes[:, AFTER]] != 0  # marks a task's first row at each step
    shard.notes = shard.notes | {"cells": codes, "keys": [each[0] for each in found], "begins": begins}
    precisions = [rows.weights @ head.sites[FIRMNESS] for head in shard.notes["heads"]]
    return found, np.array([rows.weights.sum(), np.mean(precisions), begins.sum()])


def _place(shard: Shard, keys: list[np.ndarray]) -> np.ndarray:
    firsts = np.cumsum([0, *map(len, keys)])
    places = [first + np.searchsorted(every, its) for first, every, its in zip(firsts, keys, shard.notes["keys"])]
    shard.notes = shard.notes | {"places": np.concatenate(places)}
    return shard.notes["places"]


def _by_row(shard: Shard, values: np.ndarray) -> np.ndarray:
    present, (first, *others) = np.append(0.0, values[shard.notes["places"]]), shard.notes["cells"]
    paths = sum(map(present.take, others), present.take(first))
    return paths + _sloped(shard, values) if "loaded" in shard.notes else paths


def _sloped(shard: Shard, values: np.ndarray) -> Any:
    """The part of `_by_row` that the levels' slopes make."""
    present = np.append(0.0, values[shard.notes["places"]]) if "loaded" in shard.notes else values
    return sum(present.take(entries) * loadings for entries, loadings in shard.notes.get("loaded", ()))


def _by_cell(shard: Shard, values: np.ndarray) -> np.ndarray:
    first, *others = (np.bincount(cells, values, 1 + len(shard.notes["places"])) for cells in shard.notes["cells"])
    others += [np.bincount(at, values * loadings, len(first)) for at, loadings in shard.notes.get("loaded", ())]
    return sum(others, first)[1:]


def refilter(shard: Shard, h: int, bank: Bank, prior: Prior, values: np.ndarray, costs: np.ndarray) -> None:
    """A cell `costs` each of its tasks so many degrees of freedom, over the task's noise."""
    own.refilter(shard, h, bank, prior, _by_row(shard, values), True, _sloped(shard, values))
    if len(costs):
        spent = shard.notes["rows"].summed(_by_row(shard, costs) * shard.notes["begins"])
        weights = shard.whitened[h][:, WEIGHT]  # nobody else has seen these yet
        weights *= np.exp(-spent / (shard.notes["heads"][h].beliefs[:, 0] * weights + 1e-300))


def _hold_slopes(shard: Shard, h: int, count: int, sloped: Any) -> np.ndarray:
    """Have the shared paths see each task's first slopes, and the `sloped` levels, as at the first such call.

    Returns what that adds to the rows' gradient.
    """
    rows, head = shard.notes["rows"], shard.notes["heads"][h]
    d, free, name = rows.features.shape[1], head.beliefs.copy(), f"slopes{h}"
    covariances, slopes = free[:, 1 + d :].reshape(-1, d, d), free[:, 1 : 1 + count]
    least = 1e-12 * covariances.diagonal(axis1=1, axis2=2)
    for a in range(count):
        pivots = covariances[:, a, a]
        column = covariances[:, a] / np.sqrt(np.where(pivots > least[:, a], pivots, np.inf))[:, None]
        covariances -= column[:, :, None] * column[:, None]
    shard.notes = {name: (slopes, sloped)} | shard.notes | {"free": free}
    moved = np.einsum("ij,ij->i", rows.features[:, :count], (slopes - shard.notes[name][0])[rows.owners])
    moved += sloped - shard.notes[name][1]
    return head.filtered.solve(moved, free, np.zeros(d))[1]


def linearise(shard: Shard, h: int, prior: Prior, values: np.ndarray, held: int) -> tuple[np.ndarray, np.ndarray]:
    """By cell, the log-likelihood's slope, and the sums of its rows and of its tasks over their noises.

    For m, the slope and then the precision.
    """
    precision, rows = own.form_beliefs(shard, h, prior), shard.notes["rows"]
    head = shard.notes["heads"][h]
    (_, slopes, pulls), over = rows.solve(head, prior, _by_row(shard, values)), 1 / head.beliefs[rows.owners, 0]
    shard.notes = shard.notes | {"free": head.beliefs}
    slopes = slopes + _hold_slopes(shard, h, held, _sloped(shard, values)) if held else slopes
    sums = slopes, over * rows.weights * head.sites[FIRMNESS], over * (shard.notes["begins"] + 1e-6)
    return np.array([_by_cell(shard, each) for each in sums]), np.vstack([pulls @ to_features(prior), precision])


def multiply(shard: Shard, h: int, values: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The curvature times a change of the cells and of the features' slopes, as `linearise` last found it."""
    _, products, pulls = shard.notes["heads"][h].filtered.solve(_by_row(shard, values), shard.notes["free"], slopes)
    return _by_cell(shard, products), pulls


def measure_dispersions(shard: Shard, prior: Prior, values: np.ndarray, typical: float) -> np.ndarray:
    return own.measure_dispersions(shard, prior, _by_row(shard, values), typical)


def measure_balance(shard: Shard, prior: Prior, values: np.ndarray) -> np.ndarray:
    return balance.measure_balance(shard, prior, _by_row(shard, values))


def resmooth(shard: Shard, h: int, prior: Prior, values: np.ndarray) -> np.ndarray:
    return own.resmooth(shard, h, prior, _by_row(shard, values))


def conclude(shard: Shard, h: int, prior: Prior, asked: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """By cell, the precision that its rows would give it in a stream, and the curvature between it and each of these
    entries of m. Then m's own precision."""
    precision, rows = own.form_beliefs(shard, h, prior), shard.notes["rows"]
    head, nothing = shard.notes["heads"][h], np.zeros(len(rows.y))
    sums = [head.filtered.trace.scales[:, PRECISION] / head.beliefs[rows.owners, 0]]
    sums += [head.filtered.solve(nothing, head.beliefs, slopes)[1] for slopes in to_features(prior).T[asked].copy()]
    return np.array([_by_cell(shard, each) for each in sums]), precision


class System:
    """A vector has the cells of every tier in turn, and then any slopes of levels."""

    def __init__(self, paths: "Paths", shards: Shards, priors: list[Prior]) -> None:
        (found, sums), clock, keys = zip(*shards.map(_open, paths, priors)), paths.clock, []
        self.shards, self.cells, (self.weight, self.precision, self.steps) = shards, [], np.sum(sums, axis=0)
        for tier, parts in enumerate(zip(*found)):
            theirs, shares, rows = np.hstack(parts)
            distinct, codes = np.unique(theirs, return_inverse=True)
            at_home = np.bincount(codes, shares.real), np.bincount(codes, rows.real)
            self.cells.append(Cells(clock, distinct, *at_home, clock.features if tier else len(clock.dial.waves)))
            keys.append(distinct)
        self.places, edges = list(shards.map(_place, keys)), np.cumsum([0, *map(len, keys)]).tolist()
        self.size, self.spans = edges[-1], list(map(slice, edges, edges[1:]))

    def by_cell(self, function: Callable[..., Any], *shared: Any) -> tuple[np.ndarray, np.ndarray]:
        """Summed over the shards, for a function that gives something by cell and something else."""
        if len(parts := list(self.shards.map(function, *shared))) == 1:
            return parts[0]
        cells = np.zeros((*parts[0][0].shape[:-1], self.size))
        for places, (part, _) in zip(self.places, parts):
            cells[..., places] += part
        return cells, np.sum([part[1] for part in parts], axis=0)

    def total(self, function: Callable[..., Any], *shared: Any) -> np.ndarray:
        return np.sum(list(self.shards.map(function, *shared)), axis=0)
