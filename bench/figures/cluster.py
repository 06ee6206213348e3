"""`ellafast.dask.fit` on data several times larger than its workers' memory."""

import tempfile
import time
from typing import Any

import numpy as np

from ellafast import ELLA
from ellafast.datasets import make_synthetic

from ..measure import SMALL, duration, resident_bytes, seconds
from ..report import Page

PARTITIONS, TASKS_EACH, ROWS = (3, 20, 10) if SMALL else (240, 1000, 200)
LIMIT = 0 if SMALL else 800e6  # bytes a worker


def _partition(number: int) -> Any:
    """Half of its tasks are also in the partition before, and half in the one after."""
    import pandas

    X, y, task = make_synthetic(TASKS_EACH, ROWS, 12, random_state=0)
    return pandas.DataFrame(X).add_prefix("x").assign(y=y, task=task + number * (TASKS_EACH // 2))


def write(page: Page) -> None:
    import dask.dataframe
    from distributed import Client, LocalCluster

    import ellafast.dask

    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": LIMIT, "silence_logs": 50}
    with tempfile.TemporaryDirectory() as folder:
        for number in range(PARTITIONS):
            _partition(number).to_parquet(f"{folder}/{number:04}.parquet", compression=None, use_dictionary=False)
        with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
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
