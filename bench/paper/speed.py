"""Table 2: running time, relative to GO-MTL."""

from typing import Any

import numpy as np

from ..data import by_task
from ..report import markdown_table
from .accuracy import published_row
from .run import Run, seconds
from .search import build, methods
from .sets import TaskSet

_SPEEDUPS = [(method, what) for method in ("ELLA", "OMTL", "STL") for what in ("all tasks", "new task")]
_PUBLISHED = {
    "land mine": ("231 s", "1,350", "39,150", "22", "638", "3,342", "96,918"),
    "faces (stand-in)": ("2,200 s", "1,828", "38,400", "948", "19,900", "8,511", "178,719"),
    "synthetic": ("1,300 s", "5,026", "502,600", "–", "–", "156,489", "1,600,000"),
    "schools": ("715 s", "2,721", "378,219", "–", "–", "36,000", "5,000,000"),
}
_REPEATS = 4  # the least of them counts, which leaves out a first one that compiles


def _time_split(tasks: TaskSet, chosen: dict[str, Any], number: int) -> dict[str, float]:
    train, found = tasks.splits[number][0], {}
    for method in methods(tasks):
        model = build(method, tasks, chosen[method]["settings"][number])
        found[f"{method}, all tasks"] = min(seconds(model.fit, *train) for _ in range(_REPEATS))
        found[f"{method}, new task"] = found[f"{method}, all tasks"] / (1 if method == "GO-MTL" else tasks.count)
        if method == "GO-MTL":
            found["rounds"] = len(model.objective_) - 1
    parts = by_task(train)

    def stream() -> None:
        model = build("ELLA", tasks, chosen["ELLA"]["settings"][number])
        for task, (X, y, _) in enumerate(parts):
            model.partial_fit(X, y, task)

    found["ELLA, new task"] = min(seconds(stream) for _ in range(_REPEATS)) / tasks.count
    return found


def _row(tasks: TaskSet, found: dict[str, np.ndarray]) -> list[str]:
    batch = found["GO-MTL, all tasks"]
    row = [tasks.name, f"{1e3 * batch.mean():,.1f} ms, rounds: {found['rounds'].mean():.0f}"]
    for key in map(", ".join, _SPEEDUPS):
        if key in found:
            speedups = batch / found[key]
            digits = int(speedups.mean() < 20)
            row.append(f"{speedups.mean():,.{digits}f} ± {speedups.std():,.{digits}f}")
        else:
            row.append("–")
    return row


def measure(run: Run) -> dict[str, Any]:
    results, rows, header = {}, [], ["data", "GO-MTL", *map(", ".join, _SPEEDUPS)]
    for tasks in run.sets:
        if chosen := run.chosen(tasks):
            times = [
                _time_split(tasks, chosen, number) for number in run.progress(range(len(tasks.splits)), tasks.name)
            ]
            results[tasks.name] = {key: np.array([found[key] for found in times]) for key in times[0]}
        rows.append(_row(tasks, results[tasks.name]) if chosen else tasks.blank_row(len(header)))
        rows.append(published_row(tasks, _PUBLISHED))
    run.publish("speed", markdown_table(header, rows))
    return results
