"""Where ELLA's gap to GO-MTL comes from, and whether GO-MTL stops too early."""

from typing import Any

import numpy as np

from ..report import markdown_table
from .run import Run
from .search import Setting, accuracies, build, choose, describe, in_orders
from .sets import TaskSet

_VARIANTS = ("mean", "median", "worst", "tuned on test rows", "then `refine()`", "or k doubled", "GO-MTL, `tol=1e-5`")


def _variants(run: Run, tasks: TaskSet, chosen: dict[str, Any]) -> dict[str, Any]:
    batch = chosen["GO-MTL"]["accuracy"]

    def shares(found: Any) -> np.ndarray:
        count = min(len(found), len(batch))
        return tasks.relative(np.reshape(found, (count, -1)), batch[:count])

    def ella(setting: Setting, orders: int) -> list[float]:
        # Other orders than the setting was chosen on, so that it gains nothing from their luck.
        return accuracies("ELLA", tasks, setting, in_orders(tasks.splits, orders, seed=1))

    setting, table_1 = choose("ELLA", tasks, tasks.splits, run.quick), shares(chosen["ELLA"]["accuracy"])
    few = tasks.splits[: tasks.inner_splits]  # refining the faces takes many seconds
    others = [
        ella(setting, run.orders),
        [tasks.accuracy(build("ELLA", tasks, setting).fit(*train).refine(), test) for train, test in few],
        ella(setting | {"k": 2 * setting["k"]}, min(run.orders, 3)),
        accuracies("GO-MTL", tasks, chosen["GO-MTL"]["settings"][0], tasks.splits, tol=1e-5),
    ]
    figures = [table_1.mean(), np.median(table_1), table_1.min(), *(shares(found).mean() for found in others)]
    return {"per cent": dict(zip(_VARIANTS, figures)), "setting": setting}


def measure(run: Run) -> dict[str, Any]:
    results, rows, header = {}, [], ["data", *_VARIANTS, "ELLA's best on test rows"]
    for tasks in run.progress(run.sets, "sets"):
        if chosen := run.chosen(tasks):
            found = results[tasks.name] = _variants(run, tasks, chosen)
            rows.append([tasks.name, *(f"{x:.2f}%" for x in found["per cent"].values()), describe(found["setting"])])
        else:
            rows.append(tasks.blank_row(len(header)))
    run.publish("shortfall", markdown_table(header, rows))
    return results
