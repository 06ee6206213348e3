"""Paths in time as dense covariances, and panels to try them on."""

import numpy as np
import pandas as pd

from ellafast import ELLAClassifier, ELLARegressor
from ellafast._mixed.terms.paths.parts import find_parts


def part_covariances(clock, steps, start, of_all=False):
    """Of each part between these steps, for a path that began at `start`, in the order of `find_parts`."""
    t = np.asarray(steps, float) - start
    gap, both = np.abs(t[:, None] - t), np.minimum(t[:, None], t)
    parts = [np.ones_like(gap), both / 20, 1.0 * (gap == 0), *(np.exp(-gap / length) for length in (1, 4, 16))]
    for length in (10, 100):  # a fading slope, integrated twice
        ends = np.exp(-t / length)
        parts.append(length * (2 * both + length * (ends[:, None] + ends - 1 - np.exp(-gap / length))) / 2000)
    waves = clock.dial.waves[: None if of_all else clock.features]
    for length in np.unique(clock.dial.waves[:, 0]):
        own = waves[waves[:, 0] == length]
        values = [np.cos(2 * np.pi * h * np.asarray(steps) / length - is_sine * np.pi / 2) for _, h, is_sine in own]
        pairs, h = np.array([np.outer(value, value) for value in values]), own[:, 1]
        for shape in ((h <= 3) / h**2, np.full(len(h), 2 / len(h))):
            coarse, fine = (np.tensordot(shape * marks, pairs, 1) for marks in (h <= 6, h > 6))
            parts += [coarse + fine, coarse * np.exp(-gap / (5 * length)) + of_all * fine * both * 2 / (5 * length)]
    return np.array(parts)


def dense_posterior(state, X, y, asked):
    """The mean and variance of the scores of the asked rows, with every variance and m as the model has them."""
    clock, lines, prior, scaling = state.plan.clock, state.paths.lines[0], state.priors[0], state.scaling
    rows, known = pd.concat([X, asked], ignore_index=True), np.arange(len(X) + len(asked)) < len(X)
    raw = rows[[*state.schema.feature_names(), "time"]].to_numpy(float)
    steps, z = clock.steps(raw, -1 % raw.shape[1]), state.plan.features(np.ascontiguousarray(raw))
    z = scaling.unit * np.column_stack([(z - scaling.centre[:-1]) * scaling.scale[:-1], np.ones(len(z))])

    def path(tier, members):
        shapes = find_parts(clock, tier == 1).shapes
        sizes = np.linalg.lstsq(shapes.reshape(len(shapes), -1).T, lines.variances[tier].ravel(), None)[0]
        start = steps[members & known].min() if (members & known).any() else steps[members].min()
        return np.tensordot(sizes, part_covariances(clock, steps[members], start, tier == 1), 1)

    K, noises = path(1, np.ones(len(rows), bool)), np.zeros(len(rows))
    for g, c in enumerate(state.schema.groups):
        for level in rows[state.schema.name(c)].unique():
            members = (rows[state.schema.name(c)] == level).to_numpy()
            K[np.ix_(members, members)] += path(2 + g, members)
            if state.schema.slopes:
                loadings = state.terms["levels"].slopes.loadings(raw[members])
                K[np.ix_(members, members)] += loadings @ state.terms["levels"].covariances[0, g] @ loadings.T
    for slot, task in enumerate(state.store.index.ids):
        members, (noise, tau) = (rows.task == task).to_numpy(), state.summaries(0)[slot, :2]
        spread = np.diag(tau * prior.psi) + prior.basis[1:].T @ prior.basis[1:]
        noises[members] = noise * scaling.noise_unit
        K[np.ix_(members, members)] += (
            noise * scaling.noise_unit * path(0, members) + z[members] @ spread @ z[members].T
        )
    mean = scaling.origin + z @ prior.basis[0]
    gain = np.linalg.solve(K[np.ix_(known, known)] + np.diag(noises[known]), K[np.ix_(known, ~known)]).T
    return mean[~known] + gain @ (y - mean[known]), np.diag(K)[~known] - (gain * K[np.ix_(~known, known)]).sum(axis=1)


def panel(loss="squared_error", tasks=12, steps=48, seed=0, dates=True, regions=3, slopes=0.0):
    """Monthly rows in order of time: X, y, and the true score. Tasks, regions and all wander, and have seasons.

    `slopes` adds to each row's slope of the price.
    """
    rng, t, task = np.random.default_rng(seed), np.arange(steps).repeat(tasks), np.tile(np.arange(tasks), steps)

    def wander(count, size):
        return np.cumsum(rng.normal(0, size, (steps, count)), axis=0)

    price, region = rng.normal(size=len(t)), task % regions
    score = wander(tasks, 0.08)[t, task] + wander(regions, 0.06)[t, region] + wander(1, 0.06)[t, 0]
    score += rng.normal(0, 0.4, tasks)[task] + rng.normal(0.6, 0.15, tasks)[task] * np.sin(np.pi * t / 6)
    score += (rng.normal(-0.4, 0.1, tasks)[task] + slopes) * price
    time = pd.date_range("2015-01-01", periods=steps, freq="MS")[t] if dates else t
    X = pd.DataFrame({"task": [f"s{i}" for i in task], "time": time, "region": region, "price": price})
    if loss in ("poisson", "binomial"):
        X["size"] = rng.integers(10, 30, len(t)).astype(float)
    draws = {
        "squared_error": lambda: rng.normal(10 + score, 0.15),
        "poisson": lambda: rng.poisson(X["size"] * np.exp(score)),
        "gamma": lambda: rng.gamma(20, np.exp(score) / 20),
        "binomial": lambda: rng.binomial(X["size"].astype(int), 1 / (1 + np.exp(-score))),
        "two classes": lambda: np.where(rng.logistic(3 * score) > 0, "yes", "no"),
        "three classes": lambda: (rng.gumbel(size=(len(t), 3)) + np.outer(3 * score, [-1, 0, 1])).argmax(axis=1),
    }
    return X, draws[loss](), score


LOSSES = ["squared_error", "poisson", "gamma", "binomial", "two classes", "three classes"]


def model_for(loss="squared_error", **settings):
    settings = {"time_column": "time", "group_columns": ["region"]} | settings
    if "classes" in loss:
        return ELLAClassifier("task", **settings)
    return ELLARegressor(
        "task", loss=loss, exposure_column="size" if loss in ("poisson", "binomial") else None, **settings
    )


def output(model, X):
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)


def error(model, X, y):
    """The mean squared error, which for classes is Brier's."""
    if hasattr(model, "predict_proba"):
        y = np.asarray(y)[:, None] == model.classes_
    return np.mean((output(model, X) - y) ** 2)
