"""Where the time of each `partial_fit` goes, on your own tasks."""

import copy
import dataclasses
import time
from typing import Any

import numpy as np

from ._input.ids import group_rows
from ._input.libraries import take_rows
from ._jit.clock import CALIBRATE, CHECKS, LAST
from ._jit.events import time_compiler

__all__ = ["Report", "profile"]

_PARTS = ("input checks", "single-task fit", "code", "accumulation", "basis solve", "calibration")
_WARM_UP = 8  # tasks


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:7.1f} {unit:2}"


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Report:
    """The result of `profile`. All times are in seconds."""

    model: str
    tasks: list[Any]
    latencies: np.ndarray  # one a task, around the whole call
    parts: dict[str, float]  # summed over the tasks
    compile_time: float  # compiling kernels or loading them from the cache; in no other figure

    def to_dict(self) -> dict[str, Any]:
        """Plain Python values. `total` is the sum of the latencies."""
        median, p90, p99, most = np.percentile(self.latencies, [50, 90, 99, 100]).tolist()
        spread = {"median": median, "p90": p90, "p99": p99, "max": most, "total": float(self.latencies.sum())}
        each = {"tasks": list(self.tasks), "latencies": self.latencies.tolist()}
        return {"model": self.model, **spread, "parts": dict(self.parts), "compile_time": self.compile_time, **each}

    def __repr__(self) -> str:
        figures, count = self.to_dict(), len(self.tasks)
        labels = {"median": "median", "p90": "90th percentile", "p99": "99th percentile", "max": "maximum"}
        lines = [f"{self.model}, {count:,} tasks", "", "latency per task"]
        lines += [f"  {label:17}{_duration(figures[name])}" for name, label in labels.items()]
        lines += ["", "mean per task"]
        for name, seconds in [*self.parts.items(), ("whole call", figures["total"])]:
            lines.append(f"  {name:17}{_duration(seconds / count)}{seconds / figures['total']:6.0%}")
        return "\n".join([*lines, "", f"{'compile time, apart':19}{_duration(self.compile_time)}"])


def _stream(model: Any, calls: list[tuple[Any, ...]], first: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, float]:
    """Latencies and the clock, in nanoseconds, and the seconds spent in the compiler."""
    model, latencies, compiling = copy.deepcopy(model), [], [0.0]
    model._clock = clock = np.zeros(CALIBRATE + 1, np.int64)
    learn, now, options = model.partial_fit, time.perf_counter_ns, first
    with time_compiler(compiling.append):
        for X, y, task, name in calls:
            clock[LAST] = start = now()
            try:
                learn(X, y, task, **options)
            except ValueError as error:
                raise ValueError(f"in the rows of task {name!r}, counted from its first: {error}") from error
            end = now()
            clock[CHECKS] += end - clock[LAST]  # the way back out of the facade
            latencies.append(end - start)
            options = {}
    return np.array(latencies), clock, sum(compiling)


def profile(model: Any, X: Any, y: Any, task: Any = None) -> Report:
    """Stream tasks through a copy of `model`, one `partial_fit` each, and time every call.

    The parts are read from a clock inside the kernels that `partial_fit` always runs. For an
    estimator with a `task_column`, leave `task` out.
    """
    if not hasattr(model, "_first_call"):
        raise TypeError(f"model must be an ELLA, ELLARegressor or ELLAClassifier, not a {type(model).__name__}")
    X, y = (part if hasattr(part, "shape") else np.asarray(part) for part in (X, y))
    if len(y) != X.shape[0] or len(y) == 0:
        raise ValueError(f"X and y need the same, positive number of rows, but have {X.shape[0]} and {len(y)}")
    ids, first = model._first_call(X, y, task)
    groups = group_rows(ids, len(y))
    parts = [groups.rows_of(t) for t in range(len(groups.ids))]
    calls = [
        (take_rows(X, rows), take_rows(y, rows), None if task is None else t, t) for t, rows in zip(groups.ids, parts)
    ]
    compile_time = _stream(model, calls[:_WARM_UP], first)[2]
    latencies, clock, late = _stream(model, calls, first)
    if late:  # a later task needed another kernel
        latencies, clock, _ = _stream(model, calls, first)
    spent = {name: ticks / 1e9 for name, ticks in zip(_PARTS, clock[LAST + 1 :].tolist()) if ticks}
    return Report(repr(model), groups.ids, latencies / 1e9, spent, compile_time + late)
