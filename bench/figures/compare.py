"""The estimators, with default settings, beside what people use today. One thread each, and a limit on every fit."""

import functools
import importlib
import math
import time
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

import ellafast

from .. import data, rivals
from ..measure import SMALL, duration, seconds
from ..report import Page
from ..results import Result, Results, Stages, chosen

SETS = ("schools", "computer", "parkinsons", "orangejuice", "landmine", "bank", "gfe")
_REPEATS, _REPEAT_FOR = 5, 13.0  # a fit counts as the best of five, or of as many more as fit in these seconds
_MODULES = "gpboost", "lightgbm", "sklearn.linear_model", "statsmodels.regression.mixed_linear_model"


def _loss(y: np.ndarray, predicted: np.ndarray, classes: bool) -> float:
    if classes:
        return float(-np.log(np.maximum(np.where(y == 1, predicted, 1 - predicted), 1e-12)).mean())
    return data.rmse(y, predicted)


def _ours(is_streamed: bool, train: data.Tasks, test: data.Tasks, classes: bool) -> Stages:
    """`add` is the seconds to take in one more task."""
    new, labels = (ellafast.ELLAClassifier, {"classes": [0, 1]}) if classes else (ellafast.ELLARegressor, {})
    batch, tasks = new().fit(*train), data.by_task(train)
    order = np.random.default_rng(0).permutation(len(tasks)).tolist()
    for streamed in (new(), new()):  # the first stream loads the kernels
        steps = [seconds(functools.partial(streamed.partial_fit, *tasks[t][:2], t, **labels)) for t in order]
    model = streamed if is_streamed else batch
    predicted = model.predict_proba(*test[::2])[:, 1] if classes else model.predict(*test[::2])
    fit = sum(steps) if is_streamed else seconds(lambda: new().fit(*train), _REPEATS)
    yield {"fit": fit, "add": float(np.median(steps)), "loss": _loss(test.y, predicted, classes)}


def _rival(method: Callable[..., Any], train: data.Tasks, test: data.Tasks, classes: bool) -> Stages:
    yield {"missing": "no classes"} if (is_unfit := classes and method is rivals.mixed_lm) else {}
    if is_unfit:
        return
    start = time.perf_counter()
    predict = method(train, classes)
    fit = time.perf_counter() - start
    for _ in range(0 if SMALL else min(_REPEATS - 1, int(_REPEAT_FOR / fit))):
        yield {}
        fit = min(fit, seconds(lambda: method(train, classes)))
    yield {"fit": fit, "add": fit / (train.task.max() + 1) if method is rivals.per_task else fit}
    yield {"loss": _loss(test.y, predict(test.X, test.task), classes)}


# The title, and how it is run. Ours come just before GPBoost, since their ratio is a headline.
METHODS: dict[str, tuple[str, Callable[..., Stages]]] = {
    "ellafast": ("ellafast", functools.partial(_ours, False)),
    "streamed": ("ellafast, streamed", functools.partial(_ours, True)),
    **{
        f"gpboost-{way}": ("GPBoost", functools.partial(_rival, functools.partial(rivals.gpboost, method=way)))
        for way in ("cholesky", "iterative")
    },
    "mixedlm": ("MixedLM", functools.partial(_rival, rivals.mixed_lm)),
    "lightgbm": ("LightGBM", functools.partial(_rival, rivals.lightgbm)),
    "per-task": ("a model per task", functools.partial(_rival, rivals.per_task)),
    "pooled": ("one pooled model", functools.partial(_rival, rivals.pooled)),
}


def _quickest(results: Results, name: str, title: str) -> Result:
    found = (results.get(name, key) for key in METHODS if METHODS[key][0] == title)
    return min(found, key=lambda result: result["fit"] if "loss" in result else math.inf)


def _publish(page: Page, found: dict[str, dict[str, Result]]) -> None:
    def cell(name: str, title: str, field: str) -> str:
        if "loss" not in (result := found[name][title]):
            return result["missing"]
        if field != "loss":
            return duration(result[field])
        best = np.nanmin([other.get("loss", np.nan) for other in found[name].values()])
        return f"**{result['loss']:.4f}**" if result["loss"] == best else f"{result['loss']:.4f}"

    for field in ("loss", "fit", "add"):
        titles = [title for title in next(iter(found.values())) if (field, title) != ("add", "ellafast, streamed")]
        rows, note = [[title, *(cell(name, title, field) for name in found)] for title in titles], ""
        pairs = [(own["GPBoost"], own["ellafast"]) for own in found.values()]
        if field != "loss" and all(field in ours and rival.keys() & {field, "limit"} for rival, ours in pairs):
            ratios = [rival.get(field, rival.get("limit")) / ours[field] for rival, ours in pairs]
            marks = ["over " * (field not in rival) for rival, _ in pairs]
            rows.append(["GPBoost over ellafast", *(f"{mark}{ratio:,.0f}×" for mark, ratio in zip(marks, ratios))])
            note = f"The geometric mean of the last row is {np.exp(np.mean(np.log(ratios))):,.0f}×."
        page.table("comparison.md", field, ["", *found], rows, note)


def write(page: Page, only: Collection[str], reuse: bool, limit: float) -> None:
    """`only` names sets, methods or both. The others' cells come from earlier runs."""
    sets = {} if SMALL else {name: tasks for name in SETS if (tasks := data.load(name)) is not None}
    sets = sets or {
        "synthetic": data.Tasks(*ellafast.datasets.make_synthetic(*((10, 20, 2, 1) if SMALL else ()), random_state=0))
    }
    (names, methods), results = chosen(only, sets, METHODS), Results("compare", reuse, limit)
    for module in _MODULES:  # before any clock starts
        importlib.import_module(module)
    for name in names:
        train, test = data.standardize(*data.split(sets[name], seed=0))
        for key in methods:
            # GPBoost's second way only has to finish if it is the quicker.
            first = results.get(name, "gpboost-cholesky") if key == "gpboost-iterative" else {}
            stages = functools.partial(METHODS[key][1], train, test, set(train.y) <= {0, 1})
            results.measure(name, key, stages, 1.2 * first.get("fit", math.inf) + 1)
    titles = dict.fromkeys(title for title, _ in METHODS.values())
    _publish(page, {name: {title: _quickest(results, name, title) for title in titles} for name in sets})
