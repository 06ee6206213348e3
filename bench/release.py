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
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .measure import ROOT, SMALL, correlated_tasks, seconds, step_times

BOTH = FIRST, LATEST = "0277373", "c090987"
_SERVE = f"import sys; sys.path.append({str(ROOT)!r}); import bench.release; bench.release.serve()"
_tasks_of = functools.lru_cache(1)(correlated_tasks)


def unpacked(commit: str) -> Path:
    """A folder with that commit's package. A smoke run, which may lack the history, gets the checkout."""
    folder = ROOT / "build" / commit
    if not (SMALL or folder.is_dir()):
        archive = subprocess.run(["git", "archive", commit, "ellafast"], cwd=ROOT, stdout=subprocess.PIPE, check=True)
        folder.mkdir(parents=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return ROOT if SMALL else folder


def step_time(learner: str, d: int, k: int, rows: int, count: int, penalties: dict[str, float]) -> float:
    """The mean step over the second half of the best of some streams."""
    from ellafast import ELLA

    tasks, times, end = _tasks_of(learner, d, k, rows, count), [], time.perf_counter() + 0.02 * (not SMALL)
    while not times or time.perf_counter() < end:
        times.append(step_times(ELLA(k, learner=learner, **penalties), tasks)[count // 2 :].mean())
    return min(times)


@functools.lru_cache(1)
def _classifier_and_call(classes: int, tasks: int, rows: int, are_new: bool) -> tuple[Any, tuple[np.ndarray, ...]]:
    from ellafast import ELLAClassifier

    rng = np.random.default_rng(0)
    thetas = rng.normal(0, 0.3, (2 * tasks, 3)) @ rng.normal(size=(3, 12)) + rng.normal(0, 0.1, (2 * tasks, 12))

    def draw(first: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        task, X = np.repeat(first + np.arange(tasks), rows), rng.normal(size=(tasks * rows, 12))
        return X, np.digitize(rng.logistic((X * thetas[task]).sum(1)), [0] if classes == 2 else [-1, 1]), task

    return ELLAClassifier(auto_refine=False).fit(*draw(0)), draw(tasks * are_new)


def bulk_time(classes: int, tasks: int, rows: int, are_new: bool) -> float:
    """Of one `partial_fit` of a classifier that has learned as many tasks and rows."""
    model, call = _classifier_and_call(classes, tasks, rows, are_new)
    return min(seconds(functools.partial(copy.deepcopy(model).partial_fit, *call)) for _ in range(2))


def serve() -> None:
    """Answer each line, which names a function here and its arguments."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # a virtual machine's cores may be slow at different times
    warnings.simplefilter("ignore")
    for name, *arguments in map(json.loads, sys.stdin):
        print(globals()[name](*arguments), flush=True)


@contextlib.contextmanager
def beside(commits: Sequence[str]) -> Iterator[Callable[..., np.ndarray]]:
    """A function that times one here, with each commit's package and then the checkout's: the best of so many turns."""
    command, pipes = [sys.executable, "-P", "-c", _SERVE], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with contextlib.ExitStack() as stack:
        environments = [os.environ | {"PYTHONPATH": str(folder)} for folder in (*map(unpacked, commits), ROOT)]
        children = [stack.enter_context(subprocess.Popen(command, **pipes, text=True, env=own)) for own in environments]

        def ask(child: Any, question: str) -> float:
            print(question, file=child.stdin, flush=True)
            return float(child.stdout.readline())

        def in_turns(turns: int, function: Callable[..., float], *arguments: object) -> np.ndarray:
            question = json.dumps([function.__name__, *arguments])
            return np.min([[ask(child, question) for child in children] for _ in range(1 if SMALL else turns)], axis=0)

        yield in_turns
