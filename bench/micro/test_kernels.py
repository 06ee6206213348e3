"""pytest-benchmark on each kernel, for quick local work: `make micro`."""

from types import SimpleNamespace

import numpy as np
import pytest

from bench.measure import correlated_tasks
from ellafast import ELLA, ELLARegressor
from ellafast._input.batch import Batch
from ellafast._linalg import dense, factor, glm, lasso, scores, sums
from ellafast._linalg.eigen import update
from ellafast._linalg.solvers import find_solver
from ellafast._mixed.tasks.kernels.sweep import SETTLE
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
        glm.expand_logistic, rows, glm.RowReading(case.d - 1, -1, 1.0, 1.0, NONE, NONE, NONE), case.g, *out, case.work
    )


def test_lasso(benchmark, case):
    benchmark(lasso.encode, case.earlier, case.packed, case.g, 1e-3, np.empty(case.k), case.work)


def test_accumulate(benchmark, case):
    benchmark(
        sums.accumulate, case.state.sums.blocks.copy(), case.state.sums.b.copy(), case.s, NONE, case.packed, case.g, 1.0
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
