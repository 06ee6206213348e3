"""An earlier release beside the checkout, in processes that take turns."""

import contextlib
import json
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from .measure import ROOT, SMALL, correlated_tasks, step_times

RELEASE = "0277373"
_SERVE = f"import sys; sys.path.append({str(ROOT)!r}); import bench.release; bench.release.serve()"


def unpacked(commit: str = RELEASE) -> Path:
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
