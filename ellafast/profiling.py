"""Where the time of each `partial_fit` or event goes, on your own tasks."""

import copy
import dataclasses
import time
from typing import Any

import numpy as np

from ._input.checks import check_flag
from ._input.ids import group_rows
from ._input.libraries import take_rows
from ._jit.clock import CHECKS, LAST
from ._jit.events import time_compiler

__all__ = ["Report", "profile"]

_PARTS: tuple[str, ...] = ("input checks", "single-task fit", "code", "accumulation", "basis solve", "calibration")
_PARTS += ("groupings", "trees", "time", "prediction")  # a clock's slots: the terms' `phases`, and one of our own
_PREDICTION = len(_PARTS)
_WARM_UP = 8  # calls


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:7.1f} {unit:2}"


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Report:
    """The result of `profile`. All times are in seconds."""

    model: str
    tasks: list[Any]  # of each call
    latencies: np.ndarray  # one a call, around the whole of it
    parts: dict[str, float]  # summed over the calls
    compile_time: float  # compiling kernels or loading them from the cache; in no other figure
    unit: str = "task"  # what a call brought: a "task" or an "event"

    def to_dict(self) -> dict[str, Any]:
        """Plain Python values. `total` is the sum of the latencies."""
        median, p90, p99, most = np.percentile(self.latencies, [50, 90, 99, 100]).tolist()
        spread = {"median": median, "p90": p90, "p99": p99, "max": most, "total": float(self.latencies.sum())}
        each = {"unit": self.unit, "tasks": list(self.tasks), "latencies": self.latencies.tolist()}
        return {"model": self.model, **spread, "parts": dict(self.parts), "compile_time": self.compile_time, **each}

    def __repr__(self) -> str:
        figures, count = self.to_dict(), len(self.tasks)
        labels = {"median": "median", "p90": "90th percentile", "p99": "99th percentile", "max": "maximum"}
        lines = [f"{self.model}, {count:,} {self.unit}s", "", f"latency per {self.unit}"]
        lines += [f"  {label:17}{_duration(figures[name])}" for name, label in labels.items()]
        lines += ["", f"mean per {self.unit}"]
        for name, seconds in [*self.parts.items(), ("whole call", figures["total"])]:
            lines.append(f"  {name:17}{_duration(seconds / count)}{seconds / figures['total']:6.0%}")
        return "\n".join([*lines, "", f"{'compile time, apart':19}{_duration(self.compile_time)}"])


def _stream(
    model: Any, calls: list[tuple[Any, ...]], first: dict[str, Any], events: bool
) -> tuple[np.ndarray, np.ndarray, float]:
    """Latencies and the clock, in nanoseconds, and the seconds spent in the compiler."""
    model, compiling = copy.deepcopy(model), [0.0]
    latencies: list[int] = []
    if events and model.unknown_task in ("warn", "error"):
        model.unknown_task = "population"
    model._clock = clock = np.zeros(_PREDICTION + 1, np.int64)
    learn, now, options = model.learn_one if events else model.partial_fit, time.perf_counter_ns, first
    with time_compiler(compiling.append):
        for X, y, task, name in calls:
            predicts, start = events and model._state is not None, now()
            try:
                if predicts:
                    model.predict_one(X, task)
                clock[LAST] = predicted = now() if predicts else start
                learn(X, y, task, **options)
            except ValueError as error:
                place = (
                    f"in row {len(latencies)}" if events else f"in the rows of task {name!r}, counted from its first"
                )
                raise ValueError(f"{place}: {error}") from error
            end = now()
            clock[CHECKS] += end - clock[LAST]  # the way back out of the facade
            clock[_PREDICTION] += predicted - start
            latencies.append(end - start)
            options = {}
    return np.array(latencies), clock, sum(compiling)


def _single_rows(X: Any) -> list[Any]:
    """As a service would have them: dicts for a frame, and lists for an array."""
    for name in ("to_dicts", "to_pylist", "tolist"):
        if hasattr(type(X), name):
            return getattr(X, name)()
    if not hasattr(X, "to_dict"):
        raise TypeError(f"with events=True, X must be a frame or a dense array, not a {type(X).__name__}")
    return X.to_dict("records")


def profile(model: Any, X: Any, y: Any, task: Any = None, *, events: bool = False) -> Report:
    """Stream tasks through a copy of `model`, one `partial_fit` each, and time every call.

    With `events`, an estimator gets the rows in their order instead, each by `predict_one` and then `learn_one`.
    The parts are read from a clock inside the kernels that always run. For an estimator with a `task_column`, leave
    `task` out.
    """
    if not hasattr(model, "_first_call"):
        raise TypeError(f"model must be an ELLA, ELLARegressor or ELLAClassifier, not a {type(model).__name__}")
    if check_flag("events", events) and not hasattr(model, "learn_one"):
        raise TypeError(f"events=True needs an ELLARegressor or ELLAClassifier, not a {type(model).__name__}")
    X, y = (part if hasattr(part, "shape") else np.asarray(part) for part in (X, y))
    if len(y) != X.shape[0] or len(y) == 0:
        raise ValueError(f"X and y need the same, positive number of rows, but have {X.shape[0]} and {len(y)}")
    ids, first = model._first_call(X, y, task)
    groups = group_rows(ids, len(y))
    if events:
        tasks = [groups.ids[t] for t in np.broadcast_to(groups.spread(np.arange(len(groups.ids))), len(y))]
        rows: Any = zip(_single_rows(X), np.asarray(y).ravel().tolist())
    else:
        tasks = groups.ids
        rows = ((take_rows(X, own), take_rows(y, own)) for own in map(groups.rows_of, range(len(tasks))))
    calls = [(*own, None if task is None else t, t) for own, t in zip(rows, tasks)]
    compile_time = _stream(model, calls[:_WARM_UP], first, events)[2]
    latencies, clock, late = _stream(model, calls, first, events)
    if late:  # a later call needed another kernel
        latencies, clock, _ = _stream(model, calls, first, events)
    spent = {name: ticks / 1e9 for name, ticks in zip(_PARTS, clock[LAST + 1 :].tolist()) if ticks}
    return Report(repr(model), tasks, latencies / 1e9, spent, compile_time + late, "event" if events else "task")
