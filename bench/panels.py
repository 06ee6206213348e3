"""Panels of series in time, the windows that are forecast, and how forecasts of them are scored."""

import dataclasses
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import xlogy

import ellafast

from . import data

NAMES = ("juice", "walmart", "retail", "carparts", "trains", "murders", "wages", "houses")
YOUNG_ROWS = 6

_LEAST_COUNT = 0.01  # a forecast of zero or less would have an infinite deviance


@dataclasses.dataclass(frozen=True, eq=False)
class Panel:
    name: str
    frame: pd.DataFrame  # with the columns `task`, `time` and `y`
    horizon: int
    windows: int
    season: int | None = None  # only the rivals are told
    counts: bool = False
    groupings: tuple[str, ...] = ()
    exposure: str | None = None

    @property
    def features(self) -> list[str]:
        """The columns that are known ahead."""
        return [column for column in self.frame if column not in ("task", "time", "y", *self.groupings)]

    def splits(self) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Each window's past, and its own rows. The windows share out the last distinct times."""
        step, times = pd.factorize(self.frame["time"], sort=True)
        for start in range(len(times) - self.windows * self.horizon, len(times), self.horizon):
            yield self.frame[step < start], self.frame[(start <= step) & (step < start + self.horizon)]

    def loss(self, y: Any, predicted: Any) -> float:
        """RMSE, or mean Poisson deviance."""
        y, predicted = np.asarray(y, float), np.asarray(predicted, float)
        if not self.counts:
            return data.rmse(y, predicted)
        predicted = predicted.clip(_LEAST_COUNT)
        return float(2 * (xlogy(y, y) - xlogy(y, predicted) + predicted - y).mean())


def load(name: str) -> Panel | None:
    """From `panels/` in the folder in ELLAFAST_DATA, which has an index.json, or None if it is not there."""
    folder = os.environ.get("ELLAFAST_DATA")
    if not folder or not (path := Path(folder, "panels", f"{name}.csv.gz")).is_file():
        return None
    entry = json.loads(path.with_name("index.json").read_text(encoding="utf-8"))[name]
    frame = pd.read_csv(path, parse_dates=["time"] if entry["dates"] else False)
    timing = entry["horizon"], entry["windows"], entry["season"]
    return Panel(name, frame, *timing, entry["kind"] == "counts", tuple(entry["groups"]), entry["size"])


def synthetic(tasks: int, steps: int, levels: int = 0) -> Panel:
    """Monthly series in order of time: a trend, a blend of two seasonal shapes, a walk and noise.

    With `levels`, each task belongs to one level of `region`, which has a walk of its own.
    """
    rng, t = np.random.default_rng(0), np.arange(steps)[:, None]
    y = rng.normal(size=tasks) + t * rng.normal(0.01, 0.01, tasks) + rng.normal(0, 0.2, (steps, tasks))
    y += np.hstack([np.sin(t * np.pi / 6), np.cos(t * np.pi / 3)]) @ rng.normal(0.5, 0.3, (2, tasks))
    y += rng.normal(0, 0.05, (steps, tasks)).cumsum(axis=0)
    months = (np.datetime64("2000-01") + t[:, 0]).astype("datetime64[s]")  # nanoseconds end after 3,000 months
    frame = pd.DataFrame({"task": np.tile(np.arange(tasks), steps), "time": months.repeat(tasks)})
    if levels:
        y += rng.normal(0, 0.05, (steps, levels)).cumsum(axis=0)[:, np.arange(tasks) % levels]
        frame["region"] = frame["task"] % levels
    return Panel("synthetic", frame.assign(y=y.ravel()), 6, 2, 12, groupings=("region",) if levels else ())


def with_young_tasks(panel: Panel, parts: int = 5) -> Iterator[tuple[Panel, np.ndarray]]:
    """The panel up to the end of its first window, with each random share of that window's tasks cut short in turn.

    Beside it stand the tasks that were cut.
    """
    past, ahead = next(panel.splits())
    is_recent = past.groupby("task")["time"].rank(method="first", ascending=False) <= YOUNG_ROWS
    tasks = np.random.default_rng(0).permutation(np.intersect1d(past["task"].unique(), ahead["task"].unique()))
    for young in np.array_split(tasks, parts):
        frame = pd.concat([past[is_recent | ~past["task"].isin(young)], ahead])
        yield dataclasses.replace(panel, frame=frame, windows=1), young


def estimator(panel: Panel, **settings: Any) -> Any:
    """Unfitted, and told only the roles of the columns."""
    roles = {"time_column": "time", "group_columns": list(panel.groupings)}
    if panel.counts:
        roles |= {"loss": "poisson", "exposure_column": panel.exposure}
    return ellafast.ELLARegressor("task", missing="learn", unknown_task="population", **(roles | settings))
