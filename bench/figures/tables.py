"""Both kinds of model beside boosted trees, on tables as they come. One thread each, and a limit on every fit."""

import functools
import importlib
import time
from collections.abc import Collection
from typing import Any

import numpy as np

from .. import table_rivals, tables
from ..measure import SMALL, duration, resident_bytes, seconds
from ..report import Page
from ..results import Result, Results, Stages, chosen
from ..tables import Table

LINEAR, NONLINEAR = "linear", "nonlinear"
METHODS = {
    LINEAR: "ellafast, linear",
    NONLINEAR: "ellafast, nonlinear",
    "lightgbm": "LightGBM",
    "catboost": "CatBoost",
    "gpboost": "GPBoost, linear",
    "gpboost-trees": "GPBoost, trees",
}
GROWTH = "growth"  # stands among the tables' names for the two simulated sizes
_ADDED_TASKS = 15


def _ours(train: Table, test: Table, nonlinear: bool, in_full: bool = True) -> Stages:
    def output(model: Any, X: Any) -> np.ndarray:
        return model.predict_proba(X) if train.classes else model.predict(X)

    for small in (tables.synthetic(train.kind, 600), tables.synthetic("regression", 1500, 12, 3)):  # this one has trees
        tables.estimator(small, nonlinear).fit(small.X, small.y).predict(small.X)  # loads the kernels
    model, X, y = tables.estimator(train, nonlinear), train.X, train.y
    before = resident_bytes()[0]
    yield {}
    yield {"fit": seconds(lambda: model.fit(X, y)), "memory": resident_bytes()[1] - before}
    if not in_full:
        return
    X, y = test.X, test.y
    yield {"loss": tables.loss(test, output(model, X), getattr(model, "classes_", None))}
    if train.kind == "regression":
        lower, upper = model.predict_interval(X).T
        yield {"coverage": float(np.mean((lower <= y) & (y <= upper)))}
    if not nonlinear:
        return
    forest = model._state.terms["trees"].forest
    yield {"trees": len(forest), "predict": seconds(lambda: output(model, X), 3)}
    yield {"add": _time_to_add(model, train)}
    if len(forest):
        rival = table_rivals.lightgbm(train, 1, len(forest.sizes))
        yield {"their predict": seconds(lambda: rival.predict(X), 3)}


def _time_to_add(model: Any, train: Table) -> float:
    """The median for some of the table's tasks, each under a new id, between calibrations."""
    model.set_params(auto_refine=False)
    ids, times = train.frame["task"].to_numpy(), []
    for t, task in enumerate(np.random.default_rng(0).permutation(np.unique(ids))[:_ADDED_TASKS]):
        own = train.take(ids == task)
        X = own.X.assign(task=f"new {t}" if isinstance(task, str) else ids.max() + 1 + t)
        times.append(seconds(functools.partial(model.partial_fit, X, own.y)))
    return float(np.median(times))


def _rival(train: Table, test: Table, method: str) -> Stages:
    importlib.import_module(method.split(",")[0].lower())  # before the clock starts
    yield {}
    start = time.perf_counter()
    fitted = table_rivals.RIVALS[method](train, 1)
    yield {"fit": time.perf_counter() - start, "refit": fitted.refit_seconds}
    yield {"loss": tables.loss(test, fitted.predict(test.frame))}


def _losses(page: Page, sets: dict[str, Table], results: Results) -> None:
    def cell(result: Result, best: float) -> str:
        if "loss" not in result:
            return result["missing"]
        loss = f"{result['loss']:#.5g}"
        return f"{f'**{loss}**' if result['loss'] == best else loss} ({duration(result['fit'])})"

    rows = []
    for name, table in sets.items():
        found = [results.get(name, method) for method in METHODS]
        best = np.nanmin([np.inf, *(result.get("loss", np.inf) for result in found)])
        rows.append([name, table.kind, f"{len(table):,}", *(cell(result, best) for result in found)])
    page.table("comparison.md", "tables", ["", "y", "rows", *METHODS.values()], rows)


def _ratios(page: Page, sets: dict[str, Table], results: Results) -> None:
    def times(ratio: float) -> str:
        return "" if np.isnan(ratio) else f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.2f}×"

    rows, ratios, nan = [], [], np.nan
    for name in sets:
        ours, light, cat = (results.get(name, method) for method in (NONLINEAR, "lightgbm", "catboost"))
        ratios.append(
            [
                ours.get("fit", nan) / light.get("fit", nan),
                ours.get("fit", nan) / cat.get("fit", nan),
                ours.get("predict", nan) / ours.get("their predict", nan),
                light.get("refit", nan) / ours.get("add", nan),
            ]
        )
        add = duration(ours["add"]) if "add" in ours else ""
        coverage = f"{ours['coverage']:.1%}" if "coverage" in ours else ""
        rows.append([name, ours.get("trees", ours.get("missing")), *map(times, ratios[-1]), add, coverage])
    known = [column[~np.isnan(column)] for column in np.log(ratios).T]
    rows.append(["geometric mean", "", *(times(np.exp(logs.mean())) if len(logs) else "" for logs in known), "", ""])
    header = [
        "",
        "trees",
        "`fit` over LightGBM's",
        "`fit` over CatBoost's",
        "`predict` over LightGBM's",
        "LightGBM's refit over adding a task",
        "adding a task",
        "90% intervals cover",
    ]
    page.table("comparison.md", "table-ratios", header, rows, "A mean leaves out the empty cells.")


def _growth(page: Page, largest: Table, results: Results, measures: bool) -> None:
    tasks, rows = largest.frame["task"].nunique(), []
    for factor in (1, 10):

        def stages(factor: int = factor) -> Stages:
            features = max(3, largest.frame.shape[1] - 5)
            table = tables.synthetic(largest.kind, factor * len(largest), factor * tasks, features)
            return _ours(table, table, True, in_full=False)

        if measures:
            results.measure(f"{GROWTH}{factor}", NONLINEAR, stages)
        result = results.get(f"{GROWTH}{factor}", NONLINEAR)
        cells = [result.get("missing"), ""]
        if "fit" in result:
            cells = [duration(result["fit"]), f"{result['memory'] / 2**20:,.0f} MiB"]
        rows.append([f"{factor * len(largest):,}", f"{factor * tasks:,}", *cells])
    note = f"Simulated in the shape of {largest.name}, the largest table, and with ten times its tasks."
    page.table("comparison.md", "table-growth", ["rows", "tasks", "`fit`", "memory at its peak"], rows, note)


def write(page: Page, only: Collection[str], reuse: bool, limit: float) -> None:
    """`only` names tables, methods or both. The others' cells come from earlier runs."""
    sets = {} if SMALL else {name: table for name in tables.NAMES if (table := tables.load(name)) is not None}
    sets = sets or {"synthetic": tables.synthetic(rows=200 if SMALL else 20_000, features=3 if SMALL else 6)}
    (names, methods), results = chosen(only, [*sets, GROWTH], METHODS), Results("tables", reuse, limit)
    for name in filter(sets.__contains__, names):
        train, test = tables.split(sets[name])
        for method in methods:
            is_ours = method in (LINEAR, NONLINEAR)
            stages, how = (_ours, method == NONLINEAR) if is_ours else (_rival, METHODS[method])
            results.measure(name, method, functools.partial(stages, train, test, how))
    _losses(page, sets, results)
    _ratios(page, sets, results)
    _growth(page, max(sets.values(), key=len), results, GROWTH in names and NONLINEAR in methods)
