"""Tasks' past and future."""

from typing import Any

import numpy as np

from ._predictions import along, chosen_tasks
from ._style import axes, legend, short

_MOST_TASKS = 10
_COVERAGE = 0.9
_HORIZONS, _LEAST_STEPS = 8, 100  # of the past, that the axes show at first


def _drawable(times: np.ndarray) -> np.ndarray:
    """Dates with a zone, as its clocks show them."""
    return np.array([time.replace(tzinfo=None) for time in times], "M8[us]") if times.dtype.kind == "O" else times


def forecast(model: Any, tasks: Any, horizon: int, X: Any = None, ax: Any = None) -> Any:
    """The kept rows of a task or of up to ten, the fit to them, and the regressor's `forecast` in its 90% band."""
    if not hasattr(model, "_courses"):
        raise TypeError(f"model must be an ELLARegressor, not a {type(model).__name__}")
    if not 0 < len(chosen := list(dict.fromkeys(chosen_tasks(model, tasks)))) <= _MOST_TASKS:
        raise ValueError(f"tasks must name from 1 to {_MOST_TASKS} tasks, not {len(chosen):,}")
    futures = [model._forecast(horizon, X, _COVERAGE, [task]) for task in chosen]
    (name, courses), ax, entries, first = model._courses(chosen), axes(ax, width=8), [], np.inf
    for t, (task, (times, y, fitted), future) in enumerate(zip(chosen, courses, futures)):
        colour, ahead = f"C{t}", along(ax, _drawable(future["time"]), name)
        past = along(ax, _drawable(times), name)
        (dots,) = ax.plot(past, y, ".", color=colour, markersize=4, alpha=0.6)
        (fit,) = ax.plot(past, fitted, color=colour, linewidth=0.8)
        (line,) = ax.plot(ahead, future["prediction"], color=colour, linewidth=2, marker="o" if horizon == 1 else "")
        band = ax.fill_between(
            ahead, future["lower"], future["upper"], color=colour, alpha=0.2, linewidth=3 * (horizon == 1)
        )
        entries.append((line, short(task)))
        first = min(first, *ax.convert_xunits(np.append(past, ahead)[:1]))
    if len(chosen) == 1:
        entries = [(dots, "rows"), (fit, "fit"), (line, f"forecast for {entries[0][1]}")]
    else:  # the legend's band is no one task's
        band = ax.fill_between(ahead[:0], [], [], color="0.4", alpha=0.2, linewidth=0)
    begins = ax.axvline(ahead[0], color="0.4", linewidth=0.8, linestyle=":")
    start, end = ax.convert_xunits(ahead[[0, -1]])
    shown = (end - start) / max(horizon - 1, 1) * max(_HORIZONS * horizon, _LEAST_STEPS)
    if 0 < shown < start - first:
        ax.set_xlim(start - shown, end + 0.02 * shown)
    ax.set_ylabel("y")
    legend(ax, [*entries, (band, f"{_COVERAGE:.0%} interval"), (begins, "first step ahead")])
    return ax
