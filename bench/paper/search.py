"""The four methods, their grids, and the searches that choose their settings."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ellafast import ELLA
from ellafast.baselines import GOMTL, OMTL, STL

from ..data import split
from .sets import Split, TaskSet, shuffled

Setting = dict[str, int]  # penalties and rates are held as powers of e
Grid = dict[str, Sequence[int]]

_POWERS = ("ridge", "mu", "lam", "rate")
_SYMBOLS = {"mu": "μ", "lam": "λ", "burn_in": "burn-in"}
_START = {"k": 2, "lam": -10, "ridge": -5, "mu": -8}
# A smaller gain is noise, and chasing it would land GO-MTL on settings that only take more rounds.
_LEAST_GAIN = 2e-4
_PATIENCE = 2


def methods(tasks: TaskSet) -> list[str]:
    return ["GO-MTL", "ELLA", "OMTL", "STL"] if tasks.learner == "logistic" else ["GO-MTL", "ELLA", "STL"]


def build(method: str, tasks: TaskSet, setting: Setting, **extra: Any) -> Any:
    values = {name: math.exp(value) if name in _POWERS else value for name, value in setting.items()} | extra
    if method == "OMTL":
        return OMTL(**values)
    return {"GO-MTL": GOMTL, "ELLA": ELLA, "STL": STL}[method](learner=tasks.learner, **values)


def describe(setting: Setting) -> str:
    raised = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
    return ", ".join(
        f"{_SYMBOLS.get(name, name)} {'e' + str(value).translate(raised) if name in _POWERS else value}"
        for name, value in setting.items()
    )


def grid(method: str, tasks: TaskSet, quick: bool) -> Grid:
    if method == "OMTL":
        full: Grid = {"burn_in": range(50, 401, 50), "rate": range(-30, 1)}
    elif method == "STL":
        full = {"ridge": range(-9, 6)}
    else:
        most = min(10, tasks.count // 4)
        full = {
            "k": range(1, most + 1),
            "lam": (-14, -10, -8, -5, -2, 1, 4),
            "ridge": range(-9, 0, 2),
            "mu": range(-12, 1, 4),
        }
    if quick:
        return {
            name: values[:2] if name in ("k", "rate") else [_START.get(name, values[0])]
            for name, values in full.items()
        }
    return full


def accuracies(method: str, tasks: TaskSet, setting: Setting, splits: Iterable[Split], **extra: Any) -> list[float]:
    return [tasks.accuracy(build(method, tasks, setting, **extra).fit(*train), test) for train, test in splits]


def in_orders(splits: Iterable[Split], orders: int, seed: int) -> Iterable[Split]:
    for number, (train, test) in enumerate(splits):
        for order in range(orders):
            yield shuffled(train, [seed, number, order]), test


def climb(score: Callable[[Setting], float], grid: Grid) -> Setting:
    """Move along one axis at a time, both ways until `_PATIENCE` steps running gain nothing, until no axis gains."""
    at = functools.cache(lambda *values: score(dict(zip(grid, values))))
    best, earlier = {name: _START[name] for name in grid}, None
    while best != earlier:
        earlier = best
        for name, values in grid.items():
            position = values.index(best[name])
            for way in (values[position + 1 :], values[:position][::-1]):
                misses = 0
                for value in way:
                    trial, reached = best | {name: value}, at(*best.values())
                    if at(*trial.values()) > reached + _LEAST_GAIN * abs(reached):
                        best, misses = trial, 0
                    elif (misses := misses + 1) == _PATIENCE:
                        break
    return best


def choose(method: str, tasks: TaskSet, splits: Iterable[Split], quick: bool, seed: int = 0) -> Setting:
    """The setting that does best on the second halves of these splits."""
    # A rare bad order can dominate a mean RMSE, so a setting must meet enough orders to show it.
    orders = 3 if method == "ELLA" and tasks.learner == "linear" and not quick else 1
    ordered, axes = list(in_orders(splits, orders, seed)), grid(method, tasks, quick)

    def score(setting: Setting) -> float:
        try:
            return float(np.mean(accuracies(method, tasks, setting, ordered)))
        except ValueError as error:
            if method == "OMTL" and "overflow" in str(error):
                return -math.inf
            raise

    if method in ("ELLA", "GO-MTL"):
        return climb(score, axes)
    return max((dict(zip(axes, values)) for values in itertools.product(*axes.values())), key=score)


def choose_for_ella(tasks: TaskSet, number: int, quick: bool) -> Setting:
    """From one split's training rows alone, halved again several times."""
    halves = (split(tasks.splits[number][0], seed) for seed in range(1 if quick else tasks.inner_splits))
    return choose("ELLA", tasks, halves, quick, seed=100 + number)
