"""`tune` with its defaults, against the paper's whole grid: what it scores, and what it costs."""

import functools
import itertools
import math
import time
import warnings

import numpy as np

from ellafast import ELLA, tune

from ..data import Tasks, standardize
from ..measure import SMALL, duration
from ..paper.sets import TaskSet, load_set
from ..report import Page

NAMES = ("synthetic",) if SMALL else ("land mine", "schools")
SPLITS = 1 if SMALL else 5
# Powers of e. The wider grid adds the weaker penalties that this library's conventions want.
LAMS, RIDGES = ((-5,), (-5,)) if SMALL else ((-5, -2, 1, 4), range(-5, 6))
WIDER = ((-8,), (-7,)) if SMALL else ((-12, -10, -8, -5), (-9, -7, -5))


def whole_grid(tasks: TaskSet, train: Tasks, test: Tasks, lams: tuple, ridges: tuple) -> tuple[float, float]:
    """The best score on the test rows, and the seconds of one single-task fit a ridge and one stream a point."""
    scores, spent = [], 0.0
    for ridge in map(math.exp, ridges):
        new = functools.partial(ELLA, ridge=ridge, learner=tasks.learner)
        start = time.perf_counter()
        fitted = new(1, refresh=1e9).fit(*train)._state  # with its solves put off, little but the single-task fits
        spent += time.perf_counter() - start
        records, ids = fitted.store.table("records"), fitted.store.index.ids
        for k, lam in itertools.product(range(1, min(10, tasks.count // 4) + 1), map(math.exp, lams)):
            model = new(k, lam=lam)
            state = model._new_state(fitted.schema, fitted.classes)
            start = time.perf_counter()
            state.store.atomically(state.learn_records, records, ids, ids)
            spent += time.perf_counter() - start
            model._adopt(state)
            scores.append(tasks.accuracy(model, test))
    return max(scores), spent


def one_split(tasks: TaskSet, train: Tasks, test: Tasks) -> list[float]:
    start = time.perf_counter()
    model, table = tune(*train, tasks.learner, verbose=False)
    spent = time.perf_counter() - start
    score = tasks.accuracy(model.fit(*train), test)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # much of the grid crushes the model
        best, cost = whole_grid(tasks, train, test, LAMS, RIDGES)
        widest = max(best, whole_grid(tasks, train, test, *WIDER)[0])
    return [abs(score), *tasks.relative(score, [best, widest]), len(table["k"]), spent, cost]


def write(page: Page) -> None:
    rows = []
    for tasks in (load_set(name, SMALL) for name in NAMES):
        if not tasks.splits:
            rows.append(tasks.blank_row(8))
            continue
        splits = [standardize(*halves) for halves in tasks.splits[:SPLITS]]
        tune(*splits[0][0], tasks.learner, n_splits=1, verbose=False)[0].fit(*splits[0][0])  # to compile
        found = np.array([one_split(tasks, *halves) for halves in splits])
        score, _, _, tried, spent, cost = found.mean(axis=0)
        shares = [f"{share.mean():.2f}% ({share.min():.2f}%)" for share in found.T[1:3]]
        name = f"{tasks.name}, {'AUC' if tasks.learner == 'logistic' else 'RMSE'}"
        rows.append(
            [name, f"{score:#.4g}", *shares, f"{tried:.0f}", duration(spent), duration(cost), f"{spent / cost:.1f}"]
        )
    header = [
        "data",
        "score",
        "of the grid's best",
        "of the wider grid's",
        "settings tried",
        "`tune`",
        "the grid",
        "ratio",
    ]
    page.table("paper.md", "tune", header, rows, f"Means over {SPLITS} splits, with the worst in brackets.")
