"""A million tasks, at d = 13, k = 6 and 50 rows. Each ratio is taken within one process."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np

import ellafast
from ellafast import ELLA
from ellafast._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, kernel
from ellafast._jit.workspace import take_matrix
from ellafast._linalg.dense import add_product, copy
from ellafast._runtime.memory import scratch
from ellafast.datasets import make_synthetic

from ..data import rmse
from ..measure import SMALL, correlated_tasks, duration, in_new_process, in_turns, resident_bytes, seconds, step_times
from ..report import Page

TASKS, ROWS, FEATURES = 2000 if SMALL else 1_000_000, 50, 12
SETTINGS = {"k": 6, "mu": 1e-3}


@kernel
def gram_pass(X: MatrixIn, y: VectorIn, grams: Matrix, work: Vector) -> None:
    """Each task's XᵀX and Xᵀy and nothing else, with the same register-tiled product that `fit` uses."""
    Z, work = take_matrix(work, ROWS, 16)
    for t in range(len(y) // ROWS):
        for r in range(ROWS):
            copy(X[t * ROWS + r], Z[r])
            Z[r, FEATURES], Z[r, FEATURES + 1] = 1.0, y[t * ROWS + r]
        add_product(grams[t * 14 : (t + 1) * 14], 1.0, Z[:, :14].T, Z[:, :13], True)


def stream() -> dict[str, float]:
    """One `partial_fit` a task. The young model is timed in turns with the old one, so both meet the same noise."""
    pool, old = correlated_tasks("linear", FEATURES + 1, 6, ROWS, 1000), ELLA(**SETTINGS)
    step_times(old, pool)
    before = resident_bytes()[0]
    for first in range(1000, TASKS, 1000):
        step_times(old, pool, first)
    now, peak = resident_bytes()
    early, late = [], []
    for turn in range(10):
        step_times(young := ELLA(**SETTINGS), pool)
        early.append(step_times(young, pool[:500], 1000))
        late.append(step_times(old, pool[:500], TASKS + 500 * turn))
    per_task = {"resident": (now - before) / (TASKS - 1000), "peak": (peak - before) / (TASKS - 1000)}
    return {"early": np.median(early), "late": np.median(late), "p99": np.percentile(late, 99), **per_task}


def batch() -> dict[str, float]:
    X, y, task = make_synthetic(TASKS, ROWS + 1, FEATURES, random_state=0)
    held_out = np.arange(len(y)) % (ROWS + 1) == 0
    (X, y, task), (X_test, y_test, task_test) = (
        [part[rows] for part in (X, y, task)] for rows in (~held_out, held_out)
    )
    ELLA(**SETTINGS, refresh=0.01).fit(X[:500], y[:500], task[:500]).predict(X[:500], task[:500])
    model, found = ELLA(**SETTINGS, refresh=0.01), {}
    found["fit"] = seconds(lambda: model.fit(X, y, task), 2)
    found["gram"] = seconds(lambda: gram_pass(X, y, np.zeros((14 * TASKS, 13)), scratch(16 * ROWS)), 3)
    found["error"] = rmse(y_test, model.predict(X_test, task_test))
    found["exact error"] = rmse(y_test, ELLA(**SETTINGS).fit(X, y, task).predict(X_test, task_test))
    ids = np.random.default_rng(0).integers(TASKS, size=TASKS)
    gathered = model.coef_[ids]
    found["predict"], found["einsum"] = in_turns(
        40, lambda: model.predict(X_test, ids), lambda: np.einsum("ij,ij->i", X_test, gathered)
    )
    found |= _files(model)
    scattered = np.random.default_rng(0).choice(2**62, TASKS, replace=False)
    model, ids = ELLA(**SETTINGS, refresh=0.01).fit(X_test, y_test, scattered), scattered[ids]
    found["predict scattered"], found["einsum again"] = in_turns(
        40, lambda: model.predict(X_test, ids), lambda: np.einsum("ij,ij->i", X_test, gathered)
    )
    return found


def _files(model: ELLA) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "model"), Path(folder, "array.npy")
        save = seconds(lambda: model.save(ours), 3)
        array = np.ones(ours.stat().st_size // 8)

        def save_array() -> None:
            with open(theirs, "wb") as file:
                np.save(file, array)
                file.flush()
                os.fsync(file.fileno())

        saving = {"save": save, "numpy.save": seconds(save_array, 3), "bytes": array.nbytes}
        loading = in_turns(5, lambda: ellafast.load(ours), lambda: np.load(theirs))
        return saving | dict(zip(("load", "numpy.load"), loading))


def estimator(tasks: int) -> dict[str, float]:
    X, y, task = make_synthetic(tasks, ROWS, FEATURES, random_state=0)
    ellafast.ELLARegressor().fit(X[:5000], y[:5000], task[:5000])
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak of making the data
    before = resident_bytes()[0]
    return {"seconds": seconds(lambda: ellafast.ELLARegressor().fit(X, y, task)), "bytes": resident_bytes()[1] - before}


def apart(call: str) -> dict[str, float]:
    """In a process of its own, whose memory no earlier measurement has touched."""
    return json.loads(in_new_process(f"import json; from bench.figures.scale import *; print(json.dumps({call}))")[1])


def write(page: Page) -> None:
    found = apart("stream()") | apart("batch()")

    def versus(what: str, ours: str, other: str, theirs: str) -> list[str]:
        return [
            what,
            duration(found[ours]),
            f"{other}: {duration(found[theirs])}",
            f"{found[ours] / found[theirs]:.2f}",
        ]

    errors = (
        f"{found['error']:.4f}",
        f"`refresh=0`: {found['exact error']:.4f}",
        f"{found['error'] / found['exact error']:.4f}",
    )
    rows = [
        versus(f"median step at task {TASKS:,}", "late", "at task 1,000", "early"),
        versus("99th percentile there", "p99", "the median", "late"),
        ["resident memory per task", f"{found['resident']:,.0f} B", f"at its peak: {found['peak']:,.0f} B", ""],
        versus("`fit`, `refresh=0.01`", "fit", "a pass for XᵀX and Xᵀy", "gram"),
        ["its test RMSE", *errors],
        versus(f"`predict`, {TASKS:,} rows of mixed ids", "predict", "`einsum`, gathered beforehand", "einsum"),
        versus("the same, with scattered ids", "predict scattered", "`einsum`", "einsum again"),
        versus(f"`save`, {found['bytes'] / 1e6:,.0f} MB", "save", "`numpy.save`, synced", "numpy.save"),
        versus("`load`", "load", "`numpy.load`", "numpy.load"),
    ]
    page.table("performance.md", "million", ["`ELLA`", "measured", "beside", "ratio"], rows)
    sizes = {tasks: apart(f"estimator({tasks})") for tasks in ([200] if SMALL else [TASKS // 100, TASKS // 10, TASKS])}
    rows = [
        [f"{n:,}", duration(one["seconds"]), duration(one["seconds"] / n), f"{one['bytes'] / n:,.0f} B"]
        for n, one in sizes.items()
    ]
    page.table(
        "performance.md", "estimator-scale", ["tasks", "`ELLARegressor.fit`", "per task", "peak memory per task"], rows
    )
