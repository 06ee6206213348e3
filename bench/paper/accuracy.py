"""Table 1: accuracy, relative to GO-MTL."""

from collections import Counter
from typing import Any

import numpy as np

from ..report import markdown_table
from .run import Run
from .search import accuracies, choose, choose_for_ella, describe, in_orders, methods
from .sets import TaskSet

_COLUMNS = ("GO-MTL", "ELLA", "OMTL", "STL")
_PUBLISHED = {
    "land mine": ("0.7802 ± 0.013", "99.73 ± 0.7%", "82.2 ± 3.0%", "97.97 ± 1.5%"),
    "faces (stand-in)": ("0.6577 ± 0.021", "99.37 ± 3.1%", "97.58 ± 3.8%", "97.34 ± 3.9%"),
    "synthetic": ("1.084 ± 0.006", "97.74 ± 2.7%", "–", "92.91 ± 1.5%"),
    "schools": ("10.10 ± 0.066", "98.90 ± 1.5%", "–", "97.20 ± 0.4%"),
}


def published_row(tasks: TaskSet, table: dict[str, tuple[str, ...]]) -> list[str]:
    label = "paper, on its own faces" if "stand-in" in tasks.name else "paper"
    return [f"*{cell}*" for cell in (label, *table[tasks.name])]


def _evaluate(run: Run, tasks: TaskSet, method: str) -> dict[str, Any]:
    """A setting for each split, and accuracies as (splits, orders)."""
    shared = None if method == "ELLA" else choose(method, tasks, tasks.splits, run.quick)
    settings, found = [], []
    for number, halves in enumerate(run.progress(tasks.splits, f"{method} on {tasks.name}")):
        settings.append(shared or choose_for_ella(tasks, number, run.quick))
        ordered = in_orders([halves], run.orders, seed=1 + number) if method in ("ELLA", "OMTL") else [halves]
        found.append(accuracies(method, tasks, settings[-1], ordered))
    return {"settings": settings, "accuracy": found}


def _accuracy_row(tasks: TaskSet, found: dict[str, Any]) -> list[str]:
    batch = np.array(found["GO-MTL"]["accuracy"])
    metric = "AUC" if tasks.learner == "logistic" else "RMSE"
    row = [f"{tasks.name}, {metric}", f"{abs(batch.mean()):#.4g} ± {batch.std():.3f}"]
    for method in _COLUMNS[1:]:
        shares = tasks.relative(found[method]["accuracy"], batch) if method in found else None
        row.append("–" if shares is None else f"{shares.mean():.2f} ± {shares.std():.1f}%")
    return row


def _settings_row(tasks: TaskSet, found: dict[str, Any]) -> list[str]:
    row = [tasks.name]
    for method in _COLUMNS:
        described = [describe(setting) for setting in found[method]["settings"]] if method in found else ["–"]
        ((commonest, count),) = Counter(described).most_common(1)
        row.append(f"{commonest} ({count} of {len(described)} splits)" if method == "ELLA" else commonest)
    return row


def measure(run: Run) -> dict[str, Any]:
    results, rows, settings = {}, [], []
    for tasks in run.sets:
        if tasks.splits:
            found = {method: _evaluate(run, tasks, method) for method in run.progress(methods(tasks), tasks.name)}
            results[tasks.name] = found
            settings.append(_settings_row(tasks, found))
        rows += [_accuracy_row(tasks, found) if tasks.splits else tasks.blank_row(5), published_row(tasks, _PUBLISHED)]
    run.publish(
        "accuracy",
        markdown_table(["data", *_COLUMNS], rows),
        "The settings that were chosen; for ELLA, the commonest:",
        markdown_table(["data", *_COLUMNS], settings),
    )
    return results
