"""Figure 2: how a task's accuracy changes after it has been learned."""

from typing import Any

import numpy as np

from ..data import Tasks, by_task, task_aucs, task_rmses
from ..report import markdown_table, new_axes
from .run import Run
from .search import build
from .sets import TaskSet


def changes(model: Any, train: Tasks, test: Tasks, order: np.ndarray) -> np.ndarray:
    """Each task's accuracy at the end, less that just after it was learned, by position in the order."""
    parts, first = by_task(train), np.empty(len(test.y))
    for task in order.tolist():
        model.partial_fit(parts[task].X, parts[task].y, task)
        rows = test.task == task
        first[rows] = model.decision_function(test.X[rows], task)
    last = model.decision_function(test.X, test.task)
    if model.learner == "logistic":
        return (task_aucs(test.y, last, test.task) - task_aucs(test.y, first, test.task))[order]
    return (task_rmses(test.y, first, test.task) - task_rmses(test.y, last, test.task))[order]


def _by_position(run: Run, tasks: TaskSet, settings: list[dict[str, int]]) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    found = [
        changes(build("ELLA", tasks, settings[number]), *halves, rng.permutation(tasks.count))
        for number, halves in enumerate(run.progress(tasks.splits, tasks.name))
        for _ in range(2 * run.orders)
    ]
    return {"mean": np.nanmean(found, axis=0), "error": np.nanstd(found, axis=0) / np.sqrt(len(found))}


def measure(run: Run) -> dict[str, Any]:
    results, rows = {}, []
    figure, axes = new_axes(len(run.sets), 3.1, 3.0)
    for tasks, ax in zip(run.sets, axes):
        gain = "AUC gained" if tasks.learner == "logistic" else "RMSE shed"
        ax.set(title=tasks.name, xlabel="position in the sequence", ylabel=gain)
        if not (chosen := run.chosen(tasks)):
            ax.text(0.5, 0.5, "no data", ha="center")
            rows.append(tasks.blank_row(5))
            continue
        found = results[tasks.name] = _by_position(run, tasks, chosen["ELLA"]["settings"])
        mean, margin, positions = found["mean"], 2 * found["error"], np.arange(1, tasks.count + 1)
        ax.axhline(0, color="0.6", linewidth=0.8)
        ax.fill_between(positions, mean - margin, mean + margin, alpha=0.25, linewidth=0)
        ax.plot(positions, mean, ".-", linewidth=0.8, markersize=4)
        rows.append([f"{tasks.name}, {gain}", *(f"{part.mean():+.4f}" for part in np.array_split(mean, 4))])
    run.publish(
        "transfer",
        run.picture(figure, "Change in accuracy by position in the sequence, for each data set"),
        markdown_table(["data", "first quarter of the tasks", "second", "third", "last"], rows),
    )
    return results
