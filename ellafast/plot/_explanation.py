"""Why one row got its prediction."""

from typing import Any

import numpy as np

from .._input.one_row import RowCells, row_cells
from .._input.table import locate
from .._mixed.families import LogLink
from ._predictions import check_estimator
from ._style import AS_TYPED, axes, short

_MOST_BARS = 12


def _cells_of(row: Any, schema: Any) -> RowCells:
    """Also of a table with one row."""
    if len(getattr(row, "shape", ())) == 2:
        if len(row) != 1:
            raise ValueError(f"row must be one row, but has {len(row):,}: pick one, or call explain")
        if isinstance(row, np.ndarray):
            row = row[0]
        else:
            row = (
                row.to_dict("records")[0]
                if hasattr(row, "iloc")
                else row.rows(named=True)[0]
                if hasattr(row, "rows")
                else row.to_pylist()[0]
            )
    return row_cells(row, schema)


def _shown(value: Any, is_id: bool) -> str:
    if isinstance(value, float | np.floating) and value == value:
        return f"{value:.15g}" if is_id or value % 1 == 0 else f"{value:.4g}"
    text = str(value)
    return (
        "(missing)"
        if value is None or (not isinstance(value, str) and text in ("nan", "NaT", "<NA>"))
        else text.removesuffix(" 00:00:00")
    )


def _scale(model: Any, label: Any) -> str:
    family, classes = model._learned().family, model._learned().classes
    if classes is None:
        return (
            "log of the prediction"
            if isinstance(family, LogLink)
            else "log odds of a trial"
            if family.needs_variances
            else "prediction"
        )
    if family.is_ordered and len(classes) > 2 and label is None:
        return "score, on the scale of the thresholds"
    name = short(classes[position := model._class_position(label)])
    if family.couples_classes:
        return f"score of {name}"
    return f"log odds of {name}{' or higher' * (family.is_ordered and 0 < position < len(classes) - 1)}"


def explanation(model: Any, row: Any, task: Any = None, ax: Any = None, *, label: Any = None) -> Any:
    """A waterfall of `explain` for one row, from the base to its score, with the largest parts first.

    The row is a dict, a sequence or a table of one row. Past twelve columns, the smallest share a bar.
    """
    check_estimator(model)
    cells = _cells_of(row, schema := model._learned().schema)
    (first, *names), (base, *parts) = zip(
        *((name, own.item()) for name, own in model.explain(cells, task, label=label).items())
    )
    if not np.isfinite(parts).all():
        raise ValueError(f"column {names[schema.exposure]!r}: the exposure is zero, so the row has no score to draw")
    values = [task if at < 0 else cells.values[at] for at in locate(schema, cells, task, type(model).__name__)]
    order = np.argsort(-np.abs(parts), kind="stable").tolist()
    shown, others = (order, []) if len(order) <= _MOST_BARS else (order[: _MOST_BARS - 1], order[_MOST_BARS - 1 :])
    texts = [f"{short(names[c])} = {short(_shown(values[c], c not in schema.encoding.numbers))}" for c in shown]
    texts += [f"{len(others):,} other columns"] * bool(others)
    steps = np.array([parts[c] for c in shown] + [sum(parts[c] for c in others)] * bool(others))
    ends, at = base + np.append(0.0, np.cumsum(steps)), np.arange(len(steps) + 1)

    ax = axes(ax, 2 * len(steps), width=7.5)
    ax.use_sticky_edges = False
    ax.barh(at[1:], steps, 0.7, ends[:-1], color=["C0" if step >= 0 else "C1" for step in steps])
    ax.vlines(ends, at, at + 1, color="0.5", linewidth=0.8, zorder=0)
    ax.plot(ends[[0, -1]], [0, len(ends)], "o", color="0.2")
    digits = int(np.clip(2 - np.floor(np.log10(np.abs(steps).max() or 1.0)), -99, 99))
    shape = f",.{max(digits, 0)}f" if -7 < digits < 7 else ".3g"
    notes = [f"{base:{shape}}", *(f"{step:+{shape}}" for step in steps), f"{ends[-1]:{shape}}"]
    for height, (note, edge) in enumerate(zip(notes, [base, *np.maximum(ends[:-1], ends[1:]), ends[-1]])):
        ax.annotate(note, (edge, height), (6, 0), textcoords="offset points", va="center", fontsize=9)
    ax.set_yticks(range(len(ends) + 1), [first, *texts, "this row"], **AS_TYPED)
    ax.set_ylim(len(ends) + 0.6, -0.6)
    ax.margins(x=0.16)
    ax.set_xlabel(_scale(model, label), **AS_TYPED)
    return ax
