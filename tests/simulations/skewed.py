"""Tasks whose y is skewed, and the population behind them."""

import warnings

import numpy as np

from ellafast import ELLARegressor

NOISES = ("lognormal", "zero-heavy", "overdispersed")
LOSSES = ("squared_error", "poisson")
_SLOPE = 0.3  # of the first feature, as a share of a task's level; the second has none


def _about(means, noise, rng):
    if noise == "overdispersed":
        return rng.poisson(rng.gamma(0.5, means / 0.5))
    if noise == "lognormal":
        return means * rng.lognormal(-0.5, 1.0, len(means))
    return means * (rng.random(len(means)) < 0.1) * rng.gamma(4, 10 / 4, len(means))


def skewed_fit(loss, noise, differ, tasks, seed):
    """A model, its predicted total over that of y, and the true intercept and slopes.

    Tasks that `differ` do so widely, both in their level and in their number of rows. The total is NaN if the model
    warns that it has set a task aside, since it then takes some of y for a mistake.
    """
    rng, level, spread = np.random.default_rng(seed), 3.0 if noise == "overdispersed" else 200.0, 0.8 if differ else 0.2
    task = np.repeat(np.arange(tasks), np.geomspace(8, 120, tasks).astype(int) if differ else 40)
    levels, X = level * rng.lognormal(-(spread**2) / 2, spread, tasks)[task], rng.uniform(-1, 1, (len(task), 2))
    if loss == "poisson":
        means, truth = levels * np.exp(_SLOPE * X[:, 0]), [np.log(level) - spread**2 / 2, _SLOPE, 0]
    else:
        means, truth = levels * (1 + _SLOPE * X[:, 0]), [level, level * _SLOPE, 0]
    y = _about(means, noise, rng)
    with warnings.catch_warnings(record=True) as warned:
        warnings.filterwarnings("always", ".*far outside all others")
        model = ELLARegressor(loss=loss, unknown_task="population").fit(X, y, task)
    return model, np.nan if warned else model.predict(X, task).sum() / y.sum(), np.array(truth)


def totals_and_errors(loss, noise, differ, tasks, runs):
    """Of each run: the total, and each estimate's error over the reach of its 95% interval."""
    totals, errors = [], []
    for seed in range(runs):
        model, total, truth = skewed_fit(loss, noise, differ, tasks, seed)
        table = model.population_table()
        totals.append(total)
        errors.append((table["estimate"][:3] - truth) / (table["upper"] - table["estimate"])[:3])
    return np.array(totals), np.array(errors)
