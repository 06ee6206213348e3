"""Plain tasks made into something for an estimator's other parts to do, for `ellafast profile`."""

from typing import Any

import numpy as np

from .._input.checks import check_integer

Data = tuple[np.ndarray, np.ndarray, np.ndarray]  # X, y and each row's task

_LEVELS = 30  # of a grouping
_FITTED = 0.6  # of the rows: over half, so that growth alone calls for no calibration among the others


def _steps(task: np.ndarray) -> np.ndarray:
    """Each row's place among those of its task."""
    order, steps = np.argsort(task, kind="stable"), np.empty(len(task), np.int64)
    steps[order] = np.arange(len(task)) - np.searchsorted(task[order], task[order])
    return steps


def with_terms(model: Any, data: Data, groupings: int, trees: bool, time: bool) -> Data:
    """The data with further columns, whose roles the model is told."""
    (X, y, task), rng = data, np.random.default_rng(0)
    columns = list(rng.integers(_LEVELS, size=(check_integer("--groupings", groupings, 0), len(y))))
    if trees:  # where the first two features are both above their medians, y is as high as it gets
        y = np.where((X[:, :2] > np.median(X[:, :2], axis=0)).all(axis=1), np.quantile(y, 0.99, method="lower"), y)
    model.set_params(
        group_columns=list(range(X.shape[1], X.shape[1] + groupings)) or None,
        time_column=X.shape[1] + groupings if time else None,
        nonlinear=trees,
    )
    return np.column_stack([X, *columns, *[_steps(task)] * time]), y, task


def later_events(model: Any, data: Data) -> Data:
    """Fit the model on all tasks' first rows. Returns the others, with the tasks taking turns."""
    earlier, later = np.split(np.argsort(_steps(data[2]), kind="stable"), [max(int(_FITTED * len(data[2])), 1)])
    model.fit(*(part[earlier] for part in data))
    return data[0][later], data[1][later], data[2][later]
