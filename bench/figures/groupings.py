"""Further groupings: beside GPBoost, at a million levels, and as a category of 300 levels."""

import functools
import json
from typing import Any

import numpy as np
import pandas as pd

from ellafast import ELLARegressor

from .. import table_rivals, tables
from ..measure import SMALL, duration, in_new_process, resident_bytes, seconds
from ..report import Page

ROWS = 4000 if SMALL else 10_000_000


def crossed(rows: int, levels: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Three features, tasks of 100 rows, and a grouping that is crossed with them."""
    rng, tasks = np.random.default_rng(0), rows // 100
    X, task, level = rng.normal(size=(rows, 3)), rng.integers(tasks, size=rows), rng.integers(levels, size=rows)
    thetas = rng.normal(1, 0.5, (tasks, 4))[task]
    y = np.einsum("ra,ra->r", X, thetas[:, :3]) + rng.normal(thetas[:, 3] + rng.normal(0, 0.5, levels)[level])
    return pd.DataFrame(X).add_prefix("x").assign(task=task, level=level), y


def cost(rows: int) -> tuple[float, int]:
    """The seconds of a fit, and the bytes at its peak beyond those of the table."""
    model = ELLARegressor("task", group_columns=["level"]).fit(*crossed(400, 40))
    X, y = crossed(rows, rows // 10)
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")  # resets the peak
    before = resident_bytes()[0]
    return seconds(lambda: model.fit(X, y)), resident_bytes()[1] - before


def _beside_gpboost() -> list[list[Any]]:
    if (table := tables.synthetic(rows=300, features=3) if SMALL else tables.load("insteval")) is None:
        return []
    (train, test), model = tables.split(table), tables.estimator(table, nonlinear=False)
    own = seconds(functools.partial(model.fit, train.X, train.y), 1 if SMALL else 4)
    rows, fits = [["ellafast", duration(own), "1", f"{tables.loss(test, model.predict(test.X)):.4f}"]], []
    for method in ("iterative", "cholesky"):
        time = seconds(lambda method=method: fits.append(table_rivals.gpboost_linear(train, 1, method)))  # type: ignore[misc]
        loss = tables.loss(test, fits[-1].predict(test.X))
        rows.append([f"GPBoost, {method}", duration(time), f"{time / own:.0f}", f"{loss:.4f}"])
    return rows


def write(page: Page) -> None:
    if rows := _beside_gpboost():
        note = "`insteval` with the same groupings, on one thread; a quarter of the rows is held out."
        page.table("performance.md", "groupings", ["", "`fit`", "times as long", "RMSE"], rows, note)
    code, sizes = "from bench.figures.groupings import cost; print(list(cost({})))", (ROWS // 10, ROWS)
    costs = [cost(size) if SMALL else json.loads(in_new_process(code.format(size))[1]) for size in sizes]
    rows = [
        [f"{n:,}", f"{n // 10:,}", duration(time), f"{peak / 1e6:,.0f} MB"] for n, (time, peak) in zip(sizes, costs)
    ]
    rows.append(["ratio", "10", *(f"{large / max(small, 1e-9):.1f}" for small, large in zip(*costs))])
    X, y = crossed(ROWS // 2 if SMALL else 30_000, 300)
    wide = seconds(functools.partial(ELLARegressor("task").fit, X.astype({"level": "category"}), y), 1 if SMALL else 3)
    note = f"Tasks have 100 rows and 3 features. As a categorical feature, 300 levels in {len(y):,} rows take"
    header = ["rows", "levels", "`fit`", "peak memory beyond the table"]
    page.table("performance.md", "levels", header, rows, f"{note} {duration(wide)}.")
