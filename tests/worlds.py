"""Tasks of every family with held-out rows, and the ways to teach them to an estimator."""

import dataclasses

import numpy as np
import pytest
from scipy.special import xlogy

from ellafast import ELLAClassifier, ELLARegressor


@dataclasses.dataclass
class Family:
    name: str
    target: str
    keep_rows: bool = True

    @property
    def classes(self):
        return {"two": [0, 1], "three": [0, 1, 2]}.get(self.target)

    def new(self, **options):
        if self.classes:
            return ELLAClassifier(keep_rows=self.keep_rows, **options)
        return ELLARegressor(loss=self.target, keep_rows=self.keep_rows, **options)

    def draw(self, rng, thetas, rows):
        """A row of `thetas` is a task's slopes and then its intercept."""
        task = np.repeat(np.arange(len(thetas)), rows)
        X = rng.normal(size=(len(task), thetas.shape[1] - 1))
        score = (X * thetas[task, :-1]).sum(axis=1) + thetas[task, -1]
        if self.classes:
            y = np.digitize(score + rng.logistic(size=len(task)), [0] if self.target == "two" else [-1, 1])
        elif self.target == "poisson":
            y = rng.poisson(np.exp(2 + score / 4))
        else:
            y = 10 + score + rng.normal(size=len(task))
        return X, 1.0 * y, task

    def world(self, tasks=24, rows=12, seed=0):
        """Rows to learn from, and held-out rows of all tasks but the first."""
        thetas = related(rng := np.random.default_rng(seed), tasks)
        return self.draw(rng, thetas, rows), tuple(part[80:] for part in self.draw(rng, thetas, 80))

    def feed(self, model, X, y, task, **options):
        return model.partial_fit(X, y, task, **options | ({"classes": self.classes} if self.classes else {}))

    def learn(self, way, X, y, task):
        model = self.new()
        if way == "fit":
            return model.fit(X, y, task)
        calls = [np.flatnonzero(task == t) for t in np.unique(task)]
        if way == "rows":
            calls = np.random.default_rng(0).permutation(len(y))[:, None]
        for rows in calls[::-1] if way == "backwards" else calls:
            self.feed(model, X[rows], y[rows], task[rows])
        return model

    def loss(self, model, X, y, task):
        """Log loss, or the root of the mean deviance."""
        if self.classes:
            return -np.log(model.predict_proba(X, task)[np.arange(len(y)), y.astype(int)]).mean()
        mean = model.predict(X, task)
        return np.sqrt(deviance(y, mean) if self.target == "poisson" else np.mean((y - mean) ** 2))


SQUARED, COUNTS = Family("squared", "squared_error"), Family("counts", "poisson")
FAMILIES = [
    SQUARED,
    COUNTS,
    Family("counts_no_rows", "poisson", False),
    Family("two", "two"),
    Family("two_no_rows", "two", False),
    Family("three_no_rows", "three", False),
]


def for_families(where=lambda family: True):
    return pytest.mark.parametrize("family", list(filter(where, FAMILIES)), ids=lambda family: family.name)


def related(rng, tasks, features=3):
    return rng.normal(size=features + 1) / 2 + rng.normal(size=(tasks, 2)) @ rng.normal(size=(2, features + 1)) / 2


def deviance(y, mean):
    return 2 * np.mean(xlogy(y, y / mean) - y + mean)


def is_odd(model, task):
    return model.task_table()["odd"][model.tasks_.index(task)]
