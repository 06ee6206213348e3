"""The losses for amounts and ranks: fits beside GPBoost's and glmmTMB's, and ordered classes beside a softmax.

glmmTMB is timed if `Rscript` is on the path and has it, as after `micromamba create -c conda-forge r-glmmtmb`.
"""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ellafast import ELLAClassifier, ELLARegressor

from .. import tables
from ..measure import SMALL, duration, in_turns, seconds
from ..report import Page

ROWS, TASKS = (1000, 20) if SMALL else (100_000, 1000)
_IN_R = {"gamma": "Gamma(link='log')", "negative_binomial": "nbinom2", "tweedie": "tweedie"}
_GLMMTMB = """suppressWarnings(library(glmmTMB)); d <- read.csv(commandArgs(TRUE)[1]); d$task <- factor(d$task)
time <- system.time(m <- glmmTMB(y ~ a + b + diag(1 + a + b | task), d, family={}, se=FALSE))
cat(time[["elapsed"]], fixef(m)$cond[["a"]])"""


def amounts(loss: str, rows: int = ROWS, tasks: int = TASKS) -> tuple[pd.DataFrame, np.ndarray]:
    rng, task = np.random.default_rng(0), np.arange(rows) % tasks
    X, thetas = rng.normal(size=(rows, 2)), rng.normal([0.5, 0.4, -0.3], [0.6, 0.3, 0.2], (tasks, 3))[task]
    means = np.exp(thetas[:, 0] + (X * thetas[:, 1:]).sum(axis=1))
    draws = {
        "gamma": lambda: rng.gamma(2, means / 2),
        "negative_binomial": lambda: rng.negative_binomial(2, 2 / (2 + means)),
        "tweedie": lambda: rng.gamma(rng.poisson(means**0.5), means**0.5),
    }
    return pd.DataFrame(X, columns=["a", "b"]).assign(task=task), 1.0 * draws[loss]()


def _gpboost(loss: str, X: pd.DataFrame, y: np.ndarray) -> tuple[float, float]:
    """The seconds of its quicker solver, and the slope."""
    import gpboost

    slopes, found = X[["a", "b"]].to_numpy(), []
    for method in ("cholesky", "iterative"):
        model = gpboost.GPModel(
            group_data=X["task"].to_numpy(),
            group_rand_coef_data=slopes,
            ind_effect_group_rand_coef=[1, 1],
            likelihood=loss,
            matrix_inversion_method=method,
            num_parallel_threads=1,
        )
        time = seconds(functools.partial(model.fit, y, np.c_[np.ones(len(y)), slopes]))
        found.append((time, float(np.ravel(model.get_coef())[1])))
    return min(found)


def _glmmtmb(loss: str, X: pd.DataFrame, y: np.ndarray) -> tuple[float, float]:
    if SMALL or not shutil.which("Rscript"):
        return np.nan, np.nan
    with tempfile.TemporaryDirectory() as folder:
        X.assign(y=y).to_csv(path := Path(folder, "rows.csv"), index=False)
        command = ["Rscript", "-e", _GLMMTMB.format(_IN_R[loss]), str(path)]
        time, slope = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()
    return float(time), float(slope)


def _beside_rivals(loss: str) -> list[Any]:
    (X, y), model = amounts(loss), ELLARegressor("task", loss=loss, max_components=0)
    own, left_out = in_turns(1 if SMALL else 4, lambda: model.fit(X, y), lambda: model.leave_one_out(X, y))
    rivals, slope = np.array([_gpboost(loss, X, y), _glmmtmb(loss, X, y)]), model.population_table()["estimate"][1]
    times = ["not run" if np.isnan(time) else duration(time) for time in rivals[:, 0]]
    ratio, gap = np.nanmin(rivals[:, 0]) / own, np.nanmax(np.abs(rivals[:, 1] - slope))
    return [f"`{loss}`", duration(own), *times, f"{ratio:.0f}×", f"{gap:.4f}", duration(left_out)]


def _ratings() -> list[list[Any]]:
    if (table := tables.synthetic("multiclass", 400) if SMALL else tables.load("insteval")) is None:
        return []
    (train, test), rows = tables.split(table), []
    for name, ordered in (("`ordered=True`", True), ("softmax", False)):
        model = ELLAClassifier(
            "task", ordered=ordered, group_columns=list(table.groupings), missing="learn", unknown_task="population"
        )
        time = seconds(functools.partial(model.fit, train.X, train.y), 1 if SMALL else 2)
        chances = model.predict_proba(test.X)[test.y[:, None] == model.classes_]
        rows.append([name, duration(time), f"{-np.log(chances).mean():.4f}"])
    return rows


def write(page: Page) -> None:
    if rows := _ratings():
        note = "The five-point ratings of `insteval`, with its groupings, on one thread. A quarter is held out."
        page.table("performance.md", "ratings", ["", "`fit`", "log loss"], rows, note)
    header = [
        "loss",
        "`fit`",
        "GPBoost",
        "glmmTMB",
        "the quicker over ours",
        "largest gap in a slope",
        "`leave_one_out`",
    ]
    note = (
        f"{ROWS:,} simulated rows in {TASKS:,} tasks, each with an intercept and two slopes that vary independently, "
        "on one thread. GPBoost has the quicker of its solvers, and glmmTMB computes no standard errors."
    )
    page.table("performance.md", "losses", header, map(_beside_rivals, _IN_R), note)
