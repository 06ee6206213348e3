"""Table 1: accuracy, relative to GO-MTL."""

from collections import Counter
from typing import Any

import numpy as np

from ..report import markdown_table
from .run import Run
from .search import ELLAS, RECODING, accuracies, choose, choose_for_ella, describe, in_orders, methods
from .sets import TaskSet

_COLUMNS = ("GO-MTL", "ELLA", "OMTL", "STL")
_METHODS = ("GO-MTL", *ELLAS, "OMTL", "STL")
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
    shared = None if method in ELLAS else choose(method, tasks, tasks.splits, run.quick)
    settings, found = [], []
    for number, halves in enumerate(run.progress(tasks.splits, f"{method} on {tasks.name}")):
        settings.append(shared or choose_for_ella(method, tasks, number, run.quick))
        ordered = in_orders([halves], run.orders, seed=1 + number) if method in (*ELLAS, "OMTL") else [halves]
        found.append(accuracies(method, tasks, settings[-1], ordered))
    return {"settings": settings, "accuracy": found}


def _accuracy_rows(tasks: TaskSet, found: dict[str, Any]) -> list[list[str]]:
    batch = np.array(found["GO-MTL"]["accuracy"])
    shares = {method: tasks.relative(found[method]["accuracy"], batch) for method in found}
    cells = {method: f"{share.mean():.2f} ± {share.std():.1f}%" for method, share in shares.items()}
    name = f"{tasks.name}, {'AUC' if tasks.learner == 'logistic' else 'RMSE'}"
    others = (cells.get(method, "–") for method in _COLUMNS[1:])
    return [
        [name, f"{abs(batch.mean()):#.4g} ± {batch.std():.3f}", *others, f"{shares['ELLA'].min():.2f}%"],
        [f"with `recode={ELLAS[RECODING]['recode']}`", "", cells[RECODING], "", "", f"{shares[RECODING].min():.2f}%"],
    ]


def _settings_row(tasks: TaskSet, found: dict[str, Any]) -> list[str]:
    row = [tasks.name]
    for method in _METHODS:
        described = [describe(setting) for setting in found[method]["settings"]] if method in found else ["–"]
        ((commonest, count),) = Counter(described).most_common(1)
        row.append(f"{commonest} ({count} of {len(described)} splits)" if method in ELLAS else commonest)
    return row


def measure(run: Run) -> dict[str, Any]:
    results, rows, settings, header = {}, [], [], ["data", *_COLUMNS, "ELLA's worst order"]
    for tasks in run.sets:
        if tasks.splits:
            tried = run.progress([*methods(tasks), RECODING], tasks.name)
            found = results[tasks.name] = {method: _evaluate(run, tasks, method) for method in tried}
            settings.append(_settings_row(tasks, found))
        rows += _accuracy_rows(tasks, found) if tasks.splits else [tasks.blank_row(len(header))]
        rows.append([*published_row(tasks, _PUBLISHED), ""])
    run.publish(
        "accuracy",
        markdown_table(header, rows),
        "The settings that were chosen; for ELLA, the commonest:",
        markdown_table(["data", *_METHODS], settings),
    )
    return results
