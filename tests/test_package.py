"""The package as a whole: what it imports, and how its kernels are compiled and cached."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ellafast
from ellafast._linalg import dense

PACKAGE = Path(ellafast.__file__).parent
LAYERS = [
    {"_runtime"},
    {"_jit"},
    {"_linalg"},
    {"_input"},
    {"_store"},
    {"_facade"},
    {"_ella", "_mixed"},
    {"ella", "estimators", "baselines", "datasets"},
    {"profiling", "selection", "_cluster", "dask", "plot", "_tools"},
    {"cli", "__init__", "__main__", "__version__"},
]


def python(code, folder=None, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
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


def test_a_first_task_imports_and_loads_only_what_it_needs():
    code = """
import gc, sys, ellafast
ellafast.ELLA(2).partial_fit([[1.0]], [1.0], 0)
print(sorted({"sklearn", "pandas", "polars", "matplotlib", "dask", "pooch", "tqdm"} & set(sys.modules)))
print([k.label for k in gc.get_objects() if type(k).__name__ == "Kernel" and k.overloads])
"""
    ellafast.ELLA(2).partial_fit([[1.0]], [1.0], 0)
    assert python(code).splitlines() == [
        "[]",
        "['step_learn_solve_basis_solve_system_solve_cholesky_summarize_linear']",
    ]


@pytest.mark.parametrize(("extra", "library"), [("plot", "matplotlib"), ("dask", "dask")])
def test_a_missing_extra_gives_its_install_command(extra, library):
    code = (
        f"import sys; sys.modules[{library!r}] = None\ntry: import ellafast.{extra}\nexcept ImportError as e: print(e)"
    )
    assert f'pip install ".[{extra}]"' in python(code)


@pytest.fixture
def copied(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "ellafast", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


SOLVE = """
import numpy as np
from ellafast._linalg.factor import solve_upper
solve_upper(np.triu(np.ones((2, 2))), x := np.array([5.0, 2.0]))
print(x[0], sum(solve_upper.stats.cache_hits.values()))
"""


def test_editing_a_callee_in_another_file_leaves_no_stale_code(copied):
    assert [python(SOLVE, copied, NUMBA_CACHE_DIR="") for _ in range(2)] == ["3.0 0", "3.0 1"]
    callee = copied / "ellafast/_linalg/dense.py"
    callee.write_text(callee.read_text().replace("return total(partial)", "return 2.0 * total(partial)"))
    assert python(SOLVE, copied, NUMBA_CACHE_DIR="") == "1.0 0"


def test_it_runs_uncached_where_nothing_can_be_written(copied):
    # A file where each folder would be: permissions would not stop root.
    (blocked := copied / "ellafast/_linalg/__pycache__").touch()
    nowhere = {"HOME": str(blocked), "XDG_CACHE_HOME": str(blocked), "NUMBA_CACHE_DIR": ""}
    assert python(SOLVE, copied, **nowhere) == "3.0 0"
    assert not list(copied.rglob("*.nbi"))


def test_a_kernel_refuses_other_types_rather_than_misread_them():
    dense.unpack(np.ones(3), np.empty((2, 2)))
    for packed in (np.ones(3, np.float32), np.ones(6)[::2]):
        with pytest.raises(TypeError, match="No matching definition"):
            dense.unpack(packed, np.empty((2, 2)))
