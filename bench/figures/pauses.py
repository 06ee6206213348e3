"""The longest pauses of a stream of single events, with calibrations in its calls and beside it."""

import gc
import json
import time
from typing import Any

import numpy as np

from ellafast import ELLAClassifier, ELLARegressor

from ..measure import SMALL, duration, in_new_process
from ..report import Page
from .serving import EVENTS, draw_events

FAMILIES = ("squared_error", "poisson", "two classes")
WAYS = (True, "background", False)
_FEATURES, _AT_A_TIME = 6, 200  # events; so few are made at a time that the stream hardly rests


def _stream(family: str, way: Any, events: int) -> np.ndarray:
    """The seconds of each event."""
    rng, times, now = np.random.default_rng(0), np.zeros(events), time.perf_counter
    thetas = rng.normal(0.3, 0.5, (max(events // 100, 2), _FEATURES))
    model = ELLAClassifier() if family.endswith("classes") else ELLARegressor(loss=family)
    model.set_params(unknown_task="population", auto_refine=way)
    model.fit(*map(list, zip(*draw_events(family, thetas, 100, rng))))
    for first in range(0, events, _AT_A_TIME):
        for at, (row, y, task) in enumerate(draw_events(family, thetas, min(_AT_A_TIME, events - first), rng), first):
            start = now()
            model.predict_one(row, task)
            model.learn_one(row, y, task)
            times[at] = now() - start
    return times


def pauses(family: str, way: Any, events: int) -> dict[str, float]:
    _stream(family, True, min(events, 5000))  # loads the kernels
    gc.collect()  # or the imports would leave a full collection due
    times = _stream(family, way, events)
    return {"mean": times.mean(), "rare": float(np.percentile(times, 99.9)), "longest": times.max()}


def pauses_apart(family: str, way: Any, events: int = EVENTS) -> dict[str, float]:
    code = f"import json, bench.figures.pauses as p; print(json.dumps(p.pauses({family!r}, {way!r}, {events})))"
    return pauses(family, way, events) if SMALL else json.loads(in_new_process(code)[1])


def write(page: Page, events: int | None = None) -> None:
    events, rows = events or EVENTS, []
    for family in FAMILIES:
        found = {way: pauses_apart(family, way, events) for way in WAYS}
        rows += [
            [family, f"`{way!r}`", *map(duration, own.values()), f"{own['longest'] / found[True]['longest']:.1%}"]
            for way, own in found.items()
        ]
    note = (
        f"{events:,} events of {max(events // 100, 2):,} tasks and {_FEATURES} features, each predicted and then "
        "learned, with no rest. The calibration is the longest pause under `True`, the default. Under `False` there "
        "is none, so its pauses are those of the machine, of growing storage and of packing kept rows."
    )
    header = ["loss", "`auto_refine`", "mean event", "99.9th percentile", "longest pause", "share of a calibration"]
    page.table("performance.md", "pauses", header, rows, note)
