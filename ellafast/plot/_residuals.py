"""How a model's own rows fit it."""

from typing import Any

import numpy as np

from ._predictions import check_estimator
from ._style import AS_TYPED, axes, legend

_MOST_DOTS, _FAR = 5000, 3.0
# Each of the farthest rows is named on another side, since they may lie close together.
_SIDES = ((0, 3), "center", "bottom"), ((-4, 0), "right", "center"), ((0, -4), "center", "top")
_MOST_BINS, _LEAST_IN_BIN = 20, 20


def residuals(model: Any, X: Any, y: Any, task: Any = None, ax: Any = None) -> Any:
    """The standardised residuals of `leave_one_out` against its predictions, with the farthest rows named.

    Where the loss suits y, their mean stays near zero and their spread near one. A bend in the first calls for
    `nonlinear=True`, and a funnel in the second for another loss. Unordered classes have a spread alone.
    """
    check_estimator(model)
    (fitted, found, _), classes = model._leave_out(X, y, task, None)
    name, has_sign = "prediction", classes is None or len(classes) == 2 or model.ordered
    if classes is not None:
        fitted = fitted @ np.arange(len(classes)) if has_sign else fitted.max(axis=1)
        name = (
            "expected rank" if model.ordered else f"probability of {classes[1] if has_sign else 'the likeliest class'}"
        )
    ax, order = axes(ax, width=7.5), np.argsort(fitted, kind="stable")
    farthest = np.argsort(-np.abs(found), kind="stable")
    shown = np.union1d(order[:: 1 + len(order) // _MOST_DOTS], farthest[: _MOST_DOTS // 50])
    entries = [
        (ax.plot(fitted[shown], found[shown], "o", color="0.3", alpha=0.4, ms=4 if len(shown) < 300 else 2)[0], "rows")
    ]
    ax.axhline(0, color="0.6", linewidth=0.8, zorder=0)
    if (count := min(len(order) // _LEAST_IN_BIN, _MOST_BINS)) > 1:
        bins = np.array_split(order, count)
        at, means, spreads = np.transpose(
            [(np.median(fitted[b]), found[b].mean(), np.mean(found[b] ** 2) ** 0.5) for b in bins]
        )
        entries += [(ax.plot(at, means, color="C0", linewidth=2)[0], "mean")] if has_sign else []
        entries += [
            (ax.fill_between(at, -spreads * has_sign, spreads, color="C0", alpha=0.2, linewidth=0), "root mean square")
        ]
    for row, (offset, across, up) in zip(farthest[np.abs(found[farthest]) > _FAR], _SIDES):
        place = {"textcoords": "offset points", "ha": across, "va": up, "fontsize": 8}
        ax.annotate(f"row {row}", (fitted[row], found[row]), offset, **place)
    if classes is None and fitted.min() > 0 and fitted.max() > 100 * fitted.min():
        ax.set_xscale("log")
    ax.set_xlabel(f"{name}, without the row", **AS_TYPED)
    ax.set_ylabel("residual, in standard deviations")
    legend(ax, entries)
    return ax
