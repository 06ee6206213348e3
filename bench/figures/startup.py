"""From a new process to its first result, with a warm and with a cold cache."""

import re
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
COMPILE = "from ellafast.cli import main; assert main(['compile']) == 0"
_PEAK = "\nprint(1024 * int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))"
_TRIVIAL = "import numba, scipy.linalg\n@numba.njit(cache=True)\ndef double(x):\n    return 2 * x\ndouble(1.0)\n"


def warm_times(repeats: int) -> tuple[float, float]:
    """Of ellafast, and of the least that any library on Numba and SciPy needs. Taken in turns."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "trivial.py").write_text(_TRIVIAL)
        floor = f"import sys; sys.path.append({folder!r}); import trivial"
        ours, least = zip(*[(in_new_process(LINEAR)[0], in_new_process(floor)[0]) for _ in range(repeats + 1)])
    return min(ours), min(least)


def first_predictions(repeats: int) -> dict[str, tuple[float, int]]:
    """The seconds and the peak of memory of a process that loads a saved model and predicts a row. Taken in turns."""
    import lightgbm

    from ellafast import ELLARegressor
    from ellafast.datasets import make_synthetic

    X, y, task = make_synthetic(200, 40, random_state=0)
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = str(Path(folder, "ours")), str(Path(folder, "theirs"))
        ELLARegressor().fit(X, y, task).save(ours).predict(X, task)
        lightgbm.train({"verbose": -1}, lightgbm.Dataset(X, y)).save_model(theirs)
        programs = {
            "ellafast": f"import ellafast; ellafast.load({ours!r}).predict([[0.5] * 12], 0)",
            "LightGBM": f"import lightgbm; lightgbm.Booster(model_file={theirs!r}).predict([[0.5] * 12])",
        }
        turns = [[in_new_process(code + _PEAK) for code in programs.values()] for _ in range(repeats)]
    best = map(min, zip(*turns))
    return {name: (seconds, int(output.split()[-1])) for name, (seconds, output) in zip(programs, best)}


def readme_example() -> str:
    example = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.S)[0]
    return f"import os; os.chdir(os.environ['SCRATCH'])\n{example}"


def cold_time(code: str, package: Path | None = None) -> float:
    """With that folder's ellafast, or the installed one. A smoke run keeps its cache."""
    with tempfile.TemporaryDirectory() as folder:
        settings = ({} if SMALL else {"NUMBA_CACHE_DIR": folder}) | ({"PYTHONPATH": str(package)} if package else {})
        return in_new_process(code, SCRATCH=folder, MPLBACKEND="Agg", **settings)[0]


def write(page: Page) -> None:
    served = first_predictions(1 if SMALL else 7)
    rows = [[name, duration(seconds), f"{peak / 1e6:.0f} MB"] for name, (seconds, peak) in served.items()]
    page.table("serving.md", "first-prediction", ["new process, to a saved model's prediction", "time", "memory"], rows)

    ours, least = warm_times(1 if SMALL else 7)
    rows = [["warm cache: linear `ELLA`", f"{duration(ours)}, {ours / least:.2f} times the floor", "", ""]]
    rows.append(["the floor: `import numba, scipy.linalg` and one trivial cached kernel", duration(least), "", ""])
    cold = {
        "the README's example": readme_example(),
        "linear `ELLA`, Cholesky": LINEAR,
        "logistic `ELLA`, CG": FIRST_TASK.format(features=40, model="ELLA(9, learner='logistic')"),
        "`ELLARegressor`": FIRST_TASK.format(features=12, model="ELLARegressor()"),
        "`ELLAClassifier`": FIRST_TASK.format(features=12, model="ELLAClassifier()"),
        "`ellafast compile`": COMPILE,
    }
    for name, code in {} if SMALL else cold.items():
        packages = ROOT, release.unpacked(release.LATEST)
        turns = [[cold_time(code, package) for package in packages] for _ in range(1 if code is COMPILE else 2)]
        now, then = map(min, zip(*turns))
        rows.append([f"cold cache: {name}", duration(now), duration(then), f"{now / then:.2f}"])
    header = ["new process, to its first result", "time", f"commit {release.LATEST}", "ratio"]
    page.table("performance.md", "startup", header, rows)
