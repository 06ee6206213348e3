"""Streams whose tasks change."""

import numpy as np


def outcomes(loss, scores, rng):
    if loss == "squared_error":
        return rng.normal(scores)
    if loss == "poisson":
        return 1.0 * rng.poisson(np.exp(1 + scores / 3))
    if loss == "binomial":
        return 1.0 * rng.binomial(5, 1 / (1 + np.exp(-scores)))
    return np.digitize(rng.logistic(scores), [0] if loss == "two" else [-1, 1])


class World:
    """Each task's coefficients, with the intercept last, are standard normal."""

    def __init__(self, loss="squared_error", tasks=30, features=3, seed=0):
        self.loss, self.rng = loss, np.random.default_rng(seed)
        self.thetas = self.rng.normal(size=(tasks, features + 1))

    def rows(self, each):
        """That many of each task, in turns."""
        task = np.tile(np.arange(len(self.thetas)), each)
        X = self.rng.normal(size=(len(task), self.thetas.shape[1] - 1))
        return X, outcomes(self.loss, (X * self.thetas[task, :-1]).sum(1) + self.thetas[task, -1], self.rng), task

    def wander(self, speed):
        self.thetas += self.rng.normal(0, speed, self.thetas.shape)


def coverage(model, speed, decay, by_row, tasks=60, periods=24, each=8):
    """Of 90% intervals for the next period, over the later two thirds of a stream."""
    world, inside = World(model.loss, tasks), []
    model.fit(*world.rows(each))
    for _ in range(periods):
        world.wander(speed)
        X, y, task = world.rows(each)
        low, high = model.predict_interval(X, task).T
        inside.append(np.mean((low <= y) & (y <= high)))
        if not by_row:
            model.partial_fit(X, y, task, decay=decay)
        for event in zip(X, y, task) if by_row else ():
            model.learn_one(*event, decay=decay ** (1 / each))
    return np.mean(inside[periods // 3 :])


def flagged(model, loss, by_row, tasks=400, changed=60):
    """The shares of changed and of steady tasks that are `drifting`, 30 rows after the former's coefficients flip."""
    world = World(loss, tasks)
    world.thetas[:changed] *= 3 / np.linalg.norm(world.thetas[:changed], axis=1, keepdims=True)
    model.fit(*world.rows(60))
    world.thetas[:changed] *= -1
    X, y, task = world.rows(30)
    for event in zip(X, y, task) if by_row else ():
        model.learn_one(*event)
    for part in () if by_row else np.split(np.arange(len(y)), 3):
        model.partial_fit(X[part], y[part], task[part])
    drifting = model.task_table()["drifting"]
    return drifting[:changed].mean(), drifting[changed:].mean()
