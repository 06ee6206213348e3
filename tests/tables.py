"""Simulated tables with groupings and exposures, and the truth behind them."""

import dataclasses

import numpy as np
import pandas as pd
from scipy.special import expit

from ellafast import ELLAClassifier, ELLARegressor

TARGETS = ("squared_error", "poisson", "binomial", "gamma", "negative_binomial", "tweedie", "two", "three", "ordered")
TRUTH, SPREAD = np.array([0.3, 0.6, -0.4, 0.0]), np.array([0.6, 0.4, 0.1, 0.25])  # the intercept, then a, b and c
THRESHOLDS, THETA, DISPERSION, POWER = np.array([-1.2, 0.1, 1.5]), 2.0, 2.0, 1.4
CLASSES = {"two": 2, "three": 3, "ordered": 4}


def _tweedie(rng, mean):
    claims, shape = mean ** (2 - POWER) / (DISPERSION * (2 - POWER)), (2 - POWER) / (POWER - 1)
    return rng.gamma(shape * rng.poisson(claims), mean / (shape * claims))


AROUND = {
    "poisson": lambda rng, mean: rng.poisson(mean),
    "gamma": lambda rng, mean: rng.gamma(2, mean / 2),
    "negative_binomial": lambda rng, mean: rng.negative_binomial(THETA, THETA / (THETA + mean)),
    "tweedie": _tweedie,
}


@dataclasses.dataclass
class World:
    """`week` is crossed with the tasks, and `region` holds whole tasks."""

    target: str = "squared_error"
    groups: tuple = ("week", "region")
    tasks: int = 24
    seed: int = 0
    weeks: int = 12

    def __post_init__(self):
        self.rng, heads = np.random.default_rng(self.seed), 3 if self.target == "three" else 1
        self.has_classes = self.target in CLASSES
        truth = TRUTH * np.array([1, 0, -1])[:heads, None]
        self.thetas = truth + SPREAD * self.rng.normal(size=(self.tasks, heads, 4))
        self.effects = {name: 0.5 * self.rng.normal(size=(self.weeks + self.tasks, heads)) for name in self.groups}

    def draw(self, rows=20):
        """So many for each task, shuffled."""
        rng, task = self.rng, self.rng.permutation(np.repeat(np.arange(self.tasks), rows))
        Z = np.c_[np.ones(len(task)), rng.normal([0, 1, 0], size=(len(task), 3))]
        ids = {"week": rng.integers(self.weeks, size=len(task)), "region": task // 3}
        X = pd.DataFrame(Z[:, 1:], columns=[*"abc"]).assign(task=task, **{name: ids[name] for name in self.groups})
        scores = np.einsum("ra,rha->rh", Z, self.thetas[task])
        scores += sum(self.effects[name][ids[name]] for name in self.groups)
        if self.target in (*AROUND, "binomial"):
            X["size"] = rng.integers(1, 12, len(X)) if self.target == "binomial" else rng.uniform(0.5, 4, len(X))
        return X, self.observe(X, scores)

    def observe(self, X, scores):
        rng, score = self.rng, scores[:, 0]
        if self.target == "three":
            return rng.gumbel(scores).argmax(axis=1)
        if self.target in AROUND:
            return AROUND[self.target](rng, X["size"].to_numpy() * np.exp(score))
        if self.target == "ordered":
            return np.searchsorted(THRESHOLDS, rng.logistic(score))
        if self.target == "binomial":
            return rng.binomial(X["size"], expit(score))
        return 1 * (rng.logistic(score) > 0) if self.has_classes else rng.normal(score)

    def new(self, **options):
        options = {"group_columns": list(self.groups), "unknown_task": "population"} | options
        if self.has_classes:
            return ELLAClassifier("task", ordered=self.target == "ordered", **options)
        size = None if self.target == "squared_error" else "size"
        return ELLARegressor("task", loss=self.target, exposure_column=size, **options)

    def feed(self, model, X, y, **options):
        classes = {"classes": list(range(CLASSES[self.target]))} if self.has_classes else {}
        return model.partial_fit(X, y, **classes, **options)

    def output(self, model, X):
        return model.predict_proba(X) if self.has_classes else model.predict(X)

    def loss(self, model, X, y):
        """Log loss; or squared error, which for counts and amounts is of their roots."""
        found = self.output(model, X)
        if self.has_classes:
            return -np.log(found[np.arange(len(y)), y]).mean()
        return np.mean((y - found if self.target == "squared_error" else np.sqrt(y) - np.sqrt(found)) ** 2)
