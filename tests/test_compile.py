"""`ellafast compile` covers every kernel that Python calls."""

from ellafast import cli
from ellafast._linalg.dense import unpack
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
    monkeypatch.setattr(unpack._cache, "_paths", [])
    assert cli.main(["compile"]) == 1
    assert "NUMBA_CACHE_DIR" in capsys.readouterr().err
