"""Pictures of an estimator's predictions: along a column, and on one task's rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ._style import AS_TYPED, MOST_NAMES, axes, legend, name_rows, short

_MOST_CURVES = 20  # drawn when no tasks are named
_MOST_COLOURS = 10
_MOST_DOTS = 5000
_COVERAGE = 0.9


def check_estimator(model: Any) -> None:
    if not hasattr(model, "_effects"):
        raise TypeError(f"model must be an ELLARegressor or ELLAClassifier, not a {type(model).__name__}")


def along(ax: Any, values: np.ndarray, name: str) -> np.ndarray:
    """Label the horizontal axis, and return the values as Matplotlib takes them."""
    if values.dtype.kind == "m":
        values, name = values / np.timedelta64(1, "D"), f"{name} (days)"
    elif values.dtype.kind == "M":
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    ax.set_xlabel(name, **AS_TYPED)
    return values


def chosen_tasks(model: Any, tasks: Any) -> list[Any]:
    known = model.tasks_
    if tasks is None:
        return [known[t] for t in np.linspace(0, len(known) - 1, min(len(known), _MOST_CURVES)).round().astype(int)]
    is_one = isinstance(tasks, str | bytes) or not isinstance(tasks, Iterable)
    return [tasks] if is_one or (isinstance(tasks, tuple) and tasks in known) else list(tasks)


def effect(model: Any, column: Any, tasks: Any = None, ax: Any = None, *, label: Any = None) -> Any:
    """An estimator's `effect` of one column for the population, with some tasks' behind it.

    `tasks` is an id or a list of them, of which up to 10 are named. By default it is up to 20 of the model's.
    Of a category with many levels, the 20 lowest and the 20 highest are drawn.
    """
    check_estimator(model)
    chosen = chosen_tasks(model, tasks)
    name, values, curves = model._effects(column, [None, *chosen], label)
    meaning, is_named = model._meaning(label, per_unit=True), len(chosen) <= _MOST_COLOURS
    if has_levels := isinstance(values, list):
        shown = np.arange(len(values))
        if len(values) > MOST_NAMES:
            shown = np.argsort(curves[0], kind="stable")[
                np.r_[-1 : -MOST_NAMES // 2 - 1 : -1, MOST_NAMES // 2 - 1 : -1 : -1]
            ]
            name = f"{short(name)}: the highest and lowest of {len(values):,} levels"
        ax = axes(ax, len(shown), 7)
        name_rows(ax, ["(missing)" if values[at] is None else values[at] for at in shown])
        ax.set_ylim(len(shown) - 0.5, -0.5)
        ax.set_ylabel(name, **AS_TYPED)
        ax.set_xlabel(meaning, **AS_TYPED)
    else:
        ax = axes(ax, width=7)
        values = along(ax, values, short(name))
        ax.set_ylabel(meaning, **AS_TYPED)

    def draw(curve: np.ndarray, size: float, **look: Any) -> Any:
        if has_levels:
            return ax.plot(curve[shown], range(len(shown)), "o", markersize=2 + 2 * size, **look)[0]
        return ax.plot(values, curve, linewidth=size, marker="o" if len(values) < 4 else "", ms=2 + 2 * size, **look)[0]

    entries = [(draw(curves[0], 2.5, color="black", zorder=3), "population")]
    for t, (one, curve) in enumerate(zip(chosen, curves[1:])):
        line = draw(curve, 1.2, color=f"C{t}" if is_named else "C0", alpha=0.9 if is_named else 0.35)
        if is_named or t == 0:
            entries.append((line, short(one) if is_named else f"{len(chosen):,} of {len(model.tasks_):,} tasks"))
    legend(ax, entries)
    return ax


def task(model: Any, task: Any, X: Any, y: Any, ax: Any = None, *, column: Any = None, label: Any = None) -> Any:
    """One task's rows, its fit with a 90% interval, and the population's fit on the same rows.

    If X has the `task_column`, other tasks' rows are left out. The rows stand along `column`: by default a date, or
    else the only number that varies, or else in order of their fit. A regressor's interval is for a new
    observation, and a classifier's is for the probability of `label`.
    """
    check_estimator(model)
    fit = model._task_fit(task, X, y, column, label, _COVERAGE)
    ax, rows = axes(ax, width=7.5), np.linspace(0, len(fit.y) - 1, min(len(fit.y), _MOST_DOTS)).round().astype(int)
    x = along(ax, fit.values[rows], "rows, in order of their fit" if fit.column is None else short(fit.column))
    lower, upper = fit.bounds[rows].T
    if is_curve := len(np.unique(x)) > 1:
        band = ax.fill_between(x, lower, upper, color="C0", alpha=0.2, linewidth=0)
    else:
        band = ax.vlines(x, lower, upper, color="C0", alpha=0.2, linewidth=10)
    mark = {"marker": "" if is_curve else "_", "markersize": 14}
    entries = [
        (ax.plot(x, fit.y[rows], "o", color="0.15", markersize=3 if len(rows) < 300 else 1.5, zorder=4)[0], "rows"),
        (ax.plot(x, fit.own[rows], color="C0", zorder=3, **mark)[0], "its fit"),
        (band, f"{_COVERAGE:.0%} interval"),
        (ax.plot(x, fit.population[rows], "--", color="C1", linewidth=1.2, **mark)[0], "population"),
    ]
    ax.set_ylabel(model._meaning(label, target=getattr(y, "name", None) or "y"), **AS_TYPED)
    ax.set_title(short(task if isinstance(task, str) else f"task {task}"), **AS_TYPED)
    legend(ax, entries)
    return ax
