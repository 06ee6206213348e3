"""What `monotone` does to the forecasts of orange juice."""

import math
from typing import Any

import numpy as np

from .. import panels
from ..report import Page

MODELS = {
    "linear": {"time_column": None},
    "`nonlinear=True`": {"time_column": None, "nonlinear": True},
    "a clock": {},
    "a clock and trees": {"nonlinear": True},
}


def backtest(panel: panels.Panel, **settings: Any) -> tuple[float, float]:
    """The loss over all windows, and the share of their rows that are predicted to sell more at a price 5% higher."""
    model, found = panels.estimator(panel, random_state=0, **settings), []
    unused = ["y"] if model.time_column else ["y", "time"]
    for past, ahead in panel.splits():
        model.fit(past.drop(columns=unused), past["y"])
        X = ahead.drop(columns=unused)
        found.append([ahead["y"], model.predict(X), model.predict(X.assign(log_price=X["log_price"] + math.log(1.05)))])
    y, predicted, dearer = np.hstack(found)
    return panel.loss(y, predicted), float(np.mean(dearer > predicted))


def write(page: Page) -> None:
    if (panel := panels.load("juice")) is None:
        return
    rows = []
    for name, settings in MODELS.items():
        free, bound = (backtest(panel, monotone=signs, **settings) for signs in (None, {"log_price": -1}))
        rows.append(
            [
                name,
                f"{free[0]:.4f}",
                f"{bound[0]:.4f}",
                f"{bound[0] / free[0] - 1:+.1%}",
                f"{free[1]:.1%}",
                f"{bound[1]:.1%}",
            ]
        )
    header = ["`juice`", "RMSE, free", "monotone", "change", "rows that sell more when 5% dearer, free", "monotone"]
    page.table("decisions.md", "monotone-juice", header, rows, "The windows are those of the backtests.")
