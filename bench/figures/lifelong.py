"""What `decay` gains on a drifting stream, and what `keep_rows=False` costs."""

import numpy as np

import ellafast
from ellafast import ELLA

from .. import data
from ..measure import SMALL
from ..report import Page


def drift(model: object, decay: float) -> float:
    """RMSE on each day's rows before they are learned, over the second half. The true codes wander a little daily."""
    rng, (tasks, days) = np.random.default_rng(0), (5, 4) if SMALL else (100, 100)
    components, codes, task, errors = (
        rng.normal(size=(3, 8)),
        rng.normal(size=(tasks, 3)),
        np.arange(tasks).repeat(10),
        [],
    )
    for day in range(days):
        codes = 0.995 * codes + 0.1 * rng.normal(size=codes.shape)
        X = rng.normal(size=(len(task), 8))
        y = (X * (codes @ components)[task]).sum(axis=1) + rng.normal(size=len(task))
        if day >= days // 2:
            errors.append(data.rmse(y, model.predict(X, task)))
        model.partial_fit(X, y, task, decay=decay)
    return float(np.mean(errors))


def log_loss_in_rounds(model: object, train: data.Tasks, test: data.Tasks) -> float:
    """Each task's rows arrive in five calls."""
    day = np.random.default_rng(0).integers(5, size=len(train.y))
    for today in range(5):
        model.partial_fit(*train.take(day == today), classes=[0, 1])
    return float(-np.log(model.predict_proba(test.X, test.task)[np.arange(len(test.y)), test.y.astype(int)]).mean())


def count_deviance(level: float, rounds: int, keep_rows: bool) -> float:
    """Held out, for counts near `level` whose 40 rows a task arrive in this many calls."""
    from sklearn.metrics import mean_poisson_deviance

    rng, tasks = np.random.default_rng(0), 5 if SMALL else 100
    task, X = np.tile(np.arange(tasks), 80), rng.normal(size=(80 * tasks, 5))
    slopes = 0.3 * rng.normal(size=6) + 0.1 * rng.normal(size=(tasks, 6))
    y = rng.poisson(level * np.exp((X * slopes[task, 1:]).sum(axis=1) + slopes[task, 0]))
    model, half = ellafast.ELLARegressor(loss="poisson", keep_rows=keep_rows), 40 * tasks
    for rows in np.array_split(np.arange(half), rounds):
        model.partial_fit(X[rows], y[rows], task[rows])
    return mean_poisson_deviance(y[half:], model.predict(X[half:], task[half:]))


def write(page: Page) -> None:
    decays, models = (1.0, 0.8, 0.5), {"`ELLA(3)`": lambda: ELLA(3), "`ELLARegressor()`": ellafast.ELLARegressor}
    rows = [[name, *(f"{drift(new(), decay):.2f}" for decay in decays)] for name, new in models.items()]
    page.table(
        "comparison.md",
        "drift",
        ["next day's RMSE", *(f"`decay={decay}`" for decay in decays)],
        rows,
        "The noise alone is 1.",
    )
    made = ellafast.datasets.make_synthetic(6 if SMALL else 100, kind="classification", noise=3.0, random_state=0)
    sets = {"synthetic": data.Tasks(*made)} | {
        name: data.load(name) for name in (() if SMALL else ("landmine", "bank", "gfe"))
    }
    rows = []
    for name, tasks in sets.items():
        if tasks is None:
            continue
        halves = data.standardize(*data.split(tasks, seed=0))
        for title, new in [
            ("`ELLA`", lambda **given: ELLA(6, learner="logistic", **given)),
            ("`ELLAClassifier`", ellafast.ELLAClassifier),
        ]:
            kept, dropped = (log_loss_in_rounds(new(keep_rows=keep), *halves) for keep in (True, False))
            rows.append([name, title, f"{kept:.4f}", f"{dropped:.4f}", f"{dropped / kept - 1:+.1%}"])
    page.table(
        "comparison.md",
        "keep-rows",
        ["set", "model", "log loss, rows kept", "not kept", "change"],
        rows,
        "Each task's rows arrive in five calls.",
    )
    ways = {"rows kept, 1 a call": (40, True), "not kept, 8 a call": (5, False), "not kept, 1 a call": (40, False)}
    rows = [
        [f"{level:,}", *(f"{count_deviance(level, *way):.2f}" for way in ways.values())] for level in (3, 100, 100_000)
    ]
    page.table(
        "comparison.md", "keep-counts", ["counts near", *ways], rows, "Held-out Poisson deviance; 40 rows a task."
    )
