"""Pictures of the basis, the codes and the coefficients."""

from typing import Any

import numpy as np

from .._facade.learned import CoefficientReport
from ._style import AS_TYPED, MOST_MARKS, MOST_NAMES, axes, legend, name_rows, short

_EXTREMES = 5  # tasks named at each end


def _coefficients(model: Any, label: Any) -> tuple[list[Any], list[str], CoefficientReport]:
    tasks, names, models = model._coefficients()
    if not tasks:
        raise ValueError("the model has no tasks to draw")
    chosen = models if len(models) == 1 else [report for report in models if report.label == label]
    if not chosen:
        raise ValueError(f"label must be one of the classes {[report.label for report in models]}, not {label!r}")
    return tasks, names, chosen[0]


def _heat_map(ax: Any, values: np.ndarray, height: int, meaning: str) -> None:
    if values.shape[1] == 0:
        ax.text(0.5, 0.5, "no shared components", ha="center", transform=ax.transAxes)
        ax.set(xticks=[], ylim=(height - 0.5, -0.5))
        return
    top, k = float(np.percentile(np.abs(values), 99)) or 1.0, values.shape[1]
    extent = (-0.5, k - 0.5, height - 0.5, -0.5)
    image = ax.imshow(values, cmap="RdBu_r", vmin=-top, vmax=top, aspect="auto", interpolation="nearest", extent=extent)
    ax.figure.colorbar(image, ax=ax, label=meaning)
    ax.set(xlabel="component", xticks=range(0, k, 1 + k // 16))


def basis(model: Any, ax: Any = None, *, label: Any = None) -> Any:
    """The basis by feature name: of many features, the 40 that weigh most. An estimator's is standardised."""
    _, names, report = _coefficients(model, label)
    shown = np.sort(np.argsort(-(report.basis**2).sum(axis=1), kind="stable")[:MOST_NAMES])
    ax = axes(ax, len(shown))
    _heat_map(ax, report.basis[shown], len(shown), "weight" if report.errors is None else "weight, standardised")
    name_rows(ax, [names[a] for a in shown])
    ax.set_title("Basis" if len(shown) == len(names) else f"Basis: {len(shown)} of {len(names)} coefficients")
    return ax


def codes(model: Any, ax: Any = None, *, label: Any = None) -> Any:
    """The codes, with tasks grouped by their strongest component. Many tasks are averaged in bands."""
    tasks, _, report = _coefficients(model, label)
    size, order = np.sqrt((report.codes**2).mean(axis=0)), np.arange(len(tasks))
    values = report.codes / np.where(size > 0, size, 1)
    if values.shape[1]:
        strongest = np.abs(values).argmax(axis=1)
        order = np.lexsort((-values[order, strongest], strongest))
    edges = np.linspace(0, len(tasks), min(len(tasks), MOST_MARKS) + 1).round().astype(int)
    ax = axes(ax, len(tasks) if len(tasks) <= MOST_NAMES else 0)
    _heat_map(
        ax, np.add.reduceat(values[order], edges[:-1]) / np.diff(edges)[:, None], len(tasks), "code, standardised"
    )
    if len(tasks) <= MOST_NAMES:
        name_rows(ax, [tasks[t] for t in order])
    else:
        ax.set_ylabel(f"{len(tasks):,} tasks, like ones together")
    ax.set_title("Codes")
    return ax


def _name_extremes(ax: Any, tasks: list[Any], values: np.ndarray, ranks: np.ndarray) -> None:
    """Beside the axes, each with a line to its mark."""
    line = {"arrowstyle": "-", "color": "0.75", "linewidth": 0.5, "relpos": (0, 0.5)}
    for place in range(_EXTREMES):
        for at, height in ((place, 0.02 + 0.05 * place), (-1 - place, 0.98 - 0.05 * place)):
            look = {"textcoords": "axes fraction", "va": "center", "fontsize": 8, "arrowprops": line, **AS_TYPED}
            ax.annotate(short(tasks[at]), (values[at], ranks[at]), (1.02, height), **look)


def coefficient(model: Any, feature: Any, ax: Any = None, *, label: Any = None) -> Any:
    """One coefficient across tasks, sorted, with 90% intervals and the population's on the estimators.

    Up to 40 tasks are all named, and of more the five at each end.
    `feature` is one of `feature_names_`, a position among them, or "(intercept)".
    """
    tasks, names, report = _coefficients(model, label)
    if str(feature) in names:
        a = names.index(str(feature))
    elif isinstance(feature, int | np.integer) and 0 <= feature < len(names):
        a = int(feature)
    else:
        raise ValueError(f"feature must be one of {names[:20]} or a position, not {feature!r}")
    order, named = np.argsort(report.thetas[:, a], kind="stable"), len(tasks) <= MOST_NAMES
    ranks = np.linspace(0, len(tasks) - 1, min(len(tasks), MOST_MARKS)).round().astype(int)
    ranks = ranks if named else np.union1d(ranks, np.r_[:_EXTREMES, len(tasks) - _EXTREMES : len(tasks)])
    shown = order[ranks]
    ax, values, entries = axes(ax, len(tasks) if named else 20, 7), report.thetas[shown, a], []
    if report.errors is not None and report.population is not None:
        reach, population = 1.645 * report.errors[shown, a], report.population[a]
        bars = ax.hlines(ranks, values - reach, values + reach, alpha=0.45, linewidth=1.5 if named else 0.6)
        middle = ax.axvline(population, color="0.3", linestyle="--", linewidth=1)
        entries = [(bars, "90% interval"), (middle, f"population, {population:.3g}")]
    ax.plot(values, ranks, "o", color="C0", markersize=4 if named else 1.5)
    if entries:
        legend(ax, entries, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    if named:
        name_rows(ax, [tasks[t] for t in shown])
    else:
        _name_extremes(ax, [tasks[t] for t in shown], values, ranks)
        ax.set_ylabel(f"{len(tasks):,} tasks, sorted" + (f" ({len(ranks)} shown)" if len(ranks) < len(tasks) else ""))
    ax.set_xlabel(names[a] if names[a] == "(intercept)" else f"coefficient of {short(names[a])}", **AS_TYPED)
    return ax
