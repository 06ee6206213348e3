"""Backtests on real panels, beside mlforecast and statsforecast. One thread each, and all code warm."""

import functools
from collections.abc import Collection

import numpy as np
import pandas as pd

import ellafast

from .. import panel_rivals, panels
from ..measure import SMALL, duration, seconds
from ..panel_results import Method, Result, Skipped, best_of, collect, loss_cells, show
from ..panel_rivals import Window
from ..panels import Panel
from ..report import Page

_REPEATS = 1 if SMALL else 3
_LONG = 10.0  # seconds; so long a run is steady enough to be timed once


def ours(panel: Panel) -> Result:
    model, X, y = panels.estimator(panel), panel.frame.drop(columns="y"), panel.frame["y"]
    run = functools.partial(ellafast.backtest, model, X, y, horizon=panel.horizon, windows=panel.windows)
    found = run()  # loads the kernels
    if len(found["y"]) != (rows := sum(len(ahead) for _, ahead in panel.splits())):
        raise Skipped(f"`backtest` scored {len(found['y']):,} rows, where the rivals' windows have {rows:,}")
    return {"loss": panel.loss(found["y"], found["prediction"]), "seconds": seconds(run, _REPEATS)}


def _loss(panel: Panel, windows: list[Window], forecasts: list[pd.DataFrame]) -> float:
    y = np.concatenate([window.rows["y"] for window in windows])
    return panel.loss(y, np.concatenate([window.at_rows(each) for window, each in zip(windows, forecasts)]))


def _best_mlforecast(panel: Panel, windows: list[Window], settings: dict[str, tuple]) -> Result:
    losses = {
        name: _loss(panel, windows, [panel_rivals.mlforecast(panel, window, *setting) for window in windows])
        for name, setting in settings.items()
    }
    return best_of(losses)


def _mlforecast(panel: Panel) -> Result:
    windows = list(panel_rivals.windows(panel))
    best = _best_mlforecast(panel, windows, {name: (name,) for name in panel_rivals.TRANSFORMS})
    time = seconds(lambda: [panel_rivals.mlforecast(panel, window, best["setting"]) for window in windows], _REPEATS)
    return best | {"seconds": time}


def _tuned_mlforecast(panel: Panel) -> Result:
    return {"loss": _best_mlforecast(panel, list(panel_rivals.windows(panel)), panel_rivals.TUNINGS)["loss"]}


def _auto_ets(panel: Panel) -> Result:
    windows, forecasts = list(panel_rivals.windows(panel)), []
    panel_rivals.auto_ets(panel, windows[0]._replace(future=windows[0].future[:1]))  # loads its code

    def run() -> None:
        forecasts[:] = [panel_rivals.auto_ets(panel, window) for window in windows]

    if (time := seconds(run)) < _LONG:
        time = min(time, seconds(run, _REPEATS))
    return {"loss": _loss(panel, windows, forecasts), "seconds": time}


METHODS = {
    "ellafast": Method("ellafast", ours),
    "mlforecast": Method("mlforecast", _mlforecast, "mlforecast"),
    "tuned": Method("mlforecast, tuned", _tuned_mlforecast, "mlforecast"),
    "ets": Method("AutoETS", _auto_ets, "statsforecast"),
}
_TIMED = ("ellafast", "mlforecast", "ets")


def write(page: Page, only: Collection[str], reuse: bool) -> None:
    results = collect("backtests", panels.NAMES, METHODS, only, reuse)
    rows = [[name, *loss_cells(found)] for name, found in results.items()]
    note = (
        "RMSE, or mean Poisson deviance for counts. mlforecast has LightGBM's default 100 trees, and the best of three "
        "target transforms. Tuned, it also has the better of 100 and 300 trees, with and without the task's id. "
        "Each choice is made on the rows that are scored."
    )
    show(page, results, "backtest-losses", ["", *(method.title for method in METHODS.values())], rows, note)

    def ratio_cells(ratios: np.ndarray) -> list[str]:
        return ["" if np.isnan(ratio) else f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×" for ratio in ratios]

    times = np.array([[found[key].get("seconds", np.nan) for key in _TIMED] for found in results.values()])
    ratios = times[:, 1:] / times[:, :1]
    rows = [
        [name, *("not run" if np.isnan(time) else duration(time) for time in own), *ratio_cells(over)]
        for name, own, over in zip(results, times, ratios)
    ]
    rows.append(["geometric mean", "", "", "", *ratio_cells(np.exp(np.log(ratios).mean(axis=0)))])
    header = ["", *(METHODS[key].title for key in _TIMED), "mlforecast over ellafast", "AutoETS over ellafast"]
    note = (
        "All windows, on one thread. ellafast fits once, learns each window, and gives intervals too. The rivals are "
        "refitted for each window. Filling their grid is not timed, nor is choosing mlforecast's transform."
    )
    show(page, results, "backtest-times", header, rows, note)
