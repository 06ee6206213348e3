"""pytest-benchmark on each kernel, for quick local work: `make micro`."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest

from bench import panels
from bench.measure import correlated_tasks
from ellafast import ELLA, ELLARegressor
from ellafast._input.batch import Batch
from ellafast._linalg import dense, factor, glm, lasso, scores, sums
from ellafast._linalg.eigen import update
from ellafast._linalg.solvers import find_solver
from ellafast._mixed.tasks.kernels.sweep import SETTLE
from ellafast._mixed.terms.paths import own
from ellafast._runtime.memory import scratch
from ellafast._store import moments

NONE, IN_ORDER = np.zeros(0), np.zeros(0, np.int64)


@pytest.fixture(scope="module", params=[(13, 6, 50), (28, 10, 55), (101, 5, 350)], ids=str)
def case(request):
    """A model in mid-stream, and its last task."""
    d, k, rows = request.param
    model, tasks = ELLA(k, mu=1e-3), correlated_tasks("linear", d, k, rows, 40)
    for t, (X, y) in enumerate(tasks):
        earlier = model.basis_.T.copy() if t else None
        learned = model.partial_fit(X, y, t)._state
    record, (theta, D) = learned.store.table("records")[-1], model.summary(t)
    parts = {"packed": learned.summarizer.curvature(record), "g": D @ theta, "s": model.codes_[-1], "earlier": earlier}
    state, work = learned.basis.view(learned.store.shared), scratch(len(learned.basis.work) + update.work_size(d, k))
    return SimpleNamespace(d=d, k=k, X=X, y=y, record=record, D=D, state=state, work=work, **parts)


def test_product(benchmark, case):
    benchmark(dense.add_product, np.zeros((case.d - 1, case.d - 1)), 1.0, case.X.T, case.X, True)


def test_inverse(benchmark, case):
    benchmark(factor.invert, case.D.copy(), case.work)


def test_moments(benchmark, case):
    benchmark(moments.add_rows, case.record.copy(), Batch(case.X, case.y, NONE, IN_ORDER), 0, len(case.y), case.work)


def test_logistic_expansion(benchmark, case):
    rows, out = np.column_stack([case.X, case.y > 0, np.ones(len(case.y))]), (np.empty(case.d), case.packed.copy())
    benchmark(
        glm.expand_logistic,
        rows,
        glm.RowReading(glm.Features(case.d - 1, NONE, NONE), -1, 1.0, 1.0, NONE, NONE),
        case.g,
        *out,
        case.work,
    )


def test_lasso(benchmark, case):
    benchmark(lasso.encode, case.earlier, case.packed, case.g, 1e-3, np.empty(case.k), case.work)


def test_accumulate(benchmark, case):
    benchmark(
        sums.accumulate, case.state.sums.blocks.copy(), case.state.sums.b.copy(), case.s, case.packed, case.g, 1.0
    )


@pytest.mark.parametrize("name", ["cholesky", "cg"])
def test_solve(benchmark, case, name):
    solver, ridge = find_solver(name), np.full((case.k, case.d), 4e-3)
    memory = np.zeros(solver.memory_size(case.d, case.k))
    benchmark(
        lambda: solver.solve(case.state.sums.blocks, case.state.sums.b, ridge, case.earlier.copy(), memory, case.work)
    )


def test_eigen_update(benchmark, case):
    size = case.d * case.k
    benchmark(
        update.rank_one_update,
        np.eye(size),
        np.arange(1.0, size + 1),
        np.ones(size),
        1.0,
        update.MULTIPOLE_FROM,
        case.work,
    )


def test_scores(benchmark, case):
    benchmark(
        scores.score_codes,
        case.s[None],
        scores.pad_basis(case.earlier, case.d - 1),
        case.X,
        np.zeros(1, np.int64),
        np.empty(len(case.y)),
    )


def test_estimator_task(benchmark, case):
    state = ELLARegressor().fit(case.X, case.y, np.arange(len(case.y)) % 10)._state
    benchmark(state.plan.shard(state.store, np.zeros(1, np.int64)).fit, 0, SETTLE, state.priors[0], case.work)


@pytest.fixture(scope="module")
def timed():
    """A hundred filtered series of counts, of a hundred months each."""
    panel = panels.synthetic(100, 100, 10)
    X, y = panel.frame.drop(columns="y"), np.random.default_rng(0).poisson(np.exp(panel.frame["y"]))
    model = panels.estimator(panel, loss="poisson").fit(X, y)
    state = model._state
    shard, (prior,), (lines,) = state.plan.shard(state.store, np.arange(100)), state.certain_priors, state.paths.lines
    rows = own.open_rows(shard, state.paths, [prior])
    own.refilter(shard, 0, lines.own, prior, common := lines.common(rows.levels, rows.steps))
    own.form_beliefs(shard, 0, prior, SETTLE)
    parts = {"head": shard.notes["heads"][0], "prior": prior, "common": common, "lines": lines}
    return SimpleNamespace(model=model, X=X, y=y, rows=rows, **parts)


def test_path_filter(benchmark, timed):
    benchmark(timed.rows.filter, timed.head, timed.lines.own, timed.prior, timed.common, True, 0.0)


def test_path_solve(benchmark, timed):
    benchmark(timed.rows.solve, timed.head, timed.prior, timed.common)


def test_path_smoother(benchmark, timed):
    errors = timed.rows.solve(timed.head, timed.prior, timed.common)[0]
    benchmark(timed.head.filtered.smooth, errors, timed.head.beliefs)


def test_path_covariance(benchmark, timed):
    benchmark(timed.rows.times.spread, timed.lines.own, timed.common)


def test_path_sites(benchmark, timed):
    ones = np.ones(len(timed.y))
    benchmark(timed.rows.sites_for, 0, timed.prior, [timed.head], ones, ones)


def test_shared_paths(benchmark, timed):
    benchmark(timed.lines.common, timed.rows.levels, timed.rows.steps)


def test_path_forecast(benchmark, timed):
    benchmark(timed.model.forecast, 12)


def test_path_step(benchmark, timed):
    model = copy.deepcopy(timed.model).set_params(auto_refine=False)
    benchmark(model.learn_one, timed.X.iloc[-1].to_dict(), timed.y[-1])
