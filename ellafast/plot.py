"""Pictures of a model. Each function draws on the Matplotlib axes that it is given, or on new ones, and returns them.

With more than two classes, `label` says which class's model to draw.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._facade.learned import CoefficientReport
from ._tools.figures import new_axes, pyplot
from .profiling import Report

__all__ = ["basis", "codes", "coefficient", "profile"]

pyplot()  # to fail now, with the install command, if Matplotlib is missing

_MOST_NAMES = 40
_MOST_MARKS = 400
_AS_TYPED = {"parse_math": False, "usetex": False}


def _coefficients(model: Any, label: Any) -> tuple[list[Any], list[str], CoefficientReport]:
    tasks, names, models = model._coefficients()
    if not tasks:
        raise ValueError("the model has no tasks to draw")
    chosen = models if len(models) == 1 else [report for report in models if report.label == label]
    if not chosen:
        raise ValueError(f"label must be one of the classes {[report.label for report in models]}, not {label!r}")
    return tasks, names, chosen[0]


def _axes(ax: Any, rows: int = 0) -> Any:
    return new_axes(width=6, height=max(3.8, 1.2 + 0.19 * rows))[1][0] if ax is None else ax


def _name_rows(ax: Any, names: Sequence[Any]) -> None:
    texts = [text if len(text := str(name)) <= 40 else f"{text[:24]}…{text[-15:]}" for name in names]
    ax.set_yticks(range(len(texts)), texts, fontsize=8 if len(texts) > 15 else 10, **_AS_TYPED)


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
    shown = np.sort(np.argsort(-(report.basis**2).sum(axis=1), kind="stable")[:_MOST_NAMES])
    ax = _axes(ax, len(shown))
    _heat_map(ax, report.basis[shown], len(shown), "weight" if report.errors is None else "weight, standardised")
    _name_rows(ax, [names[a] for a in shown])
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
    edges = np.linspace(0, len(tasks), min(len(tasks), _MOST_MARKS) + 1).round().astype(int)
    ax = _axes(ax, len(tasks) if len(tasks) <= _MOST_NAMES else 0)
    _heat_map(
        ax, np.add.reduceat(values[order], edges[:-1]) / np.diff(edges)[:, None], len(tasks), "code, standardised"
    )
    if len(tasks) <= _MOST_NAMES:
        _name_rows(ax, [tasks[t] for t in order])
    else:
        ax.set_ylabel(f"{len(tasks):,} tasks, like ones together")
    ax.set_title("Codes")
    return ax


def coefficient(model: Any, feature: Any, ax: Any = None, *, label: Any = None) -> Any:
    """One coefficient across tasks, sorted, with 90% intervals on the estimators.

    `feature` is one of `feature_names_`, a position among them, or "(intercept)".
    """
    tasks, names, report = _coefficients(model, label)
    if str(feature) in names:
        a = names.index(str(feature))
    elif isinstance(feature, int | np.integer) and 0 <= feature < len(names):
        a = int(feature)
    else:
        raise ValueError(f"feature must be one of {names[:20]} or a position, not {feature!r}")
    ranks = np.linspace(0, len(tasks) - 1, min(len(tasks), _MOST_MARKS)).round().astype(int)
    shown, named = np.argsort(report.thetas[:, a], kind="stable")[ranks], len(tasks) <= _MOST_NAMES
    ax, values = _axes(ax, len(tasks) * named), report.thetas[shown, a]
    if report.errors is not None and report.population is not None:
        reach = 1.645 * report.errors[shown, a]
        ax.hlines(
            ranks, values - reach, values + reach, alpha=0.45, linewidth=1.5 if named else 0.6, label="90% interval"
        )
        ax.axvline(report.population[a], color="0.3", linestyle="--", linewidth=1, label="population")
        ax.legend(loc="upper left", framealpha=0.9, edgecolor="none", fontsize=9)
    ax.plot(values, ranks, "o", markersize=4 if named else 1.5)
    if named:
        _name_rows(ax, [tasks[t] for t in shown])
    else:
        ax.set_ylabel(f"{len(tasks):,} tasks, sorted" + (f" ({len(ranks)} shown)" if len(ranks) < len(tasks) else ""))
    ax.set_xlabel(names[a] if names[a] == "(intercept)" else f"coefficient of {names[a]}", **_AS_TYPED)
    return ax


def profile(report: Report, ax: Any = None) -> Any:
    """Latency along the stream, with the split of the time beside it. Of many tasks, each band's median and maximum."""
    ax, micro = _axes(ax), report.latencies * 1e6
    bands = np.array_split(micro, min(len(micro), _MOST_MARKS))
    ends = np.cumsum([len(band) for band in bands])
    if len(bands) < len(micro):
        ax.plot(
            ends, [band.max() for band in bands], ".", color="C1", markersize=3, label=f"maximum of {len(bands[0])}"
        )
    ax.plot(
        ends,
        [np.median(band) for band in bands],
        ".",
        markersize=4,
        label=f"median of {len(bands[0])}" if len(bands) < len(micro) else "task",
    )
    ax.axhline(
        np.median(micro), color="0.3", linestyle="--", linewidth=1, label=f"overall median, {np.median(micro):,.1f} µs"
    )
    ax.set(xlabel="task", ylabel="latency (µs)", yscale="log", ylim=(micro.min() / 1.5, micro.max() * 1.5))
    ax.set_title(report.model if len(report.model) < 60 else f"{report.model[:58]}…", fontsize=10, **_AS_TYPED)
    for name, seconds in report.parts.items():
        ax.plot([], [], " ", label=f"{seconds / report.latencies.sum():.0%} {name}")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    return ax
