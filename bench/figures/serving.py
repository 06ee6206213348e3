"""The estimators in a service: beside what a user would pick for speed, and over a long run of single events."""

import copy
import json
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from ellafast import ELLAClassifier, ELLARegressor
from ellafast.datasets import make_synthetic

from .. import release
from ..measure import SMALL, duration, in_new_process, in_turns, resident_bytes
from ..report import Page

EVENTS = 400 if SMALL else 1_000_000
FAMILIES = ("squared_error", "poisson", "binomial", "two classes", "three classes")
FIT_SHAPES = ((20, 1),) if SMALL else ((100, 1), (10_000, 1), (100_000, 1), (1000, 4), (1000, 10))
_REPEATS, _TASKS, _FEATURES = (1, 5, 3) if SMALL else (5, 200, 12)
_EVENT_REPEATS = 1 if SMALL else 3
RIVALS = dict.fromkeys(("numbers", "numbers, two groupings"), "Bayesian regression")
RIVALS |= {"counts": "Poisson SGD", "two classes": "logistic SGD", "three classes": "softmax SGD"}
KINDS = (*RIVALS, "negative binomial", "gamma", "Tweedie", "ordered classes", "a clock")
DECAYS = (0.99, 0.999, 0.9999)
# Of a classifier's bulk `partial_fit`: the classes, the tasks, the rows of each, and whether the tasks are new.
BULK_SHAPES = tuple(
    (classes, *shape)
    for classes in (2, 3)
    for shape in (((5, 10, True),) if SMALL else ((1000, 40, True), (1000, 40, False), (20, 2000, False)))
)
_HEADER = ["", "ellafast", "beside", "its time", "ratio"]

Timings = Iterator[tuple[str, float, str, float]]  # what is timed, its seconds, what it is set beside, and that's


def one_row() -> Timings:
    from river.linear_model import BayesianLinearRegression

    X, y, task = make_synthetic(_TASKS, 40, _FEATURES, 2 if SMALL else 6, random_state=0)
    order = np.random.default_rng(0).permutation(len(y))
    rows = pd.DataFrame(X[order]).add_prefix("x").to_dict("records")
    events, models = list(zip(rows, y[order].tolist(), task[order].tolist())), {}

    def ours() -> None:
        model = models["ours"] = ELLARegressor(unknown_task="population").learn_one(*events[0])
        for row, target, t in events:
            model.predict_one(row, t)
            model.learn_one(row, target, t)

    def theirs() -> None:
        each = models["theirs"] = [BayesianLinearRegression() for _ in range(_TASKS)]
        for row, target, t in events:
            each[t].predict_one(row)
            each[t].learn_one(row, target)

    rival = "River's Bayesian regression for each task"
    own, other = in_turns(_REPEATS, ours, theirs)
    yield "`predict_one`, then `learn_one`", own / len(y), rival, other / len(y)
    model, each = models["ours"], models["theirs"]
    own, other = in_turns(
        _REPEATS,
        lambda: [model.predict_one(row, t) for row, _, t in events],
        lambda: [each[t].predict_one(row) for row, _, t in events],
    )
    yield "`predict_one`", own / len(y), rival, other / len(y)


def _stream_of(kind: str) -> tuple[Any, pd.DataFrame, np.ndarray, np.ndarray]:
    """An estimator, and rows for it in the order in which they come."""
    X, z, task = make_synthetic(_TASKS, 60, _FEATURES, 2 if SMALL else 6, random_state=0)
    rng, steps = np.random.default_rng(0), np.tile(np.arange(60), _TASKS)
    order = np.argsort(steps, kind="stable") if kind == "a clock" else rng.permutation(len(z))
    frame, z, task = pd.DataFrame(X[order]).add_prefix("x"), z[order] / z.std(), task[order]
    items, means, ranks = rng.integers(300, size=len(z)), np.exp(z / 2), np.digitize(z, [-0.5, 0.5])
    grouped = frame.assign(item=items, day=rng.integers(7, size=len(z)))
    model, table, y = {
        "numbers": (ELLARegressor(), frame, z),
        "numbers, two groupings": (ELLARegressor(group_columns=["item", "day"]), grouped, z + np.sin(items)),
        "counts": (ELLARegressor(loss="poisson"), frame, rng.poisson(means)),
        "two classes": (ELLAClassifier(), frame, z > 0),
        "three classes": (ELLAClassifier(), frame, ranks),
        "negative binomial": (ELLARegressor(loss="negative_binomial"), frame, rng.poisson(rng.gamma(3, means / 3))),
        "gamma": (ELLARegressor(loss="gamma"), frame, rng.gamma(2, means)),
        "Tweedie": (ELLARegressor(loss="tweedie"), frame, rng.gamma(rng.poisson(means**0.5), means**0.5)),
        "ordered classes": (ELLAClassifier(ordered=True), frame, ranks),
        "a clock": (ELLARegressor(time_column="t"), frame.assign(t=steps[order]), z + np.sin(steps[order] / 5)),
    }[kind]
    return model.set_params(unknown_task="population"), table, y, task


def _our_events(kind: str) -> Callable[[], None]:
    """Each call takes a fresh model of the first half of the rows through the second, which ends in a calibration."""
    model, table, y, task = _stream_of(kind)
    half = len(y) // 2
    models = [copy.deepcopy(model).fit(table[:half], y[:half], task[:half]) for _ in range(_EVENT_REPEATS)]
    events = list(zip(table[half:].to_dict("records"), y[half:].tolist(), task[half:].tolist()))

    def run() -> None:
        model = models.pop()
        for row, target, t in events:
            model.predict_one(row, t)
            model.learn_one(row, target, t)

    return run


def _river_events(kind: str) -> Callable[[], None]:
    from river import linear_model, optim

    rival: Callable[[], Any] = {
        "counts": lambda: linear_model.LinearRegression(loss=optim.losses.Poisson()),
        "two classes": linear_model.LogisticRegression,
        "three classes": linear_model.SoftmaxRegression,
    }.get(kind, linear_model.BayesianLinearRegression)
    _, table, y, task = _stream_of(kind)
    half, models = len(y) // 2, [[rival() for _ in range(_TASKS)] for _ in range(_EVENT_REPEATS)]
    events = list(zip(table[half:].filter(regex="^x").to_dict("records"), y[half:].tolist(), task[half:].tolist()))

    def run() -> None:
        each = models.pop()
        for row, target, t in events:
            each[t].predict_one(row)
            each[t].learn_one(row, target)

    return run


def event(kind: str) -> Timings:
    """Beside River where it has such a model, and else beside our own plainest event."""
    other = _river_events(kind) if kind in RIVALS else _our_events("numbers")
    own, theirs = np.array(in_turns(_EVENT_REPEATS, _our_events(kind), other)) / (30 * _TASKS)
    yield kind, own, f"River's {RIVALS[kind]} for each task" if kind in RIVALS else "an event of numbers", theirs


def one_row_frame() -> Timings:
    from sklearn.linear_model import LinearRegression

    X, y, task = make_synthetic(_TASKS, 40, _FEATURES, 2 if SMALL else 6, random_state=0)
    frame = pd.DataFrame(X).add_prefix("x").assign(store=task)
    ours, theirs = ELLARegressor("store").fit(frame, y), LinearRegression().fit(frame, y)
    rows = [frame[i : i + 1] for i in range(0, len(y), 40)]
    own, other = in_turns(_REPEATS, lambda: list(map(ours.predict, rows)), lambda: list(map(theirs.predict, rows)))
    yield "`predict` on a frame of one row", own / len(rows), "scikit-learn's `LinearRegression`", other / len(rows)


def fit(tasks: int, features: int) -> Timings:
    from mixedlm_rs import MixedLM

    rng, task = np.random.default_rng(0), np.repeat(np.arange(tasks), 20)
    X = rng.normal(size=(len(task), features))
    y = rng.normal((X * rng.normal(1, 0.5, (tasks, features))[task]).sum(1) + rng.normal(size=tasks)[task])
    Z = np.c_[np.ones(len(task)), X]
    own, other = in_turns(
        _REPEATS, lambda: ELLARegressor().fit(X, y, task), lambda: MixedLM(y, Z, task, exog_re=Z).fit()
    )
    yield f"`fit`, {tasks:,} tasks × 20 rows × {features}", own, "`mixedlm-rs`", other


def old_task(decay: float = 1.0) -> Timings:
    young, old, steps = (100, 400, 5) if SMALL else (500, 50_000, 500)
    each = old + 3 * steps
    X, y, task = make_synthetic(30, each, kind="classification", random_state=0)

    def feeder(rows: int) -> Callable[[], Any]:
        held = (np.arange(len(y)) % each < 100) | (np.arange(len(y)) < rows)
        model, more = ELLAClassifier(auto_refine=False).fit(X[held], y[held], task[held]), iter(range(rows, each))
        return lambda: [
            model.partial_fit(X[i : i + 1], y[i : i + 1], 0, decay=decay) for _, i in zip(range(steps), more)
        ]

    own, other = np.array(in_turns(3, feeder(old), feeder(young))) / steps
    what = f"a row of classes for a task of {old:,}" + f", `decay={decay}`" * (decay < 1)
    yield what, own, f"for a task of {young}", other


def bulk(shape: tuple[int, int, int, bool]) -> Timings:
    with release.beside([release.FIRST]) as timed:
        then, now = timed(12, release.bulk_time, *shape)
    what = f"`partial_fit`, {shape[0]} classes, {shape[1]:,} {'new' if shape[3] else 'known'} tasks × {shape[2]:,} rows"
    yield what, now, f"commit {release.FIRST}", then


def reads_during_refine() -> Timings:
    X, y, task = make_synthetic(50 if SMALL else 50_000, 20, random_state=0)
    model = ELLARegressor().fit(X, y, task)
    model.predict(X[:1], 0)
    trainer, times = threading.Thread(target=model.refine), [time.perf_counter()]
    trainer.start()
    while trainer.is_alive() or len(times) < 2:
        model.predict(X[:1], 0)
        time.sleep(1e-3)
        times.append(time.perf_counter())
    trainer.join()
    yield (
        "a reader's longest wait",
        float(np.diff(times).max()),
        f"the `refine` of {task[-1] + 1:,} tasks",
        times[-1] - times[0],
    )


def draw_events(family: str, thetas: np.ndarray, count: int, rng: np.random.Generator) -> list[tuple[Any, Any, int]]:
    task, X = rng.integers(len(thetas), size=count), rng.normal(size=(count, thetas.shape[1]))
    scores = (X * thetas[task]).sum(1)
    y = {
        "squared_error": lambda: rng.normal(scores),
        "poisson": lambda: rng.poisson(np.exp(1 + scores / 4)),
        "binomial": lambda: rng.binomial(5, 1 / (1 + np.exp(-scores))),
        "two classes": lambda: np.digitize(rng.logistic(scores), [0]),
        "three classes": lambda: np.digitize(rng.logistic(scores), [-1, 1]),
    }[family]()
    return list(zip((np.c_[X, np.full(count, 5)] if family == "binomial" else X).tolist(), y.tolist(), task.tolist()))


def long_run(family: str, events: int = EVENTS) -> dict[str, list[float]]:
    """For each tenth of a stream: the mean and median seconds of an event, and the process's bytes at its end."""
    rng, features = np.random.default_rng(0), 6
    thetas = rng.normal(0.3, 0.5, (max(events // 100, 2), features))
    model = (
        ELLAClassifier()
        if family.endswith("classes")
        else ELLARegressor(loss=family, exposure_column=features if family == "binomial" else None)
    )
    model.set_params(unknown_task="population").fit(*map(list, zip(*draw_events(family, thetas, 100, rng))))
    found: dict[str, list[float]] = {"mean": [], "median": [], "bytes": []}
    for _ in range(10):
        times = [time.perf_counter()]
        for row, y, task in (tenth := draw_events(family, thetas, events // 10, rng)):
            model.predict_one(row, task)
            model.learn_one(row, y, task)
            times.append(time.perf_counter())
        each = np.diff(times)[1:]  # the first includes making the events
        del tenth, times
        for name, value in zip(found, (each.mean(), np.median(each), resident_bytes()[0])):
            found[name].append(float(value))
    return found


def long_run_apart(family: str, events: int = EVENTS) -> dict[str, list[float]]:
    code = f"import json, bench.figures.serving as s; print(json.dumps(s.long_run({family!r}, {events})))"
    return long_run(family, events) if SMALL else json.loads(in_new_process(code)[1])


def _rows(*checks: Timings) -> list[list[str]]:
    return [
        [what, duration(own), rival, duration(other), f"{own / other:.2f}"]
        for check in checks
        for what, own, rival, other in check
    ]


def write(page: Page, events: int | None = None) -> None:
    checks = one_row(), one_row_frame(), *(fit(*shape) for shape in FIT_SHAPES), *map(old_task, (1.0, *DECAYS))
    note = f"Single rows have {_FEATURES} features and are of {_TASKS} tasks; events are dicts."
    page.table("serving.md", "serving", _HEADER, _rows(*checks, reads_during_refine()), note)
    note += " Each is predicted and then learned, after as many rows again. The time includes one calibration."
    page.table("performance.md", "kinds", _HEADER, _rows(*map(event, KINDS)), note)
    note = "With 12 features and `auto_refine=False`. That commit forecasts no rows, and has no softmax."
    page.table("performance.md", "bulk", _HEADER, _rows(*map(bulk, BULK_SHAPES)), note)
    events, rows = events or EVENTS, []
    for family in FAMILIES:
        found = long_run_apart(family, events)
        growth = (found["bytes"][-1] - found["bytes"][1]) / (0.8 * events)
        spans = (
            f"{duration(np.mean(found[name][1:3]))} → {duration(np.mean(found[name][5:]))}"
            for name in ("median", "mean")
        )
        rows.append([family, f"{events:,}", *spans, f"{growth:.0f}"])
    note = (
        "A task for each hundred events, and 6 features. Each event is predicted and then learned. "
        "Early is from 10% to 30% of the stream, and late is its second half. The mean includes calibrations. "
        "Only squared error keeps no rows."
    )
    header = ["loss", "events", "median event, early → late", "mean, early → late", "bytes of growth an event"]
    page.table("performance.md", "events", header, rows, note)
