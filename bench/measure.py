"""Tasks to time on, and the clocks and gauges that the benchmarks share."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

# With this set, every benchmark runs at a tiny size: enough to show that it still works.
SMALL = bool(os.environ.get("ELLAFAST_BENCH_SMALL"))
ROOT = Path(__file__).resolve().parents[1]

Task = tuple[np.ndarray, np.ndarray]


def correlated_tasks(learner: str, d: int, k: int, rows: int, count: int, seed: int = 0) -> list[Task]:
    """Tasks whose features are correlated and differ in spread and offset, which is what makes CG work hard."""
    rng, p = np.random.default_rng(seed), d - 1
    components, blend = rng.normal(0, (8 / (d * k)) ** 0.5, (k, p)), np.eye(p) + rng.normal(0, 0.5 / d**0.5, (p, p))
    tasks = []
    for _ in range(count):
        code = rng.normal(size=k) * rng.permutation(np.arange(k) < max(1, k // 2))
        X = rng.normal(0, 0.3, p) + rng.uniform(0.5, 1.5, p) * (rng.normal(size=(rows, p)) @ blend)
        score = X @ (code @ components)
        tasks.append((X, score + rng.normal(size=rows) if learner == "linear" else 1.0 * (rng.logistic(score) > 0)))
    return tasks


def seconds(function: Callable[[], Any], repeats: int = 1) -> float:
    """The quickest of some runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def in_turns(repeats: int, *functions: Callable[[], Any]) -> list[float]:
    """The quickest run of each. They take turns, so that a slow spell of the machine falls on all alike."""
    return np.min([[seconds(function) for function in functions] for _ in range(repeats)], axis=0).tolist()


def step_times(model: Any, tasks: Sequence[Task], first_id: int = 0) -> np.ndarray:
    """The seconds of each `partial_fit`, each with a new id."""
    times, learn, now = np.empty(len(tasks)), model.partial_fit, time.perf_counter
    for t, (X, y) in enumerate(tasks):
        task, start = first_id + t, now()
        learn(X, y, task)
        times[t] = now() - start
    return times


def resident_bytes() -> tuple[int, int]:
    """This process's resident memory now, and at its peak. Linux only."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(status["VmRSS"].split()[0]), 1024 * int(status["VmHWM"].split()[0])


def in_new_process(code: str, **environment: str | None) -> tuple[float, str]:
    """Wall time and output. A variable set to None is removed."""
    variables = {name: value for name, value in (os.environ | environment).items() if value is not None}
    # The checkout goes last on the path: under asv, the ellafast to measure is the installed one.
    command = [sys.executable, "-P", "-c", f"import sys; sys.path.append({str(ROOT)!r})\n{code}"]
    start = time.perf_counter()
    done = subprocess.run(command, env=variables, stdout=subprocess.PIPE, text=True, check=True)
    return time.perf_counter() - start, done.stdout


def duration(value: float) -> str:
    scale, unit = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "µs")
    return f"{value * scale:.3g} {unit}" if value * scale < 999 else f"{value * scale:,.0f} {unit}"
