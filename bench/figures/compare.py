"""The estimators, with default settings, beside what people use today. One thread each, and five minutes."""

import functools
import multiprocessing
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import ellafast

from .. import data, rivals
from ..measure import SMALL, duration, seconds
from ..report import Page

SETS = ("schools", "computer", "parkinsons", "orangejuice", "landmine", "bank", "gfe")
LIMIT = 300.0
MISSING = "over 5 min"
_REPEATS, _REPEAT_FOR = 5, 13.0  # a fit counts as the best of five, or of as many more as fit in these seconds


class Result(NamedTuple):
    loss: float
    fit: float
    add: float  # the seconds to take in one more task


def _loss(y: np.ndarray, predicted: np.ndarray, classes: bool) -> float:
    if classes:
        return float(-np.log(np.maximum(np.where(y == 1, predicted, 1 - predicted), 1e-12)).mean())
    return data.rmse(y, predicted)


def _ours(train: data.Tasks, test: data.Tasks, classes: bool) -> dict[str, Result]:
    new, labels = (ellafast.ELLAClassifier, {"classes": [0, 1]}) if classes else (ellafast.ELLARegressor, {})
    batch, tasks = new().fit(*train), data.by_task(train)
    order = np.random.default_rng(0).permutation(len(tasks)).tolist()
    for streamed in (new(), new()):  # the first stream loads the kernels
        steps = [seconds(functools.partial(streamed.partial_fit, *tasks[t][:2], t, **labels)) for t in order]
    losses = [
        _loss(test.y, m.predict_proba(*test[::2])[:, 1] if classes else m.predict(*test[::2]), classes)
        for m in (batch, streamed)
    ]
    fit, add = seconds(lambda: new().fit(*train), _REPEATS), float(np.median(steps))
    return {"ellafast": Result(losses[0], fit, add), "ellafast, streamed": Result(losses[1], sum(steps), add)}


def _rival(
    method: Callable[..., Any], train: data.Tasks, test: data.Tasks, classes: bool, limit: float
) -> Result | str:
    """In a child, which is ended if its fit passes the limit."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def run() -> None:
        warnings.simplefilter("ignore")
        start = time.perf_counter()
        predict = method(train, classes)
        first = time.perf_counter() - start
        sender.send(None)
        again = 0 if SMALL else min(_REPEATS - 1, int(_REPEAT_FOR / first))
        sender.send(min([first, *(seconds(lambda: method(train, classes)) for _ in range(again))]))
        sender.send(_loss(test.y, predict(test.X, test.task), classes))

    child = context.Process(target=run)
    child.start()
    sender.close()
    try:
        if not receiver.poll(limit):
            return MISSING
        _, fit = receiver.recv(), receiver.recv()
        loss = receiver.recv() if receiver.poll(LIMIT) else np.nan
        return Result(loss, fit, fit / (train.task.max() + 1) if method is rivals.per_task else fit)
    except EOFError:
        return "failed"
    finally:
        child.kill()
        child.join()


def measure(tasks: data.Tasks) -> dict[str, Result | str]:
    import gpboost  # noqa: F401  (imported before any clock starts)
    import lightgbm  # noqa: F401
    import sklearn.linear_model  # noqa: F401
    import statsmodels.regression.mixed_linear_model  # noqa: F401

    train, test = data.standardize(*data.split(tasks, seed=0))
    classes = set(tasks.y) <= {0, 1}
    found: dict[str, Result | str] = dict.fromkeys(("ellafast", "ellafast, streamed"), MISSING)
    run = functools.partial(_rival, train=train, test=test, classes=classes)
    found["a model per task"], found["one pooled model"] = (
        run(rivals.per_task, limit=LIMIT),
        run(rivals.pooled, limit=LIMIT),
    )
    found |= _ours(train, test, classes) | {"GPBoost": MISSING}  # close in time, since their ratio is a headline
    for method in ("cholesky", "iterative"):  # the second only has to finish if it is the faster
        best = found["GPBoost"]
        result = run(
            functools.partial(rivals.gpboost, method=method),
            limit=min(1.2 * best.fit + 1, LIMIT) if isinstance(best, Result) else LIMIT,
        )
        if isinstance(result, Result) and not (isinstance(best, Result) and best.fit <= result.fit):
            found["GPBoost"] = result
    found["MixedLM"] = "no classes" if classes else run(rivals.mixed_lm, limit=LIMIT)
    return found | {"LightGBM": run(rivals.lightgbm, limit=LIMIT)}


def write(page: Page) -> None:
    sets = {} if SMALL else {name: tasks for name in SETS if (tasks := data.load(name)) is not None}
    sets = sets or {
        "synthetic": data.Tasks(*ellafast.datasets.make_synthetic(*((10, 20, 2, 1) if SMALL else ()), random_state=0))
    }
    results = {}
    for name, tasks in sets.items():
        results[name] = measure(tasks)
        print(name, results[name], flush=True)
    methods = list(results[name])

    def cell(name: str, method: str, field: str) -> str:
        result = results[name][method]
        if isinstance(result, str) or field != "loss":
            return result if isinstance(result, str) else duration(getattr(result, field))
        best = np.nanmin([other.loss for other in results[name].values() if isinstance(other, Result)])
        return f"**{result.loss:.4f}**" if result.loss == best else f"{result.loss:.4f}"

    for field in Result._fields:
        shown = [method for method in methods if (field, method) != ("add", "ellafast, streamed")]  # it is the same
        rows = [[method, *(cell(name, method, field) for name in sets)] for method in shown]
        note = ""
        if field != "loss":
            rival = [
                getattr(found["GPBoost"], field, LIMIT) / getattr(found["ellafast"], field)
                for found in results.values()
            ]
            marks = ["over " * isinstance(found["GPBoost"], str) for found in results.values()]
            rows.append(["GPBoost over ellafast", *(f"{mark}{ratio:,.0f}×" for mark, ratio in zip(marks, rival))])
            note = f"The geometric mean of the last row is {np.exp(np.mean(np.log(rival))):,.0f}×."
        page.table("comparison.md", field, ["", *sets], rows, note)
