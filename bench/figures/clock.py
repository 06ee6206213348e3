"""What a clock costs: a new row beside one with no clock, late beside early, and fits of many series."""

import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .. import panels
from ..measure import SMALL, duration, in_new_process, resident_bytes, seconds
from ..panels import Panel
from ..report import Page

EARLY, LATE = (30, 90) if SMALL else (100, 100_000)
SHAPES = ((200, 30), (20, 30), (200, 3)) if SMALL else ((100_000, 100), (10_000, 100), (100_000, 10))  # series, steps
_TURNS = 2 if SMALL else 12


def _feeder(model: Any, frame: pd.DataFrame, tasks: int, steps: int) -> Callable[[], float]:
    """Fits all but the last steps. Each call then learns `steps` more, row by row, and gives the seconds a row."""
    X, y, batch = frame.drop(columns="y"), frame["y"], tasks * steps
    start = len(y) - (_TURNS + 1) * batch
    learn = model.fit(X[:start], y[:start]).learn_one
    rows = X[start:].to_dict("records")
    events = zip(rows, y[start:].tolist())

    def feed() -> float:
        turn = list(itertools.islice(events, batch))
        return seconds(lambda: [learn(row, target) for row, target in turn]) / batch

    feed()  # loads the kernels
    return feed


def _in_turns(*feeders: Callable[[], float]) -> list[float]:
    """The median turn of each, which leaves out a calibration but not what is done once a step."""
    return np.median([[feed() for feed in feeders] for _ in range(_TURNS)], axis=0).tolist()


def new_row(grouped: bool) -> list[float]:
    """The seconds of `learn_one` with a clock, and on the same rows without their time."""
    tasks = 20 if SMALL else 1000
    panel = panels.synthetic(tasks, EARLY + _TURNS + 1, tasks // 10 * grouped)
    timeless = panels.estimator(panel, time_column=None), panel.frame.drop(columns="time")
    return _in_turns(_feeder(panels.estimator(panel), panel.frame, tasks, 1), _feeder(*timeless, tasks, 1))


def late_row() -> list[float]:
    """The seconds of `learn_one` after many steps, and after few. The clock is a number, as dates end in 9999."""
    tasks, steps = (5 if SMALL else 20), 4

    def feeder(age: int) -> Callable[[], float]:
        panel = panels.synthetic(tasks, age + (_TURNS + 1) * steps)
        frame = panel.frame.assign(time=np.arange(len(panel.frame)) // tasks)
        return _feeder(panels.estimator(panel, season_length=12), frame, tasks, steps)

    return _in_turns(feeder(LATE), feeder(EARLY))


def _fitter(panel: Panel) -> Callable[[], Any]:
    model, X, y = panels.estimator(panel), panel.frame.drop(columns="y"), panel.frame["y"]
    return lambda: model.fit(X, y)


def fit_cost(tasks: int, steps: int) -> list[float]:
    """The seconds of a fit, and the bytes at its peak beyond those of the table."""
    _fitter(panels.synthetic(min(tasks, 200), steps))()  # loads the kernels
    fit = _fitter(panels.synthetic(tasks, steps))
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak of making the data
    before = resident_bytes()[0]
    time, peak = seconds(fit), resident_bytes()[1] - before
    return [time if SMALL else min(time, seconds(fit)), peak]


def fit_costs() -> list[list[float]]:
    """For each of the shapes, in a process whose memory no earlier fit has touched."""
    code = "from bench.figures.clock import fit_cost; print(fit_cost{})"
    return [fit_cost(*shape) if SMALL else json.loads(in_new_process(code.format(shape))[1]) for shape in SHAPES]


def write(page: Page) -> None:
    rows = [
        [what, duration(own), f"{beside}: {duration(other)}", f"{own / other:.2f}"]
        for what, beside, (own, other) in [
            ("with a clock", "with none", new_row(False)),
            ("with a clock and a grouping", "with the grouping alone", new_row(True)),
            (f"at step {LATE:,}", f"at step {EARLY}", late_row()),
        ]
    ]
    note = (
        "Simulated series with a trend, a season and noise, whose rows arrive as dicts in order of time. The first two "
        "lines have 1,000 monthly series, and the grouping has 100 levels. The last has 20 series with numbered steps."
    )
    page.table("forecasting.md", "clock-row", ["`learn_one`", "a row", "beside", "ratio"], rows, note)
    costs, rows = fit_costs(), []
    for (tasks, steps), (time, peak) in zip(SHAPES, costs):
        ratios = [f"{large / max(own, 1e-9):.1f}" if rows else "" for large, own in zip(costs[0], (time, peak))]
        rows.append([f"{tasks:,}", steps, duration(time), f"{peak / 1e6:,.0f} MB", *ratios])
    header = ["series", "steps", "`fit`", "peak memory beyond the table", "first line's time over this", "its memory"]
    page.table("forecasting.md", "clock-scale", header, rows, "Simulated monthly series, on one thread.")
