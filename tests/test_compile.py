"""`ellafast compile` covers every kernel that Python calls; and what goes on while a first call compiles."""

import sys

import pytest

from ellafast import cli
from ellafast._jit.events import announce
from ellafast._jit.kernel import kernel
from ellafast._linalg.dense import unpack
from ellafast._mixed.expected import EXPECTED
from ellafast._tools import compiling
from tests.test_docs import ROOT
from tests.test_package import python

TOUR = """
import gc, warnings
import ellafast
from ellafast._jit.kernel import Kernel
from ellafast._tools.compiling import entries
from tests.models import KINDS

warnings.simplefilter("ignore")
for kind in KINDS:
    X, y, task = kind.data()
    model = kind.new().fit(X, y, task).partial_fit(X, y, task).partial_fit(X[:5], y[:5], 0).forget(1).refine()
    model.predict(X, 0), model.task_table(), model.similar_tasks(0), ellafast.rank_tasks(model, {"new": (X, y)})
    if not kind.is_ella:
        model.learn_one(X[0], y[0], 0).predict_one(X[0], 0)
        label = {"label": model.classes_[0]} if kind.has_classes else {}
        model.population_table(**label), model.effect(0, **label)
X, y, task = KINDS[0].data()
X[:, 0] = X[:, 0] > 0
ellafast.ELLARegressor(group_columns=[0]).fit(X, y, task).partial_fit(X, y, task).predict_interval(X, task)
X[:, 1] = range(len(X))
timed = ellafast.ELLARegressor(loss="poisson", group_columns=[0], time_column=1, season_length=4)
timed.fit(X, y > 0, task).partial_fit(X[:5], y[:5] > 0, 0).learn_one(X[-1], 1, 0).predict_interval(X, task)
timed.predict_one(X[-1], 0), timed.population_table()
for baseline in (ellafast.baselines.GOMTL(2), ellafast.baselines.STL()):
    baseline.fit(X, y, task).predict(X, task)
used = {each for each in gc.get_objects() if type(each) is Kernel and each.overloads}
print(len(used) > 40, [each.py_func.__name__ for each in used - set(entries())])
"""


def test_it_covers_a_tour_of_the_public_calls():
    """In a process of its own, since other tests call inner kernels."""
    assert python(TOUR, ROOT) == "True []"


def test_inner_kernels_are_no_entries():
    names = {kernel.py_func.__name__ for kernel in compiling.entries()}
    assert not names & {"dot", "learn", "solve_eigen", "summarize_logistic", "any_link"}


def test_the_command(monkeypatch, capsys):
    monkeypatch.setattr(compiling, "entries", lambda: [unpack])
    assert cli.main(["compile"]) == 0
    assert "are cached" in capsys.readouterr().out
    monkeypatch.setattr(unpack.entry, "paths", [])
    assert cli.main(["compile"]) == 1
    assert "NUMBA_CACHE_DIR" in capsys.readouterr().err


SMALL_KERNELS = """
import sys
from ellafast._input.ids import _count_runs, _order_rows
from ellafast._linalg.dense import unpack
"""


@pytest.mark.slow
def test_the_command_on_an_empty_cache(tmp_path):
    code = f"""{SMALL_KERNELS}
import contextlib
from ellafast import cli
from ellafast._tools import compiling
compiling.entries, compiling.cores = lambda: [unpack, _count_runs, _order_rows], lambda: 2
with contextlib.redirect_stderr(sys.stdout):
    assert cli.main(["compile"]) == 0 and not unpack.overloads
"""
    assert "3 of 3" in python(code, ROOT, NUMBA_CACHE_DIR=str(tmp_path))
    assert len(list(tmp_path.rglob("*.kernel"))) == 3


def test_compiling_is_told_to_a_terminal_once(monkeypatch, capsys):
    def compile_two():
        for _ in range(2):
            assert kernel(lambda: 1)() == 1
        return capsys.readouterr().err.count("Compiling")

    monkeypatch.setattr(announce, "is_due", True)
    assert compile_two() == 0
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert compile_two() == 1


@pytest.mark.parametrize(("setting", "helpers"), [("", 1), pytest.param("0", 0, marks=pytest.mark.slow)])
def test_other_cores_compile_what_is_expected(tmp_path, setting, helpers):
    code = f"""{SMALL_KERNELS}
import os
from ellafast._jit import ahead
ahead.cores = lambda: 2
ahead._HELP = "import os; del os.nice\\n" * hasattr(os, "nice") + ahead._HELP  # the other tests would starve it
ahead.expect([_count_runs, _order_rows])
assert not ahead._helpers
unpack.ensure_compiled()
print([helper.wait() for helper in ahead._helpers], _count_runs.entry.exists(), _order_rows.entry.exists())
"""
    shown = python(code, ROOT, NUMBA_CACHE_DIR=str(tmp_path), ELLAFAST_COMPILE_AHEAD=setting)
    assert shown == f"{[0] * helpers} {bool(helpers)} {bool(helpers)}"


def test_what_is_expected_is_what_python_calls():
    assert set(EXPECTED) <= set(compiling.entries())
    assert all(getattr(sys.modules[each.__module__], each.__name__) is each for each in EXPECTED)
