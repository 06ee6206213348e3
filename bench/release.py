"""Earlier releases beside the checkout, in processes that take turns."""

import contextlib
import copy
import functools
import json
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from .measure import ROOT, SMALL, correlated_tasks, seconds, step_times

BOTH = FIRST, LATEST = "0277373", "c090987"
_SERVE = f"import sys; sys.path.append({str(ROOT)!r}); import bench.release; bench.release.serve()"


def unpacked(commit: str) -> Path:
    """A folder with that commit's package. A smoke run, which may lack the history, gets the checkout."""
    folder = ROOT / "build" / commit
    if not (SMALL or folder.is_dir()):
        archive = subprocess.run(["git", "archive", commit, "ellafast"], cwd=ROOT, stdout=subprocess.PIPE, check=True)
        folder.mkdir(parents=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return ROOT if SMALL else folder


def serve() -> None:
    """For each line of a shape and penalties: the mean step over the second half of the best of some streams."""
    from ellafast import ELLA

    warnings.simplefilter("ignore")
    for (learner, d, k, rows, count), penalties in map(json.loads, sys.stdin):
        tasks, times, end = correlated_tasks(learner, d, k, rows, count), [], time.perf_counter() + 0.1 * (not SMALL)
        while len(times) < 2 or time.perf_counter() < end:
            times.append(step_times(ELLA(k, learner=learner, **penalties), tasks)[count // 2 :].mean())
        print(min(times), flush=True)


@contextlib.contextmanager
def timer(package: Path) -> Iterator[Callable[..., float]]:
    """A function that asks `serve`, with ellafast from that folder."""
    command, environment = [sys.executable, "-P", "-c", _SERVE], os.environ | {"PYTHONPATH": str(package)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment) as child:

        def ask(*question: object) -> float:
            print(json.dumps(question), file=child.stdin, flush=True)
            return float(child.stdout.readline())

        yield ask


def bulk_time(classes: int, tasks: int, rows: int, are_new: bool) -> float:
    """Of one `partial_fit` of a classifier that has learned as many tasks and rows."""
    from ellafast import ELLAClassifier

    rng = np.random.default_rng(0)
    thetas = rng.normal(0, 0.3, (2 * tasks, 3)) @ rng.normal(size=(3, 12)) + rng.normal(0, 0.1, (2 * tasks, 12))

    def draw(first: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        task, X = np.repeat(first + np.arange(tasks), rows), rng.normal(size=(tasks * rows, 12))
        return X, np.digitize(rng.logistic((X * thetas[task]).sum(1)), [0] if classes == 2 else [-1, 1]), task

    model, call = ELLAClassifier(auto_refine=False).fit(*draw(0)), draw(tasks * are_new)
    return min(seconds(functools.partial(copy.deepcopy(model).partial_fit, *call)) for _ in range(5))


def printed_by(package: str, code: str) -> float:
    """The number that the code prints, with ellafast from that folder."""
    command, environment = [sys.executable, "-P", "-c", code], os.environ | {"PYTHONPATH": package}
    return float(subprocess.run(command, stdout=subprocess.PIPE, env=environment, check=True).stdout)
