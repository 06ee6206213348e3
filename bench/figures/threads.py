"""The gain of two threads over one on logistic `fit`, beside what this machine's cores allow."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import ellafast
from ellafast.datasets import make_synthetic

from ..measure import SMALL, in_turns
from ..report import Page

TASKS = 40 if SMALL else 10_000


def _gain(run: Callable[[int], Any]) -> float:
    one, two = in_turns(1 if SMALL else 9, lambda: run(1), lambda: run(2))
    return one / two


def gains() -> dict[str, float]:
    data, A = make_synthetic(TASKS, 256, 9, 2, kind="classification", noise=3.0, random_state=0), np.ones((600, 600))

    def products(threads: int) -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda _: (A @ A).sum(), range(2 if SMALL else 60)))

    return {
        "`ELLA`": _gain(lambda threads: ellafast.ELLA(2, learner="logistic", n_jobs=threads).fit(*data)),
        "`ELLAClassifier`": _gain(lambda threads: ellafast.ELLAClassifier(n_jobs=threads).fit(*data)),
        "for scale: independent matrix products": _gain(products),
    }


def write(page: Page) -> None:
    header = [f"logistic `fit`, {TASKS:,} tasks of 256 rows", "two threads over one"]
    page.table("performance.md", "threads", header, [[name, f"{gain:.2f}"] for name, gain in gains().items()])
