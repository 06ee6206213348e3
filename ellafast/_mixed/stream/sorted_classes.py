"""Noticing a stream that is sorted by class, which a model that keeps no rows cannot learn well."""

import math
from typing import Any

import numpy as np

from ..._input.design import Design
from ..._runtime.errors import warn
from ..._store.records import HEADER, WEIGHT
from ..model import MixedModel

_LEAST_ROWS, _UNLIKELY = 20, 40.0
_ADVICE = "With keep_rows=False, a stream that is sorted by class gives a poor model: shuffle it, or set keep_rows=True"


def watch(model: MixedModel, design: Design) -> np.ndarray:
    """Returns the run after this call: the class of the latest rows, their number, and how unlikely they were."""
    run = model.views["schedule/run"].copy()
    if len(design.y) == 1:
        slot, records = model.store.index.slots.get(design.groups.keys[0]), model.store.tables["records"].array
        known = [0.0 if slot is None else records.item(slot, at) for at in (WEIGHT, HEADER + model.plan.d - 1, -1)]
        _extend(run, design.y.item(), 1, _unlikeliness(design.y.item(), *known))
        return run
    slots = model.store.index.find_keys(design.groups.keys)
    earlier = np.zeros((len(slots), 3))
    earlier[slots >= 0] = model.store.table("records")[slots[slots >= 0, None], [WEIGHT, HEADER + model.plan.d - 1, -1]]
    label, added = design.y.item(0), np.diff(design.groups.starts)
    if (design.y != label).any():
        run[:] = label, 0.0, 0.0
        _watch_first_mixture(design.y, added, earlier)
    else:
        _extend(run, label, added.sum(), added @ _unlikeliness(label, *earlier.T))
    return run


def _unlikeliness(label: float, weights: Any, means: Any, variances: Any) -> Any:
    """Of a label, for one task or several, given the weight, mean and variance of the earlier ones."""
    gaps = (label - means) ** 2
    # The label's share of each task's earlier rows: exact for two classes, and else an upper bound.
    shares = variances / (variances + gaps + 1e-300)
    # More of a task's usual class is no evidence, or any stream with a rare class would seem sorted.
    unusual = (weights > 0) & (gaps > 1e-12) & (shares < 0.8)
    return unusual * np.log((weights + 1) / (shares * weights + 0.5))


def _extend(run: np.ndarray, label: float, rows: int, unlikeliness: float) -> None:
    if label != run[0]:
        run[:] = label, 0.0, 0.0
    before = run[1] >= _LEAST_ROWS and run[2] > _UNLIKELY
    run[1], run[2] = run[1] + rows, run[2] + unlikeliness
    if run[1] >= _LEAST_ROWS and run[2] > _UNLIKELY and not before:
        warn(f"the last {run[1]:,.0f} rows are all of one class, unlike their tasks' earlier rows. {_ADVICE}")


def _watch_first_mixture(y: np.ndarray, added: np.ndarray, earlier: np.ndarray) -> None:
    """A stream in a few large calls has no later call of one class, only a first.

    `added` is the call's rows for each task, and `earlier` the weight, mean and variance of its earlier labels.
    """
    known = earlier[:, 0] > 0
    weights, means, variances = earlier[known].T
    if not known.any():
        return
    low, high = math.floor(means.min() + 1e-6), math.ceil(means.max() - 1e-6)
    # The mean of (y - low)(y - high) is zero only if y takes no value but these.
    if high > low + 1 or (variances + (means - low) * (means - high)).max() > 1e-9:
        return
    others = np.count_nonzero((y < low) | (y > high)) - added[~known].sum()
    if others * math.log1p(weights.sum() / added[known].sum()) > _UNLIKELY:
        seen = "one class" if low == high else "two classes"
        warn(f"these tasks' earlier rows were all of {seen}, and {others:,} of their new rows are not. {_ADVICE}")
