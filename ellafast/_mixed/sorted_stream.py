"""Noticing a stream that is sorted by class, which a model that keeps no rows cannot learn well."""

import numpy as np

from .._runtime.errors import warn

SHAPES: dict[str, tuple[int, ...]] = {
    "run": (3,)
}  # the class of the latest rows, their number, and how unlikely they were
_LEAST_ROWS, _UNLIKELY = 20, 40.0


def watch(run: np.ndarray, y: np.ndarray, added: np.ndarray, earlier: np.ndarray) -> None:
    """`added` is the call's rows for each task, and `earlier` the weight, mean and variance of its earlier labels."""
    if (label := y[0]) != run[0] or (y != label).any():
        run[:] = label, 0.0, 0.0
    if (y != label).any():
        return
    weights, means, variances = earlier.T
    gaps = (label - means) ** 2
    shares = np.divide(
        variances, variances + gaps, out=np.ones(len(gaps)), where=gaps > 1e-12
    )  # at most; exact for two
    before = run[1] >= _LEAST_ROWS and run[2] > _UNLIKELY
    run[1:] += added.sum(), -(added * (weights > 0)) @ np.log((shares * weights + 0.5) / (weights + 1))
    if run[1] >= _LEAST_ROWS and run[2] > _UNLIKELY and not before:
        warn(
            f"the last {run[1]:,.0f} rows are all of one class, unlike their tasks' earlier rows. With "
            "keep_rows=False, a stream that is sorted by class gives a poor model: shuffle it, or set keep_rows=True"
        )
