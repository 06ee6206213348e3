"""The four methods, their grids, and the searches that choose their settings."""

import itertools
import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ellafast import ELLA, tune
from ellafast._tools.tuning.search import climb
from ellafast.baselines import GOMTL, OMTL, STL

from .sets import Split, TaskSet, shuffled

Setting = dict[str, int]  # penalties and rates are held as powers of e
Grid = dict[str, Sequence[int]]

_POWERS = ("ridge", "mu", "lam", "rate")
_SYMBOLS = {"mu": "μ", "lam": "λ", "burn_in": "burn-in"}
_START = {"k": 2, "lam": -10, "ridge": -5, "mu": -8}
# ELLA as the paper has it, and with the one option that goes beyond it.
RECODING = "ELLA, recode=8"
ELLAS: dict[str, dict[str, int]] = {"ELLA": {}, RECODING: {"recode": 8}}


def methods(tasks: TaskSet) -> list[str]:
    return ["GO-MTL", "ELLA", "OMTL", "STL"] if tasks.learner == "logistic" else ["GO-MTL", "ELLA", "STL"]


def build(method: str, tasks: TaskSet, setting: Setting, **extra: Any) -> Any:
    values = {name: math.exp(value) if name in _POWERS else value for name, value in setting.items()} | extra
    if method == "OMTL":
        return OMTL(**values)
    if method in ELLAS:
        return ELLA(learner=tasks.learner, **ELLAS[method], **values)
    return {"GO-MTL": GOMTL, "STL": STL}[method](learner=tasks.learner, **values)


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
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # some points crush the model
            return climb(score, axes, _START)
    return max((dict(zip(axes, values)) for values in itertools.product(*axes.values())), key=score)


def choose_for_ella(method: str, tasks: TaskSet, number: int, quick: bool) -> Setting:
    """From one split's training rows alone, halved again several times."""
    axes = {"k": grid("ELLA", tasks, quick)["k"]}
    if quick:
        axes |= {name: math.exp(power) for name, power in _START.items() if name != "k"}
    options = {"n_splits": 1 if quick else tasks.inner_splits, "verbose": False, "random_state": number}
    model, _ = tune(*tasks.splits[number][0], tasks.learner, max_tasks=None, **options, **axes, **ELLAS[method])
    return {name: model.k if name == "k" else round(math.log(getattr(model, name))) for name in _START}
