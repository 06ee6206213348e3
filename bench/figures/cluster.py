"""`ellafast.dask.fit`: every kind of model beside two threads, and data larger than the workers' memory."""

import contextlib
import functools
import itertools
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from ellafast import ELLA, ELLAClassifier, ELLARegressor
from ellafast.datasets import make_synthetic

from ..measure import SMALL, duration, in_turns, resident_bytes, seconds
from ..report import Page

PARTITIONS, TASKS_EACH, ROWS = (3, 20, 10) if SMALL else (240, 1000, 200)
LIMIT = 0 if SMALL else 800e6  # bytes a worker

KIND_ROWS, _ROWS_A_TASK, _FEATURES, _BRANDS = 2000 if SMALL else 1_000_000, 100, 6, 50
_GROUPED = {"group_columns": ["week", "brand"]}
# What y is, and the other settings.
KINDS: dict[str, tuple[str, dict[str, Any]]] = {
    **{loss: (loss, {}) for loss in ("squared_error", "poisson", "binomial", "gamma", "tweedie", "negative_binomial")},
    "two classes": ("two", {}),
    "ordered classes": ("three", {"ordered": True}),
    "three classes": ("three", {}),
    "two groupings": ("squared_error", _GROUPED),
    "three classes, two groupings": ("three", _GROUPED),
    "`group_slopes`": ("squared_error", _GROUPED | {"group_slopes": {"brand": ["x0"]}}),
    "a clock": ("squared_error", {"time_column": "week"}),
    "trees": ("squared_error", {"nonlinear": True}),
}


def model_and_table(kind: str, rows: int) -> tuple[Any, Any]:
    """The table has `y` and `task`, and is shuffled, so that each task spans the partitions."""
    import pandas

    (target, settings), rng, tasks = KINDS[kind], np.random.default_rng(0), rows // _ROWS_A_TASK
    (task, week), X = np.divmod(rng.permutation(rows), _ROWS_A_TASK), rng.normal(size=(rows, _FEATURES))
    table = pandas.DataFrame(X).add_prefix("x").assign(task=task)
    score = (X * rng.normal(0.2, 0.2, (tasks, _FEATURES))[task]).sum(axis=1) + rng.normal(0, 0.5, tasks)[task]
    if "group_columns" in settings:
        table["brand"] = brand = rng.integers(_BRANDS, size=rows)
        score += rng.normal(0, 0.5, _BRANDS)[brand] + rng.normal(0, 0.2, _BRANDS)[brand] * X[:, 0]
    if settings.keys() & {"group_columns", "time_column"}:
        table["week"] = week
        score += rng.normal(0, 0.1, _ROWS_A_TASK).cumsum()[week]
    if "nonlinear" in settings:
        score += np.abs(X[:, 0]) + (X[:, 1] > 0) * (X[:, 2] > 0)
    if target == "binomial":
        table["trials"], settings = 5, {"exposure_column": "trials"}
    mean = np.exp(score / 2)
    table["y"] = {
        "squared_error": lambda: rng.normal(score),
        "poisson": lambda: rng.poisson(mean),
        "binomial": lambda: rng.binomial(5, mean / (1 + mean)),
        "gamma": lambda: rng.gamma(2, mean / 2),
        "tweedie": lambda: rng.gamma(rng.poisson(mean), 1.0),
        "negative_binomial": lambda: rng.negative_binomial(2, 2 / (2 + mean)),
        "two": lambda: np.digitize(rng.logistic(score), [0]),
        "three": lambda: np.digitize(rng.logistic(score), [-1, 1]),
    }[target]()
    model = ELLAClassifier() if target in ("two", "three") else ELLARegressor(loss=target)
    return model.set_params(task_column="task", keep_rows=False, n_jobs=2, **settings), table


@contextlib.contextmanager
def two_workers(limit: Any = "auto") -> Iterator[Any]:
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": limit, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def beside_threads(kind: str, rows: int = KIND_ROWS) -> list[float]:
    """The seconds of a fit on the current cluster, and on two threads. Both start with the table in memory."""
    import dask.dataframe
    from distributed import get_client, wait

    import ellafast.dask

    workers = list(get_client().nthreads())
    for size in sorted({min(rows, 20_000), rows}):  # the first loads the kernels
        model, table = model_and_table(kind, size)
        parts = [table[size * part // 4 : size * (part + 1) // 4] for part in range(4)]
        futures = [get_client().scatter(part, [at], hash=False) for part, at in zip(parts, itertools.cycle(workers))]
        wait(frame := dask.dataframe.from_delayed(futures, meta=table[:0]).persist())
        X, y = table.drop(columns="y"), table["y"]
        on_workers = functools.partial(ellafast.dask.fit, model, frame, y="y", task="task")
        found = in_turns(1 if size < rows or SMALL else 2, on_workers, functools.partial(model.fit, X, y))
    return found


def all_kinds() -> dict[str, list[float]]:
    with two_workers():
        return {kind: beside_threads(kind) for kind in KINDS}


def _partition(number: int) -> Any:
    """Half of its tasks are also in the partition before, and half in the one after."""
    import pandas

    X, y, task = make_synthetic(TASKS_EACH, ROWS, 12, random_state=0)
    return pandas.DataFrame(X).add_prefix("x").assign(y=y, task=task + number * (TASKS_EACH // 2))


def _write_large(page: Page) -> None:
    import dask.dataframe

    import ellafast.dask

    with tempfile.TemporaryDirectory() as folder:
        for number in range(PARTITIONS):
            _partition(number).to_parquet(f"{folder}/{number:04}.parquet", compression=None, use_dictionary=False)
        with two_workers(LIMIT) as client:
            frame, rows, costs = dask.dataframe.read_parquet(folder), [], []
            for model in (ELLA(6, mu=1e-3, refresh=0.01), ellafast.ELLARegressor()):
                ellafast.dask.fit(model, frame.partitions[:2], y="y", task="task")
                start, learner = time.perf_counter(), time.thread_time()
                ellafast.dask.fit(model, frame, y="y", task="task")
                wall, learner, tasks = time.perf_counter() - start, time.thread_time() - learner, len(model.tasks_)
                costs.append(learner / tasks)
                peak = max(used[1] for used in client.run(resident_bytes).values())
                rows.append(
                    [f"`{type(model).__name__}`", duration(wall), f"{peak / 1e6:,.0f} MB", duration(learner / tasks)]
                )
    count, one = PARTITIONS * TASKS_EACH * ROWS, _partition(0)
    reader = ellafast.dask.worker.Reader(model._state.plan, "y", "task", None)
    per_row = seconds(lambda: ellafast.dask.worker.summarize(one, reader), 5) / len(one)
    note = (
        f"{count:,} rows of {tasks:,} tasks, {count * 14 * np.dtype(float).itemsize / 1e9:.1f} GB, "
        f"from Parquet on two workers limited to {LIMIT / 1e6:,.0f} MB each. "
        f"A worker summarises a row in {per_row * 1e9:.0f} ns, reading apart."
    )
    billion = [
        [
            f"{each:,}",
            duration(1e9 * per_row),
            *(f"{duration(1e9 / each * cost)}, or {each * per_row / cost:,.1f} workers" for cost in costs),
        ]
        for each in (100, 1000, 100_000)
    ]
    header = [
        "a billion rows, by rows a task",
        "one worker",
        *(f"the learner of {row[0]}, and how many it keeps up with" for row in rows),
    ]
    page.table("performance.md", "billion", header, billion, "Worked out from the costs above.")
    page.table(
        "performance.md",
        "cluster",
        ["model", "`fit`", "a worker's peak memory", "the learner's time per task"],
        rows,
        note,
    )


def write(page: Page) -> None:
    rows = [[kind, *map(duration, times), f"{times[0] / times[1]:.2f}"] for kind, times in all_kinds().items()]
    note = (
        f"{KIND_ROWS:,} shuffled rows of {KIND_ROWS // _ROWS_A_TASK:,} tasks and {_FEATURES} features, with "
        "`keep_rows=False`. The table is in memory: for the workers, which have one thread each, in four partitions."
    )
    page.table("performance.md", "workers", ["model", "two workers", "two threads", "ratio"], rows, note)
    _write_large(page)
