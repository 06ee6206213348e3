"""The values that each setting may take, and where a search starts among them."""

import math
from typing import Any

import numpy as np

from ..._ella.settings import Settings
from ..._input.checks import check_integer, check_number
from ..._input.design import Design
from .search import Grid, Point

AXES = ("k", "lam", "ridge", "mu")
_MOST_K = 10
# Powers of e for data of unit scale: the values, the first to try, and the step by which the axis is extended.
_POWERS = {
    "lam": ((-14, -12, -10, -8, -5, -2, 1, 4), -10, 2),
    "ridge": (range(-11, 6, 2), -5, 2),
    "mu": (range(-12, 1, 4), -8, 4),
}


def check_axis(name: str, given: Any) -> list[Any]:
    """One value or several, as a sorted list."""
    several = hasattr(given, "__iter__") and not isinstance(given, str) and getattr(given, "ndim", 1) > 0
    values = list(given) if several else [given]
    if not values:
        raise ValueError(f"{name} is empty: give one value, or several to choose from")
    return sorted({check_integer(name, value, 1) if name == "k" else check_number(name, value) for value in values})


def _log_scale(variances: np.ndarray) -> float:
    varying = variances[(variances > 1e-200) & (variances < 1e200)]
    return float(np.median(np.log(varying))) if len(varying) else 0.0


def make_grid(rows: Design, settings: Settings, given: dict[str, list[Any]]) -> tuple[Grid, Point]:
    """λ and the ridge go with the variance of X, and μ with that of y, so their axes stretch to reach those."""
    of_X = _log_scale(rows.X.var(axis=0)[np.ptp(rows.X, axis=0) > 0])
    of_y = _log_scale(rows.y.var(keepdims=True)) if settings.learner == "linear" and np.ptp(rows.y) else 0.0
    most = min(_MOST_K, len(rows.groups.ids), rows.X.shape[1] + settings.fit_intercept)
    grid: dict[str, Any] = {"k": given.get("k", range(1, most + 1))}
    start: Point = {"k": min(grid["k"], key=lambda k: abs(k - 2))}
    for name, (powers, first, step) in _POWERS.items():
        shift = step * int((of_y if name == "mu" else of_X) / step)
        stretched = [
            *range(powers[0] + shift, powers[0], step),
            *powers,
            *range(powers[-1], powers[-1] + shift + 1, step),
        ]
        grid[name] = given.get(name, [math.exp(power) for power in sorted(set(stretched))])
        # Never higher for a larger scale: the intercept keeps its own, and a crushed model gives no slope to follow.
        start[name] = min(grid[name], key=lambda value: abs(math.log(value or 1e-300) - first - min(shift, 0)))
    if not isinstance(settings.learner, str) and "ridge" not in given:  # an own learner never sees it
        grid["ridge"], start["ridge"] = [settings.ridge], settings.ridge
    return grid, start
