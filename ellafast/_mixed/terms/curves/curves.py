"""Smooth bends in single columns. They join the features, so a task's curves borrow as its slopes do."""

from typing import NamedTuple

import numpy as np

from ...._input.schema import Schema, Source
from ...._store.layout import SavedArrays
from ...families import Family, LogLink
from .kernels import evaluate_curves

KNOTS = 8  # the two ends, and evenly spaced quantiles between
_LEAST_VALUES = 13  # the trees give a column of fewer any shape at little cost
_TAIL = 0.002  # the end knots stay near these quantiles, so that no lone value sets a curve's size
_LONG_TAIL = 5.0  # standard deviations, which a normal column does not reach


class Curves(NamedTuple):
    """Further features, each piecewise linear in one column and flat beyond its knots."""

    columns: np.ndarray  # of X, rising
    knots: np.ndarray  # (curves, KNOTS)
    values: np.ndarray  # at the knots
    replaces_line: np.ndarray  # marks a curve that stands in for its column, which then has no slope of its own

    @classmethod
    def candidates(cls, schema: Schema, features: np.ndarray, weights: np.ndarray, family: Family) -> "Curves":
        """For each column of many values, curves that are orthogonal to it, to a constant and to each other.

        Under a log link, a slope that suits the bulk of a column explodes in a long tail. Such a column bends on a
        scale like the logarithm's, which replaces it.
        """
        parts, sources = [NO_CURVES], schema.sources()
        for a, source in enumerate(sources):
            gaps = source._replace(kind="gap")
            present = features[:, sources.index(gaps)] == 0 if gaps in sources else slice(None)
            if source.kind == "number" and len(np.unique(x := features[present, a])) >= _LEAST_VALUES:
                is_long = isinstance(family, LogLink) and np.abs(x - x.mean()).max() > _LONG_TAIL * x.std()
                is_long &= source.column not in schema.sloped  # levels' slopes are on the line
                knots, values = (_log_bends if is_long else _bends)(x, weights[present])
                own = np.full(len(values), source.column, np.int64)
                parts.append(cls(own, np.tile(knots, (len(own), 1)), values, np.arange(len(own)) < is_long))
        return cls(*map(np.concatenate, zip(*parts)))

    def select(self, chosen: np.ndarray) -> "Curves":
        return Curves(*(array[chosen] for array in self))

    def sources(self) -> list[Source]:
        return [Source(c, j, "curve") for j, c in enumerate(self.columns.tolist())]

    def positions(self, schema: Schema) -> np.ndarray:
        """Of the feature that each curve reads."""
        at = {source.column: a for a, source in enumerate(schema.sources()) if source.kind == "number"}
        return np.array([at[c] for c in self.columns.tolist()], np.int64)

    def replaced(self, schema: Schema) -> np.ndarray:
        """The positions of the features that must get no slope."""
        return self.positions(schema)[self.replaces_line]

    def beside(self, X: np.ndarray, positions: np.ndarray, width: int) -> np.ndarray:
        """The first `width` features of X, and then the curves."""
        out = np.empty((len(X), width + len(positions)))
        out[:, :width] = X[:, :width]
        evaluate_curves(X, positions, self.knots, self.values, out)
        return out

    def export(self) -> dict[str, np.ndarray]:
        arrays = {"curves/columns": self.columns, "curves/knots": self.knots, "curves/values": self.values}
        return arrays | ({"curves/lines": np.flatnonzero(self.replaces_line)} if self.replaces_line.any() else {})

    @classmethod
    def restored(cls, saved: SavedArrays, schema: Schema) -> "Curves":
        columns = saved.take("curves/columns", (None,), np.int64)
        knots, values = (saved.take(f"curves/{name}", (len(columns), KNOTS)) for name in ("knots", "values"))
        lines = saved.take("curves/lines", (None,), np.int64) if "curves/lines" in saved else ()
        curves = cls(columns, knots, values, np.isin(np.arange(len(columns)), lines))
        numbers = [source.column for source in schema.sources() if source.kind == "number"]
        steps = np.diff(columns)
        if not (
            np.isin(columns, numbers).all()
            and (steps >= 0).all()
            and curves.replaces_line.sum() == len(lines)
            and (np.diff(curves.knots) >= 0).all()
            and not np.diff(curves.knots, axis=0)[steps == 0].any()  # a column's curves share their knots
        ):
            raise ValueError("its curves are invalid")
        return curves


NO_CURVES = Curves(np.zeros(0, np.int64), np.zeros((0, KNOTS)), np.zeros((0, KNOTS)), np.zeros(0, bool))


def _log_bends(x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`_bends`, on a scale that is even in the bulk and logarithmic in the tails. That scale is the first curve."""
    distances = np.abs(x - (middle := np.median(x)))
    width = np.median(distances[distances > 0])
    knots, values = _bends(np.arcsinh((x - middle) / width), weights, evenly=True)
    return middle + width * np.sinh(knots), np.vstack([knots, values])


def _bends(x: np.ndarray, weights: np.ndarray, evenly: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Knots, and the values there of hinges that are turned to their principal axes, the smoothest first."""
    order = np.argsort(x, kind="stable")
    x, shares = x[order], weights[order] / weights.sum()
    marks = x[np.searchsorted(np.cumsum(shares), np.clip(np.linspace(0, 1, KNOTS), _TAIL, 1 - _TAIL) - 1e-9)]
    inner, reach = marks[1:-1], (marks[-1] - marks[0]) / 4
    x = np.clip(x, marks[0] - reach, marks[-1] + reach) if reach else x
    if evenly:
        inner = np.linspace(x[0], x[-1], KNOTS)[1:-1]
    elif len(np.unique([x[0], *inner, x[-1]])) < KNOTS - 1:  # most rows share a value, so spread knots over the rest
        inner = np.quantile(np.unique(x), np.linspace(0, 1, KNOTS)[1:-1], method="nearest")
    knots = np.array([x[0], *inner, x[-1]])

    def hinges(at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scaled, corners = (at - x[0]) / (x[-1] - x[0]), (inner - x[0]) / (x[-1] - x[0])
        return np.column_stack([np.ones(len(at)), scaled]), np.maximum(scaled[:, None] - corners, 0)

    line, bent = hinges(x)
    linear_part = np.linalg.lstsq((line.T * shares) @ line, (line.T * shares) @ bent, None)[0]
    bent -= line @ linear_part
    variances, axes = np.linalg.eigh((bent.T * shares) @ bent)
    kept = np.flatnonzero(variances > max(1e-9 * variances[-1], 1e-20))[::-1]
    line, bent = hinges(knots)
    values = ((bent - line @ linear_part) @ axes[:, kept] / np.sqrt(variances[kept])).T
    return knots, values * np.where(values[:, :1] < 0, -1.0, 1.0)
