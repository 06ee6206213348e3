"""From a new process to the first task, with a warm and with a cold cache."""

import tempfile
from pathlib import Path

from .. import release
from ..measure import ROOT, SMALL, duration, in_new_process
from ..report import Page

FIRST_TASK = """
import numpy as np, ellafast
X = np.random.default_rng(0).normal(size=(50, {features}))
ellafast.{model}.partial_fit(X, 1.0 * (X[:, 0] > 0), 0)
"""
LINEAR = FIRST_TASK.format(features=12, model="ELLA(6)")
_TRIVIAL = "import numba, scipy.linalg\n@numba.njit(cache=True)\ndef double(x):\n    return 2 * x\ndouble(1.0)\n"


def warm_times(repeats: int) -> tuple[float, float]:
    """Of ellafast, and of the least that any library on Numba and SciPy needs. Taken in turns."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "trivial.py").write_text(_TRIVIAL)
        floor = f"import sys; sys.path.append({folder!r}); import trivial"
        ours, least = zip(*[(in_new_process(LINEAR)[0], in_new_process(floor)[0]) for _ in range(repeats + 1)])
    return min(ours), min(least)


def cold_time(code: str, package: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return in_new_process(code, NUMBA_CACHE_DIR=folder, PYTHONPATH=str(package))[0]


def write(page: Page) -> None:
    ours, least = warm_times(1 if SMALL else 7)
    rows = [["warm cache: linear `ELLA`", f"{duration(ours)}, {ours / least:.2f} times the floor", ""]]
    rows.append(["the floor: `import numba, scipy.linalg` and one trivial cached kernel", duration(least), ""])
    cold = {
        "linear `ELLA`, Cholesky": LINEAR,
        "logistic `ELLA`, Cholesky": FIRST_TASK.format(features=12, model="ELLA(6, learner='logistic')"),
        "logistic `ELLA`, CG": FIRST_TASK.format(features=40, model="ELLA(9, learner='logistic')"),
        "`ELLARegressor`": FIRST_TASK.format(features=12, model="ELLARegressor()"),
        "`ELLAClassifier`": FIRST_TASK.format(features=12, model="ELLAClassifier()"),
    }
    for name, code in {} if SMALL else cold.items():
        turns = [[cold_time(code, package) for package in (ROOT, release.unpacked())] for _ in range(2)]
        rows.append([f"cold cache: {name}", *(duration(min(times)) for times in zip(*turns))])
    header = ["new process, to the end of its first task", "time", f"commit {release.RELEASE}"]
    page.table("performance.md", "startup", header, rows)
