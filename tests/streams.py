"""Small seeded task streams, and comparisons of models, for all tests."""

import pickle

import numpy as np


def make_stream(kind="linear", tasks=10, calls=24, features=4, rows=30, seed=0):
    """`calls` batches (X, y, task) over `tasks` ids, so that later ones are revisits."""
    rng = np.random.default_rng(seed)
    thetas = rng.normal(size=(tasks, 2)) @ rng.normal(size=(2, features)) + 0.2 * rng.normal(size=(tasks, features))
    for call in range(calls):
        task = call if call < tasks else int(rng.integers(tasks))
        X = rng.normal(size=(rows, features)) * rng.uniform(0.5, 2, features) + 0.5 * rng.normal(size=features)
        score = X @ thetas[task]
        y = {
            "linear": lambda score: score + 0.5 + 0.5 * rng.normal(size=rows),
            "logistic": lambda score: (score + rng.logistic(size=rows) > 0).astype(float),
            "poisson": lambda score: rng.poisson(np.exp(1 + 0.2 * score)).astype(float),
            "classes": lambda score: np.digitize(score + rng.logistic(size=rows), [-1, 1]).astype(float),
        }[kind](score)
        yield X, y, task


def stacked(stream):
    Xs, ys, tasks = zip(*stream)
    return np.vstack(Xs), np.concatenate(ys), np.repeat(tasks, [len(y) for y in ys])


def train(model, stream):
    for X, y, task in stream:
        model.partial_fit(X, y, task)
    return model


def fingerprint(model):
    """Equal only for models whose whole saved state is equal, bit for bit."""
    state = model.__getstate__()
    return repr(state["model"]), pickle.dumps({name: array.tobytes() for name, array in state["arrays"].items()})


def rmse(y, predicted):
    return np.sqrt(np.mean((y - predicted) ** 2))


class RidgeLearner:
    """A user's own learner, which does what the built-in linear one does."""

    def __init__(self, ridge=1e-2):
        self.ridge = ridge

    def summarize(self, X, y, sample_weight):
        w = sample_weight / sample_weight.sum()
        hessian = (X.T * w) @ X + self.ridge * np.eye(X.shape[1])
        return np.linalg.solve(hessian, X.T @ (w * y)), hessian / 2

    def predict(self, scores):
        return scores

    def __repr__(self):
        return f"RidgeLearner({self.ridge})"
