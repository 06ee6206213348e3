"""The paper's task sets, split as in its §4.2."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from ellafast.datasets import fetch_landmine, fetch_schools, make_synthetic

from ..data import Tasks, load, mean_auc, rmse, split, standardize

Split = tuple[Tasks, Tasks]

NAMES = ("land mine", "faces (stand-in)", "synthetic", "schools")


@dataclasses.dataclass
class TaskSet:
    name: str
    learner: str
    splits: list[Split]  # none if the data is missing
    inner_splits: int

    @property
    def count(self) -> int:
        return int(self.splits[0][0].task.max()) + 1

    def accuracy(self, model: Any, test: Tasks) -> float:
        """Mean AUC or -RMSE: higher is better."""
        scores = model.decision_function(test.X, test.task)
        return mean_auc(test.y, scores, test.task) if self.learner == "logistic" else -rmse(test.y, scores)

    def relative(self, accuracy: Any, batch: Any) -> np.ndarray:
        """In per cent of the batch accuracy. For errors the ratio is turned over, as in the paper."""
        ratio = np.divide(accuracy, batch)
        return 100 * (ratio if self.learner == "logistic" else 1 / ratio)

    def blank_row(self, width: int) -> list[str]:
        return [self.name, "run `accuracy` first" if self.splits else "no data: set ELLAFAST_DATA", *[""] * (width - 2)]


def shuffled(tasks: Tasks, seed: Any) -> Tasks:
    """The same rows, with the tasks in a random order."""
    position = np.random.default_rng(seed).permutation(tasks.task.max() + 1)
    return tasks.take(np.argsort(position[tasks.task], kind="stable"))


def _as_given(train: Tasks, test: Tasks) -> Split:
    return train, test


def _principal_components(train: Tasks, test: Tasks) -> Split:
    """The paper reduced its face images to 100 of them."""
    train, test = standardize(train, test)
    top = np.linalg.eigh(train.X.T @ train.X)[1][:, ::-1][:, :100]
    return train._replace(X=train.X @ top), test._replace(X=test.X @ top)


def _fetched(fetch: Callable[[], Any], quick: bool) -> Tasks | None:
    if quick and not os.environ.get("ELLAFAST_DATA"):
        return None
    try:
        return Tasks(*fetch())
    except OSError as error:
        print(f"Skipping a set: {error}")
        return None


def load_set(name: str, quick: bool = False) -> TaskSet:
    learner, read, prepare = {
        "land mine": ("logistic", lambda: _fetched(fetch_landmine, quick), standardize),
        "faces (stand-in)": ("logistic", lambda: load("gfe"), _principal_components),
        "synthetic": ("linear", lambda: Tasks(*make_synthetic(random_state=0)), _as_given),
        "schools": ("linear", lambda: _fetched(fetch_schools, quick), _as_given),
    }[name]
    tasks = read()
    if quick and tasks is not None:
        tasks = tasks._replace(X=tasks.X[:, :12]).take(tasks.task < 8)
    seeds = () if tasks is None else range(2 if quick else 10)
    inner_splits = 3 if prepare is _principal_components else 10  # its fits cost ten times as much
    return TaskSet(name, learner, [prepare(*split(tasks, seed)) for seed in seeds], inner_splits)
