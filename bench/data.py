"""The task sets of the benchmarks, and how predictions on them are scored."""

import gzip
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ellafast.datasets import split_tasks


class Tasks(NamedTuple):
    """Unpacks into the arguments of `fit`. Task ids are 0, 1, ..."""

    X: np.ndarray
    y: np.ndarray
    task: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Tasks":
        return Tasks(self.X[rows], self.y[rows], self.task[rows])


def load(name: str) -> Tasks | None:
    """`name`.csv.gz from the folder in ELLAFAST_DATA, or None if it is not there.

    Under a header, its columns are the task, the features and y.
    """
    folder = os.environ.get("ELLAFAST_DATA")
    if not folder or not (path := Path(folder) / f"{name}.csv.gz").is_file():
        return None
    with gzip.open(path, "rt", encoding="utf-8") as file:
        ids: dict[str, int] = {}
        table = np.loadtxt(file, delimiter=",", skiprows=1, converters={0: lambda id: ids.setdefault(id, len(ids))})
    return Tasks(np.ascontiguousarray(table[:, 1:-1]), table[:, -1].copy(), table[:, 0].astype(np.int64))


def split(tasks: Tasks, seed: int, test_size: float = 0.5) -> tuple[Tasks, Tasks]:
    train, test = split_tasks(*tasks, test_size=test_size, random_state=seed)
    return Tasks(*train), Tasks(*test)


def standardize(train: Tasks, test: Tasks) -> tuple[Tasks, Tasks]:
    """Both, with features of mean 0 and variance 1 over the training rows of all tasks."""
    mean, spread = train.X.mean(axis=0), train.X.std(axis=0)
    spread[np.ptp(train.X, axis=0) == 0] = 1.0
    return train._replace(X=(train.X - mean) / spread), test._replace(X=(test.X - mean) / spread)


def by_task(tasks: Tasks) -> list[Tasks]:
    """Each task's rows, in order of id."""
    order = np.argsort(tasks.task, kind="stable")
    return [tasks.take(rows) for rows in np.split(order, np.cumsum(np.bincount(tasks.task))[:-1])]


def rmse(y: np.ndarray, predicted: np.ndarray) -> float:
    """Over all rows, whichever task they belong to."""
    return float(np.sqrt(np.mean((y - predicted) ** 2)))


def task_rmses(y: np.ndarray, predicted: np.ndarray, task: np.ndarray) -> np.ndarray:
    return np.sqrt(np.bincount(task, (y - predicted) ** 2) / np.bincount(task))


def task_aucs(y: np.ndarray, scores: np.ndarray, task: np.ndarray) -> np.ndarray:
    """Each task's area under the ROC curve for the label 1, or NaN where it has one class. Ties count half."""
    order = np.argsort(scores)
    # NumPy sorts the narrowest integers by radix, several times quicker than a lexsort.
    order = order[np.argsort(task[order].astype(np.min_scalar_type(task.max())), kind="stable")]
    positive, scores, task = y[order] == 1, scores[order], task[order]
    edges = np.flatnonzero(np.r_[True, (scores[1:] != scores[:-1]) | (task[1:] != task[:-1]), True])
    sizes, positives = np.bincount(task), np.bincount(task, positive)
    ranks = np.repeat((edges[:-1] + edges[1:] + 1) / 2, np.diff(edges)) - (np.cumsum(sizes) - sizes)[task]
    wins, pairs = np.bincount(task, ranks * positive) - positives * (positives + 1) / 2, positives * (sizes - positives)
    return np.divide(wins, pairs, out=np.full(len(pairs), np.nan), where=pairs > 0)


def mean_auc(y: np.ndarray, scores: np.ndarray, task: np.ndarray) -> float:
    """Over the tasks that show both classes."""
    return float(np.nanmean(task_aucs(y, scores, task)))
