"""Tasks with six rows among tasks with years of them: what each method can borrow from the others."""

import functools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd

from .. import panel_rivals, panels
from ..panel_results import Method, Result, Skipped, best_of, collect, loss_cells, show
from ..panels import Panel
from ..report import Page

NAMES = ("retail", "walmart", "houses")


def _pooled_loss(panel: Panel, forecast: Callable[[Panel, np.ndarray], np.ndarray]) -> float:
    """On the young tasks alone, each of which is young once. `forecast` gives a value for each row of the window."""
    y, predicted = [], []
    for cut, young in panels.with_young_tasks(panel):
        _, ahead = next(cut.splits())
        is_young = ahead["task"].isin(young).to_numpy()
        y.append(ahead["y"][is_young])
        predicted.append(forecast(cut, young)[is_young])
    return panel.loss(np.concatenate(y), np.concatenate(predicted))


def ours(panel: Panel, **settings: Any) -> Result:
    def forecast(cut: Panel, young: np.ndarray) -> np.ndarray:
        past, ahead = next(cut.splits())
        return panels.estimator(cut, **settings).fit(past.drop(columns="y"), past["y"]).predict(ahead.drop(columns="y"))

    return {"loss": _pooled_loss(panel, forecast)}


def _rival_loss(panel: Panel, rival: Callable[..., pd.DataFrame], *setting: Any, alone: bool = False) -> float:
    """A rival that forecasts each task `alone` is spared the old ones."""

    def forecast(cut: Panel, young: np.ndarray) -> np.ndarray:
        (window,) = panel_rivals.windows(cut)
        if alone:
            ids = window.rows.loc[window.rows["task"].isin(young), "unique_id"]
            window = window._replace(future=window.future[window.future["unique_id"].isin(ids)])
        return window.at_rows(rival(cut, window, *setting))

    return _pooled_loss(panel, forecast)


def _mlforecast(panel: Panel) -> Result:
    return best_of(
        {name: _rival_loss(panel, panel_rivals.mlforecast, *how) for name, how in panel_rivals.TUNINGS.items()}
    )


def _chronos(panel: Panel) -> Result:
    try:
        panel_rivals.chronos_pipeline()
    except OSError as error:
        raise Skipped(f"its weights could not be downloaded: {error}") from error
    loss = functools.partial(_rival_loss, panel, panel_rivals.chronos)
    return best_of({"separately": loss(False, alone=True), "jointly": loss(True)})


METHODS = {
    "ellafast": Method("ellafast", ours),
    "no-basis": Method("`max_components=0`", functools.partial(ours, max_components=0)),
    "mlforecast": Method("mlforecast", _mlforecast, "mlforecast"),
    "chronos": Method("Chronos-2", _chronos, "chronos"),
}


def write(page: Page, only: Collection[str], reuse: bool) -> None:
    results = collect("young", NAMES, METHODS, only, reuse)
    note = (
        f"Each fifth of the tasks in turn is cut to its last {panels.YOUNG_ROWS} rows before the first window. The "
        "loss is on those tasks in that window: RMSE, or mean Poisson deviance for `houses`. Each rival has the "
        "setting that does best on these rows. Chronos-2 is pretrained, and may have seen these panels."
    )
    header = ["", *(method.title for method in METHODS.values())]
    show(page, results, "young-tasks", header, [[name, *loss_cells(found)] for name, found in results.items()], note)
