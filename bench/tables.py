"""Tables as people have them, with text, dates, gaps and further groupings, and how predictions on them are scored."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, xlogy

import ellafast

from . import data

KINDS = ("regression", "binary", "multiclass", "counts", "binomial")
RAW = (
    "insteval",
    "egsingle",
    "nlswork",
    "kc_houses",
    "remifentanil",
    "rain_aus",
    "countymurders",
    "batting",
    "cracker",
    "storms",
)
# The kind, what y is, and who collected it.
CLEAN = {
    "schools": ("regression", "Exam score per school", "Inner London Education Authority"),
    "computer": ("regression", "Rating of a computer per person", "Lenk, DeSarbo, Green and Young (1996)"),
    "parkinsons": ("regression", "Symptom score per patient, interpolated between visits", "Tsanas and Little, UCI"),
    "orangejuice": ("regression", "Log units sold per store and brand", "Montgomery (1997)"),
    "landmine": ("binary", "Mine or clutter per region", "Xue, Liao, Carin and Krishnapuram (2007)"),
    "bank": ("binary", "Choice between two credit cards per person", "Allenby and Ginter (1995)"),
    "gfe": ("binary", "Expression present per signer and expression", "Freitas, Peres, Lima and Barbosa (2014), UCI"),
}
NAMES = (*RAW, *CLEAN)

_LEAST_CHANCE = 1e-12


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    name: str
    frame: pd.DataFrame  # with the columns `task` and `y`
    kind: str
    groupings: tuple[str, ...] = ()
    exposure: str | None = None  # the column of exposures for counts, or of trials
    credit: str = ""
    description: str = ""
    classes: tuple[Any, ...] = ()  # sorted; a part of a table keeps those of the whole

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"kind must be one of {KINDS}, not {self.kind!r}")
        if self.kind in ("binary", "multiclass") and not self.classes:
            object.__setattr__(self, "classes", tuple(np.unique(self.y).tolist()))

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def X(self) -> pd.DataFrame:
        return self.frame.drop(columns="y")

    @property
    def y(self) -> np.ndarray:
        return self.frame["y"].to_numpy()

    def take(self, rows: np.ndarray | slice) -> "Table":
        return dataclasses.replace(self, frame=self.frame.iloc[rows])


def load(name: str) -> Table | None:
    """From the folder in ELLAFAST_DATA, or None if it is not there. Raw tables are in `tables/`, with an index.json."""
    if name in CLEAN:
        if (tasks := data.load(name)) is None:
            return None
        kind, description, credit = CLEAN[name]
        frame = pd.DataFrame(tasks.X).add_prefix("x").assign(task=tasks.task, y=tasks.y)
        frame = frame.astype({"y": np.int64}) if kind == "binary" else frame
        return Table(name, frame, kind, credit=credit, description=description)
    folder = os.environ.get("ELLAFAST_DATA")
    if not folder or not (path := Path(folder, "tables", f"{name}.csv.gz")).is_file():
        return None
    entry = json.loads(path.with_name("index.json").read_text(encoding="utf-8"))[name]
    frame = pd.read_csv(path, parse_dates=entry["dates"])
    for column in entry["categorical"]:
        frame[column] = frame[column].astype("category")
    return Table(name, frame, entry["kind"], tuple(entry["groups"]), entry["size"], entry["credit"], entry["what"])


def synthetic(kind: str = "regression", rows: int = 2000, tasks: int | None = None, features: int = 6) -> Table:
    """Tasks' own slopes, a shared curve and an interaction, beside a grouping, a category, a date and gaps.

    By default a task has 40 rows. There are `features` plain numbers, at least three.
    """
    rng, tasks = np.random.default_rng(0), tasks or max(2, rows // 40)
    task, site, colour = (rng.integers(count, size=rows) for count in (tasks, 20, 4))
    X, day = rng.normal(size=(rows, features)), rng.integers(730, size=rows)

    def score() -> np.ndarray:
        slopes = (rng.normal(size=features) + rng.normal(0, 0.5, (tasks, features))) / features**0.5
        levels = sum(rng.normal(0, 0.4, codes.max() + 1)[codes] for codes in (task, site, colour))
        bends = np.sin(2 * X[:, 0] + rng.uniform(0, 6)) + np.tanh(X[:, 1] * X[:, 2]) + 0.3 * np.sin(day / 58)
        return 0.6 * (np.einsum("ij,ij->i", X, slopes[task]) + levels + bends)

    frame = pd.DataFrame(X).add_prefix("x")
    frame.loc[rng.random(rows) < 0.05, "x2"] = np.nan
    frame["colour"] = pd.Categorical.from_codes(colour, ["blue", "green", "red", "yellow"])
    frame["date"], frame["site"], frame["task"] = np.datetime64("2020-01-01", "s") + 86400 * day, site, task
    exposure = {"counts": "exposure", "binomial": "trials"}.get(kind)
    if exposure:
        frame[exposure] = size = rng.integers(1, 20, rows)
        frame["y"] = rng.poisson(size * np.exp(score() - 1)) if kind == "counts" else rng.binomial(size, expit(score()))
    elif kind == "regression":
        frame["y"] = rng.normal(score(), 0.3)
    else:
        frame["y"] = np.argmax([rng.gumbel(2 * score()) for _ in range(2 if kind == "binary" else 4)], axis=0)
    return Table(f"synthetic {kind}", frame, kind, ("site",), exposure, description="Simulated")


def split(table: Table) -> tuple[Table, Table]:
    """The rows to learn from, and a random quarter to test on."""
    held_out = np.random.default_rng(0).random(len(table)) < 0.25
    return table.take(~held_out), table.take(held_out)


def loss(table: Table, predicted: np.ndarray, classes: Any = None) -> float:
    """RMSE, log loss, log loss a trial, or mean Poisson deviance.

    `predicted` is the expected y, or has a column of probabilities for each of `classes`, by default the table's.
    """
    y = table.y
    if table.classes:
        is_own = y[:, None] == np.asarray(table.classes if classes is None else classes)
        if is_own.shape != predicted.shape:
            raise ValueError(f"expected probabilities of the shape {is_own.shape}, not {predicted.shape}")
        return float(-np.log(np.maximum((predicted * is_own).sum(axis=1), _LEAST_CHANCE)).mean())
    if table.kind == "regression":
        return data.rmse(y, predicted)
    if table.kind == "counts":
        return float(2 * (xlogy(y, y) - xlogy(y, predicted) + predicted - y).mean())
    trials = table.frame[table.exposure].to_numpy()
    chance = (predicted / trials).clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
    return float(-(y @ np.log(chance) + (trials - y) @ np.log1p(-chance)) / trials.sum())


def estimator(table: Table, nonlinear: bool, n_jobs: int | None = None) -> Any:
    """Unfitted, and told only the roles of the columns."""
    settings: dict[str, Any] = {
        "group_columns": list(table.groupings),
        "missing": "learn",
        "unknown_task": "population",
        "n_jobs": n_jobs,
    }
    if nonlinear:
        settings["nonlinear"] = True
    if table.kind in ("counts", "binomial"):
        settings.update(loss="poisson" if table.kind == "counts" else "binomial", exposure_column=table.exposure)
    return (ellafast.ELLAClassifier if table.classes else ellafast.ELLARegressor)("task", **settings)
