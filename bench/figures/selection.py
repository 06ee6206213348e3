"""Learning curves under each way of choosing the next task, on tasks that are never learned."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

import ellafast
from ellafast import rank_tasks
from ellafast._tools import demo as _demo

from .. import data
from ..measure import SMALL
from ..report import Page, new_axes

STRATEGIES = ("random", "diversity", "diversity++", "infomax")
REPEATS = 1 if SMALL else 30


def clustered(seed: int) -> data.Tasks:
    """Tasks around five centres, of which one is common and four are rare."""
    rng, count = np.random.default_rng(seed), 20 if SMALL else 120
    thetas = rng.normal(size=(5, 12))[rng.choice(5, count, p=[0.72, 0.07, 0.07, 0.07, 0.07])] + 0.1 * rng.normal(
        size=(count, 12)
    )
    X, task = rng.normal(size=(60 * count, 12)), np.arange(count).repeat(60)
    return data.Tasks(X, (X * thetas[task]).sum(axis=1) + rng.normal(size=len(X)), task)


def quality(model: Any, train: data.Tasks, test: data.Tasks, classes: bool) -> float:
    """Of new tasks coded on the basis as it stands. Higher is better."""
    basis = model.basis_
    thetas = np.zeros((train.task.max() + 1, len(basis)))
    for t in np.unique(train.task):
        thetas[t] = basis @ model.encode(train.X[train.task == t], train.y[train.task == t])
    scores = (test.X * thetas[test.task, :-1]).sum(axis=1) + thetas[test.task, -1]
    return data.mean_auc(test.y, scores, test.task) if classes else -data.rmse(test.y, scores)


def curves(new: Callable[[], Any], tasks: data.Tasks, seed: int, length: int) -> np.ndarray:
    """As (strategies, tasks learned). A third of the tasks is held out. A candidate shows half its rows, or 100."""
    rng, classes = np.random.default_rng(seed), set(tasks.y) <= {0, 1}
    train, test = data.split(tasks, seed)
    order, parts = rng.permutation(train.task.max() + 1).tolist(), data.by_task(train)
    held_out, pool = order[: len(order) // 3], order[len(order) // 3 :]
    unseen = [half.take(np.isin(half.task, held_out)) for half in (train, test)]
    samples = {t: parts[t].take(rng.permutation(len(parts[t].y))[: min(len(parts[t].y) // 2, 100)])[:2] for t in pool}
    found = np.empty((len(STRATEGIES), length))
    for row, strategy in zip(found, STRATEGIES):
        model, left = new(), dict(samples)
        for count in range(length):
            t = next(iter(left if strategy == "random" or count == 0 else rank_tasks(model, left, strategy, rng)))
            del left[t]
            model.partial_fit(*parts[t][:2], t, **({"classes": [0, 1]} if classes else {}))
            row[count] = quality(model, *unseen, classes)
    return found


def write(page: Page) -> None:
    sets = {"clustered": (clustered, lambda: ellafast.ELLA(5, mu=1e-3), 4 if SMALL else 30)}
    for name, length in (
        {"landmine": 16, "schools": 30}.items() if os.environ.get("ELLAFAST_DATA") and not SMALL else ()
    ):
        sets[name] = (
            lambda seed, name=name: data.Tasks(*_demo.load_standardised(name)),
            lambda name=name: _demo.tuned_ella(name),
            length,
        )
    figure, axes = new_axes(len(sets), width=3.8, height=3.4)
    rows = []
    for ax, (name, (make, new, length)) in zip(axes, sets.items()):
        mean = np.mean([curves(new, make(seed), seed, length) for seed in range(REPEATS)], axis=0)
        # The level that a random order holds from half-way on, and when each strategy holds it for good.
        goal = mean[0, length // 2 - 1 :].min()
        held = np.minimum.accumulate(mean[:, ::-1], axis=1)[:, ::-1] >= goal
        needed = [str(row.argmax() + 1) if row.any() else f"over {length}" for row in held]
        rows.append([name, f"{'AUC' if goal > 0 else 'RMSE'} {abs(goal):.3f}", *needed])
        for strategy, curve in zip(STRATEGIES, np.abs(mean)):
            ax.plot(range(2, length + 1), curve[1:], label=strategy, color="0.3" if strategy == "random" else None)
        ax.set(title=name, xlabel="tasks learned", ylabel="mean AUC" if goal > 0 else "RMSE")
    axes[0].legend(frameon=False)
    page.table(
        "choosing-tasks.md", "selection", ["set", "level", *STRATEGIES], rows, f"`ELLA`, mean of {REPEATS} draws."
    )
    page.picture(figure, "selection.png")
