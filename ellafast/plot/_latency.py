"""The picture of a profile."""

from typing import Any

import numpy as np

from ..profiling import Report
from ._style import AS_TYPED, MOST_MARKS, axes, legend

_CALLS = {"task": "one task's partial_fit", "event": "one event"}
_PARTS = {
    "input checks": "reading X, y and the ids",
    "single-task fit": "summing up the task's rows",
    "code": "placing it on the basis",
    "accumulation": "adding it to the shared sums",
    "basis solve": "updating the basis",
    "calibration": "refits to all tasks",
    "groupings": "their levels' effects",
    "trees": "scoring the rows",
    "time": "the paths' filters",
    "prediction": "predict_one, before learning",
}


def profile(report: Report, ax: Any = None) -> Any:
    """Latency along the stream, with the split of the time beside it. Of many tasks, each band's median and maximum."""
    if not isinstance(report, Report):
        raise TypeError(f"report must come from ellafast.profile, but is a {type(report).__name__}")
    ax, micro = axes(ax, width=9), report.latencies * 1e6
    bands = np.array_split(micro, min(len(micro), MOST_MARKS))
    ends, entries = np.cumsum([len(band) for band in bands]), []
    each = f"{len(bands[0])}" if len(bands[0]) == len(bands[-1]) else f"{len(bands[-1])} or {len(bands[0])}"
    if is_banded := len(bands) < len(micro):
        slowest = ax.plot(ends, [band.max() for band in bands], ".", color="C1", markersize=3)[0]
        entries.append((slowest, f"the slowest of {each} {report.unit}s in a row"))
    typical = ax.plot(ends, [np.median(band) for band in bands], ".", color="C0", markersize=4)[0]
    entries.append((typical, "their median" if is_banded else _CALLS[report.unit]))
    middle = ax.axhline(np.median(micro), color="0.3", linestyle="--", linewidth=1)
    entries.append((middle, f"median of all, {np.median(micro):,.1f} µs"))
    ax.set(
        xlabel=f"{report.unit}s learned",
        ylabel="latency (µs)",
        yscale="log",
        ylim=(micro.min() / 1.5, micro.max() * 1.5),
    )
    ax.set_title(report.model if len(report.model) < 60 else f"{report.model[:58]}…", fontsize=10, **AS_TYPED)
    blank = ax.plot([], [], " ")[0]
    entries += [(blank, ""), (blank, "Share of the total time")]
    for name, seconds in report.parts.items():
        meaning = f": {_PARTS[name]}" if name in _PARTS else ""
        entries.append((blank, f"{seconds / report.latencies.sum():.0%} {name}{meaning}"))
    legend(ax, entries)
    return ax
