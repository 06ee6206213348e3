"""The package as a whole: its layout, what it imports, and what its kernels accept."""

import ast
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import ellafast
from ellafast._jit.kernel import Vector, VectorIn, kernel
from ellafast._linalg import dense

PACKAGE = Path(ellafast.__file__).parent
LAYERS = [
    {"_runtime"},
    {"_jit"},
    {"_linalg"},
    {"_input"},
    {"_store"},
    {"_facade", "_forest"},
    {"_ella", "_mixed"},
    {"_onnx"},
    {"ella", "estimators", "baselines", "datasets"},
    {"backtesting", "profiling", "selection", "tuning", "_cluster", "dask", "plot", "_tools"},
    {"cli", "__init__", "__main__", "__version__"},
]
MIXED_LAYERS = [
    {"layout", "options", "schedule"},
    {"families"},
    {"tasks"},
    {"terms"},
    {"plan", "grounds"},
    {"monotone"},
    {"model"},
    {"wild_warnings"},
    {"predict", "calibration"},
    {"stream"},
    {"learn", "report", "archive", "expected"},
    {"explain"},
]


def python(code, folder=None, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def test_imports_point_one_way():
    layer = {name: height for height, names in enumerate(LAYERS) for name in names}
    for file in PACKAGE.rglob("*.py"):
        parts = file.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                targets = [node.module.split(".")[0]] if node.module else [alias.name for alias in node.names]
                assert max(layer[target] for target in targets) <= layer[parts[0]], f"{file} imports {targets}"
            if isinstance(node, ast.ImportFrom) and not node.level:
                assert not node.module.startswith("ellafast"), f"{file}: the cache key follows only relative imports"


def test_imports_point_one_way_within_the_mixed_model():
    layer = {name: height for height, names in enumerate(MIXED_LAYERS) for name in names}
    for file in (PACKAGE / "_mixed").rglob("*.py"):
        parts = file.relative_to(PACKAGE / "_mixed").with_suffix("").parts
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                targets = [node.module.split(".")[0]] if node.module else [alias.name for alias in node.names]
                assert max(layer[target] for target in targets) <= layer[parts[0]], f"{file} imports {targets}"


def test_one_folder_imports_the_compiler():
    importers = set()
    for file in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) and not node.level else []
            if {name.split(".")[0] for name in names} & {"numba", "llvmlite"}:
                importers.add(file.relative_to(PACKAGE).parts[0])
    assert importers == {"_jit"}


def test_no_private_file_lies_loose_at_the_top():
    assert {file.name for file in PACKAGE.glob("_*.py")} == {"__init__.py", "__main__.py"}


def test_a_first_task_imports_and_loads_only_what_it_needs():
    code = """
import gc, sys, ellafast
ellafast.ELLA(2).partial_fit([[1.0]], [1.0], 0)
heavy = {"sklearn", "pandas", "polars", "narwhals", "matplotlib", "dask", "pooch", "tqdm", "psutil", "lightgbm"}
print(sorted(heavy & set(sys.modules)))
kernels = [kernel for kernel in gc.get_objects() if type(kernel).__name__ == "Kernel" and kernel.overloads]
[loaded] = [kernel for kernel in kernels if not kernel.__name__.startswith("shelve")]
def names(kernel):
    return [kernel.__name__, *(name for part in kernel.parts for name in names(part))]
print(*names(loaded))
"""
    ellafast.ELLA(2).partial_fit([[1.0]], [1.0], 0)
    imported, parts = python(code).splitlines()
    assert imported == "[]"
    assert "cholesky" in parts
    assert not {"cg", "eigen", "logistic"} & set(parts.replace("_", " ").split())


@pytest.mark.parametrize(("extra", "library"), [("plot", "matplotlib"), ("dask", "dask")])
def test_a_missing_extra_gives_its_install_command(extra, library):
    code = (
        f"import sys; sys.modules[{library!r}] = None\ntry: import ellafast.{extra}\nexcept ImportError as e: print(e)"
    )
    assert f'pip install ".[{extra}]"' in python(code)


def test_a_kernel_refuses_other_types_rather_than_misread_them():
    dense.unpack(np.ones(3), np.empty((2, 2)))
    for packed in (np.ones(3, np.float32), np.ones(6)[::2]):
        with pytest.raises(TypeError, match="No matching definition"):
            dense.unpack(packed, np.empty((2, 2)))


class Scaled(NamedTuple):
    values: VectorIn
    factor: float


class Job(NamedTuple):
    source: Scaled
    out: Vector


def test_fields_come_named_or_plain_and_are_checked_either_way():
    @kernel
    def scale(job: Job) -> None:
        job.out[0] = job.source.factor * job.source.values[1]

    @kernel
    def relay(values: Vector, out: Vector) -> None:
        scale(Job(Scaled(values, 5.0), out))

    values, out = np.arange(4.0), np.zeros(1)
    for factor, job in enumerate([Job(Scaled(values, 1.0), out), (Scaled(values, 2), out), ((values, 3.0), out)], 1):
        scale(job)
        assert out[0] == factor
    relay(values, out)
    assert out[0] == 5
    wrong = [(values.astype(np.float32), 1.0), (values[::2], 1.0), (values[None], 1.0), (1.0, values)]
    jobs = [Job(Scaled(*source), out) for source in wrong] + [(source, out) for source in [*wrong, (values,)]]
    for job in [*jobs, ((values, 1.0), np.frombuffer(bytes(8))), Scaled((values, 1.0), out)]:
        with pytest.raises(TypeError, match="No matching definition"):
            scale(job)
