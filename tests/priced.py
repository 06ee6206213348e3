"""Simulated tables in which the truth never rises with `price`, unless it is told to."""

import dataclasses

import numpy as np
import pandas as pd
from scipy.special import xlogy

from tests.tables import AROUND, CLASSES, POWER, THETA, World

FALLS = {"price": -1}
# Each is multiplied by a task's sensitivity, which for a fifth of them is about zero.
SHAPES = {
    "line": lambda X: -X["price"],
    "none": lambda X: 0 * X["price"],
    "hinge": lambda X: -2 * np.maximum(X["price"], 0),
    "steps": lambda X: -1.0 * (X["price"] > -0.5) - 2.0 * (X["price"] > 0.5) * (X["a"] > 0),
    "wave": lambda X: 2 * np.sin(2.5 * X["price"]) + X["price"] * X["a"],  # this and the next break the constraint
    "rise": lambda X: X["price"],
}


@dataclasses.dataclass
class PricedWorld(World):
    """Tasks differ in their usual price, which goes with `a`. A grouping in `sloped` scales the price's effect."""

    groups: tuple = ()
    shape: str = "line"
    bends: bool = False  # in the other columns
    sloped: tuple = ()
    timed: bool = False

    def __post_init__(self):
        super().__post_init__()
        self.sensitivities = np.maximum(self.rng.normal(0.4, 0.35, self.tasks), 0.02)
        self.factors = {name: self.rng.uniform(0, 2, self.weeks + self.tasks) for name in self.sloped}
        self.usual, self.drift, self.now = self.rng.normal(0, 0.4, self.tasks), np.zeros(self.tasks), 0

    def draw(self, rows=20):
        """So many for each task, at the next times."""
        rng, task = self.rng, np.tile(np.arange(self.tasks), rows)
        a, b, own = rng.normal(size=(3, len(task)))
        ids = {"week": rng.integers(self.weeks, size=len(task)), "region": task // 3}
        X = pd.DataFrame({"price": self.usual[task] + 0.4 * a + 0.8 * own, "a": a, "b": b, "task": task})
        X = X.assign(**{name: ids[name] for name in self.groups})
        sizes = self.sensitivities[task] * np.prod([self.factors[name][ids[name]] for name in self.sloped], axis=0)
        scores = (self.thetas[task, 0, :3] * np.c_[np.ones(len(a)), a, b]).sum(axis=1) + sizes * SHAPES[self.shape](X)
        scores += sum(self.effects[name][ids[name], 0] for name in self.groups) + self.bends * np.sin(2 * b) * (a > 0)
        if self.timed:
            walks = self.drift + rng.normal(0, 0.05, (rows, self.tasks)).cumsum(axis=0)
            X["time"], scores = self.now + np.arange(rows).repeat(self.tasks), scores + walks.ravel()
            self.drift, self.now = walks[-1], self.now + rows
        if self.target in (*AROUND, "binomial"):
            X["size"] = rng.integers(1, 12, len(X)) if self.target == "binomial" else rng.uniform(0.5, 4, len(X))
        return X, self.observe(X, scores.to_numpy()[:, None])

    def new(self, **options):
        own = {"monotone": FALLS, "time_column": "time" if self.timed else None}
        return super().new(**own | {"group_slopes": dict.fromkeys(self.sloped, ("price",)) or None} | options)

    def levels(self, model, X):
        """What must not rise, a column each: the prediction, or the chance of each rank or a higher one."""
        found = self.output(model, X)
        return found[:, :0:-1].cumsum(axis=1) if self.target in CLASSES else found[:, None]

    def loss(self, model, X, y):
        """Log loss, or the loss's own deviance."""
        if self.has_classes or self.target == "squared_error":
            return super().loss(model, X, y)
        mean, y, p = model.predict(X), np.asarray(y, float), POWER
        if self.target == "gamma":
            return np.mean(y / mean - np.log(y / mean) - 1)
        if self.target == "tweedie":
            return np.mean(y ** (2 - p) / (1 - p) / (2 - p) - y * mean ** (1 - p) / (1 - p) + mean ** (2 - p) / (2 - p))
        if self.target == "poisson":
            return np.mean(xlogy(y, y / mean) - y + mean)
        rest = X["size"].to_numpy() if self.target == "binomial" else -THETA
        return np.mean(xlogy(y, y / mean) + xlogy(rest - y, (rest - y) / (rest - mean)))
