"""What people forecast panels with. Each is refitted for each window, on one thread.

They need the extra `rivals`. A `Window` is made before the clock starts.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .panels import Panel

TRANSFORMS = ("raw", "differenced", "scaled")
TUNINGS = {
    f"{transform}, {trees} trees{'' if task_id else ', no task id'}": (transform, trees, task_id)
    for transform in TRANSFORMS
    for trees in (100, 300)
    for task_id in (True, False)
}
_KEYS = ["unique_id", "ds"]


class Window(NamedTuple):
    """On a regular grid, whose steps `ds` count the panel's distinct times. Tasks are numbered in `unique_id`."""

    history: pd.DataFrame  # sorted; a task that has ended is not carried on to the cutoff
    future: pd.DataFrame  # every step of the horizon, for the tasks that have a history and rows in the window
    rows: pd.DataFrame  # the rows to score, with `task` and `y`

    def at_rows(self, forecasts: pd.DataFrame) -> np.ndarray:
        """The last column of `forecasts`. A task with no history gets the mean forecast of its step."""
        found = self.rows[_KEYS].merge(forecasts, how="left", on=_KEYS, indicator=True)
        values = found[forecasts.columns[-1]]
        return values.where(found["_merge"] == "both", values.groupby(found["ds"]).transform("mean")).to_numpy()


def _calendar(panel: Panel, times: pd.Index) -> pd.DataFrame:
    if not isinstance(times, pd.DatetimeIndex):
        return pd.DataFrame(index=range(len(times)))
    phases = {7: times.dayofweek, 12: times.month, 52: times.isocalendar()["week"]}
    return pd.DataFrame({"phase": np.asarray(phases[panel.season], int)})


def _filled(rows: pd.DataFrame, columns: list[str], first: pd.Series, last: pd.Series) -> pd.DataFrame:
    """Each task from its first step to its last, with gaps interpolated."""
    wide = rows.pivot(index="ds", columns="unique_id", values=columns).astype(float)
    wide = wide.reindex(range(first.min(), last.max() + 1)).interpolate(limit_direction="both")
    grid = wide.stack(future_stack=True).reset_index()
    inside = grid["ds"].between(grid["unique_id"].map(first), grid["unique_id"].map(last))
    return grid[inside].sort_values(_KEYS, ignore_index=True)


def windows(panel: Panel) -> Iterator[Window]:
    (ds, times), ids = pd.factorize(panel.frame["time"], sort=True), pd.factorize(panel.frame["task"], sort=True)[0]
    frame, calendar = panel.frame.assign(unique_id=ids, ds=ds), _calendar(panel, times)
    statics = frame.groupby("unique_id")[["task", *panel.groupings]].first()
    statics = statics.apply(lambda column: pd.factorize(column)[0]).astype("category")
    for past, ahead in panel.splits():
        past, ahead = frame.loc[past.index], frame.loc[ahead.index]
        start, steps = ahead["ds"].min(), past.groupby("unique_id")["ds"]
        first, last = steps.min(), steps.max()
        is_live = last.index.isin(ahead["unique_id"])
        known = pd.concat([past, ahead.drop(columns="y")])
        grid = _filled(known, ["y", *panel.features], first, last.mask(is_live, start + panel.horizon - 1))
        grid = grid.join(calendar, on="ds")
        history, future = grid[grid["ds"] < start], grid[grid["ds"] >= start].drop(columns="y")
        yield Window(history.join(statics, on="unique_id").reset_index(drop=True), future, ahead)


def mlforecast(panel: Panel, window: Window, transform: str, trees: int = 100, task_id: bool = True) -> pd.DataFrame:
    """LightGBM on lags, rolling means, the calendar, the known features and the ids. Its own default is 100 trees."""
    from lightgbm import LGBMRegressor
    from mlforecast import MLForecast
    from mlforecast.lag_transforms import ExpandingMean, RollingMean
    from mlforecast.target_transforms import Differences, GlobalSklearnTransformer, LocalStandardScaler
    from sklearn.preprocessing import FunctionTransformer

    season = panel.season
    lags = sorted({1, 2, 3, 4, *((season - 1, season, season + 1) if season else ())})
    means = [RollingMean(size, min_samples=1) for size in (4, season or 12)]
    # Counts change by ratios: on `houses`, the differences of their logs have 0.6 of the loss of their own.
    logs = [GlobalSklearnTransformer(FunctionTransformer(np.log1p, np.expm1))] if panel.counts else []
    transforms = {"raw": None, "differenced": [*logs, Differences([1])], "scaled": [LocalStandardScaler()]}[transform]
    booster = LGBMRegressor(
        objective="poisson" if panel.counts and transform == "raw" else "l2",
        n_estimators=trees,
        learning_rate=0.1 if trees <= 100 else 0.05,
        force_col_wise=True,  # spares it a trial of both layouts
        n_jobs=1,
        verbosity=-1,
    )
    model = MLForecast(booster, 1, lags, {1: [*means, ExpandingMean()]}, target_transforms=transforms)
    history = window.history if task_id else window.history.drop(columns="task")
    # Rows whose lags are missing stay in, which is how the trees learn to forecast a short series.
    model.fit(history, static_features=["task"] * task_id + list(panel.groupings), dropna=False)
    ids, known = window.future["unique_id"].unique().tolist(), window.future if window.future.shape[1] > 2 else None
    return model.predict(panel.horizon, X_df=known, ids=ids)


def auto_ets(panel: Panel, window: Window) -> pd.DataFrame:
    """Only the tasks that are asked for. One that is too short for any model gets its mean."""
    from statsforecast import StatsForecast
    from statsforecast.models import AutoETS, HistoricAverage

    history = window.history.loc[window.history["unique_id"].isin(window.future["unique_id"]), [*_KEYS, "y"]]
    model = StatsForecast([AutoETS(panel.season or 1)], freq=1, n_jobs=1, fallback_model=HistoricAverage())
    return model.forecast(df=history, h=panel.horizon)


@functools.cache
def chronos_pipeline() -> Any:
    """Downloads the weights on first use."""
    import torch
    from chronos import Chronos2Pipeline

    torch.set_num_threads(1)
    return Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")


def chronos(panel: Panel, window: Window, jointly: bool) -> pd.DataFrame:
    """The median, given the known features. Jointly, all tasks are in one batch and attend to each other."""
    histories, inputs = window.history.groupby("unique_id"), []
    for task, future in window.future.groupby("unique_id"):
        history = histories.get_group(task)
        inputs.append({"target": history["y"].to_numpy(np.float32)})
        for key, rows in (("past_covariates", history), ("future_covariates", future)):
            inputs[-1][key] = {name: rows[name].to_numpy(np.float32) for name in panel.features}
    batch = len(inputs) * (1 + len(panel.features))
    quantiles, _ = chronos_pipeline().predict_quantiles(
        inputs, panel.horizon, quantile_levels=[0.5], batch_size=batch, cross_learning=jointly
    )
    return window.future[_KEYS].assign(forecast=np.concatenate([each.numpy().ravel() for each in quantiles]))
