"""Each shared kernel against NumPy, at sizes on both sides of every tile edge."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from ellafast import ELLA
from ellafast._input.batch import Batch
from ellafast._jit.elementary import log1p
from ellafast._jit.kernel import Matrix, MatrixIn, Vector, kernel
from ellafast._jit.simd import LANES, load, store
from ellafast._linalg import block_product, cg, columns, dense, factor, glm
from ellafast._linalg.block_product import lay_out, multiply_product
from ellafast._linalg.lasso import encode
from ellafast._linalg.preconditioner import ITERATIONS
from ellafast._linalg.solvers import find_solver, task_work_size
from ellafast._linalg.standardised import Features, add_weighted_rows, score_rows
from ellafast._linalg.sums import accumulate
from ellafast._mixed.families import FAMILIES
from ellafast._mixed.tasks.kernels.laplace import derive_block
from ellafast._store.moments import add_rows
from ellafast._store.records import HEADER, WEIGHT, record_width
from tests import naive

seeds = st.integers(0, 2**31)
NONE, IN_ORDER = np.zeros(0), np.zeros(0, np.int64)


def packed(M):
    return M[np.tril_indices(len(M))]


def work(d, k=1, extra=0):
    return np.full(task_work_size(d, k) + extra, np.nan)  # no kernel may count on its scratch


def random_curvature(rng, d, rank=None):
    R = rng.normal(size=(rank or 2 * d, d))
    return R.T @ R / len(R)


@given(seeds, st.integers(1, 21), st.integers(1, 35), st.sampled_from([1, 3, 127, 130]))
def test_product(seed, rows, columns, depth):
    rng = np.random.default_rng(seed)
    A, B, C = rng.normal(size=(depth, rows)).T, rng.normal(size=(depth, columns)), rng.normal(size=(rows, columns))
    expected = C - 2 * A @ B
    dense.add_product(C, -2.0, A, B, False)
    np.testing.assert_allclose(C, expected, atol=1e-11)
    dense.multiply(A, B, C := np.full_like(C, np.nan))
    np.testing.assert_allclose(C, A @ B, atol=1e-11)


@given(seeds, st.integers(1, 35))
def test_a_packed_matrix_times_a_vector(seed, n):
    rng = np.random.default_rng(seed)
    M, x, out = random_curvature(rng, n), rng.normal(size=n), np.full(n, np.nan)
    dense.multiply_packed(packed(M), x, out)
    np.testing.assert_allclose(out, M @ x, atol=1e-12)


@given(seeds, st.integers(1, 20), st.sampled_from([-7.0, -np.inf, np.nan]))
def test_largest(seed, n, value):
    x = (rng := np.random.default_rng(seed)).normal(size=n)
    x[rng.integers(n)] = value
    np.testing.assert_equal(dense.largest(x), np.abs(x).max())


@given(seeds, st.integers(0, 35), st.integers(1, 21), st.booleans(), st.booleans())
def test_products_with_rows_that_are_standardised_on_the_way(seed, p, n, has_units, has_intercept):
    rng = np.random.default_rng(seed)
    X, centre, scale = 1e6 * has_units + rng.normal(size=(n, p)), np.full(p, 1e6), rng.uniform(0.5, 2, p)
    rows, features = np.c_[X, np.full(n, np.nan)], Features(p, *((centre, scale) if has_units else (NONE, NONE)))
    Z = np.c_[(X - centre) * scale if has_units else X, np.ones((n, int(has_intercept)))]
    theta, weights, scores = rng.normal(size=Z.shape[1]), rng.normal(size=n), np.full(n, np.nan)
    score_rows(rows, features, theta, scores)
    np.testing.assert_allclose(scores, Z @ theta, atol=1e-12)
    add_weighted_rows(weights, rows, features, summed := theta.copy())
    np.testing.assert_allclose(summed, theta + weights @ Z, atol=1e-12)


def test_log1p_keeps_its_digits_at_every_size():
    @kernel
    def apply(x: Vector) -> None:
        for at in range(0, len(x), LANES):
            store(x, at, log1p(load(x, at)))

    x = np.append(10.0 ** np.linspace(-290, 290, 2036), [0.0, np.nextafter(1, 0), 1.0, 3.0])
    apply(found := x.copy())
    np.testing.assert_allclose(found, np.log1p(x), rtol=1e-15)


@given(seeds, st.integers(1, 19), st.integers(1, 300), st.booleans(), st.sampled_from([0.0, 1e9]))
def test_moments_merge_to_those_of_all_rows(seed, p, rows, weighted, offset):
    rng = np.random.default_rng(seed)
    Z, order = rng.normal(size=(rows, p + 1)) + offset, rng.permutation(rows)
    weights = np.exp(2 * rng.normal(size=rows)) if weighted else NONE
    record, batch = np.zeros(record_width(p)), (Z[:, :p].copy(), Z[:, p].copy(), weights, order)
    for first, last in [(0, rows // 3), (rows // 3, rows)]:
        assert add_rows(record, Batch(*batch), first, last, work(p + 1))
    w, Z = weights if weighted else np.ones(rows), Z - offset
    assert record[WEIGHT] == pytest.approx(w.sum())
    np.testing.assert_allclose(record[HEADER:][: p + 1] - offset, w @ Z / w.sum(), atol=1e-12 + 1e-15 * offset)
    covariance = np.cov(Z.T, aweights=w, ddof=0)
    np.testing.assert_allclose(record[HEADER + p + 1 :], packed(covariance), atol=1e-11 + 2e-15 * offset)


@given(seeds, st.integers(1, 18), st.integers(1, 300), st.booleans(), st.sampled_from([0.1, 1.0, 30.0]))
def test_expansion_of_the_loss(seed, p, n, counts, size):
    rng = np.random.default_rng(seed)
    X, y, w = rng.normal(size=(n, p)), rng.integers(2, size=n), rng.random(n)
    centre, scale, theta = rng.normal(size=p), rng.uniform(0.5, 1, p), size * rng.normal(size=p + 1) / np.sqrt(p)
    Z = naive.with_constant((X - centre) * scale)
    f = Z @ theta
    loss, fitted, curvature = (np.exp(f),) * 3 if counts else (np.logaddexp(0, f), expit(f), expit(f) * expit(-f))
    gradient, hessian = np.empty(p + 1), np.empty((p + 1) * (p + 2) // 2)
    reading = glm.RowReading(Features(p, centre, scale), -1, 1.0, 1.0, NONE, NONE, FAMILIES["poisson"].traits.position)
    expand = glm.expansion(derive_block) if counts else glm.expand_logistic
    total = expand(np.c_[X, y, w], reading, theta, gradient, hessian, work(p + 1))
    assert total == pytest.approx(w @ (loss - y * f), rel=1e-11, abs=1e-12)
    for got, expected in [(gradient, Z.T @ (w * (fitted - y))), (hessian, packed((Z.T * w * curvature) @ Z))]:
        np.testing.assert_allclose(got, expected, atol=1e-11 * np.abs(expected).max() + 1e-14)


@given(seeds, st.integers(1, 18), st.sampled_from([1, 3, 40, 511, 1100]), st.booleans(), st.booleans(), st.booleans())
def test_expansion_by_columns(seed, p, n, weighted, intercept, at_zero):
    rng = np.random.default_rng(seed)
    X, y, w = rng.normal(size=(n, p)), rng.integers(2, size=n), rng.random(n) if weighted else np.ones(n)
    Z, turned = naive.with_constant(X) if intercept else X, np.full((p + 3, columns.MOST_ROWS + 8), np.nan)
    for is_first, size in [(True, 0.0 if at_zero else 1.0), (False, 30.0)]:
        d, theta = Z.shape[1], size * rng.normal(size=Z.shape[1])
        f, gradient, hessian = Z @ theta, np.empty(d), np.empty(d * (d + 1) // 2)
        total = columns.expand_by_columns(np.c_[X, y, w], turned, is_first, theta, gradient, hessian, work(d))
        assert total == pytest.approx(w @ np.logaddexp(0, (1 - 2 * y) * f), rel=1e-11, abs=1e-290)
        np.testing.assert_allclose(gradient, Z.T @ (w * (expit(f) - y)), atol=1e-11 * n)
        np.testing.assert_allclose(hessian, packed((Z.T * w * expit(f) * expit(-f)) @ Z), atol=1e-11 * n)


@given(seeds, st.integers(1, 26), st.sampled_from([1.0, 1e-4, 1e-9]))
def test_inverse(seed, n, lift):
    rng = np.random.default_rng(seed)
    scales = np.outer(*[10.0 ** rng.uniform(-20, 20, n)] * 2)
    M = random_curvature(rng, n, (n + 1) // 2) + lift * np.eye(n)
    factor.invert(inverse := M * scales, work(n))
    np.testing.assert_allclose(inverse * scales, np.linalg.inv(M), atol=1e-13 * n / lift**2)


def code_of(L, theta, D, mu):
    s = np.full(L.shape[1], np.nan)
    encode(np.ascontiguousarray(L.T), packed(D), D @ theta, mu, s, work(*L.shape))
    return s


@given(seeds, st.integers(1, 20), st.integers(1, 14), st.sampled_from([-12, -6, -1]), st.sampled_from([1, 1e-2, 1e-5]))
def test_codes_are_optimal_also_on_nearly_parallel_columns(seed, d, k, log_mu, spread):
    rng = np.random.default_rng(seed)
    L = rng.normal(size=(d, 1)) + spread * rng.normal(size=(d, k))
    theta, D, mu = L @ rng.normal(size=k) + spread * rng.normal(size=d), random_curvature(rng, d), np.exp(log_mu)
    assert naive.lasso_violation(L, theta, D, mu, code_of(L, theta, D, mu)) < 1e-6


@given(seeds)
def test_codes_with_equal_and_zero_columns_and_a_singular_curvature(seed):
    rng = np.random.default_rng(seed)
    L, theta, D = rng.normal(size=(5, 6)), rng.normal(size=5), random_curvature(rng, 5, rank=3)
    L[:, 1], L[:, 2] = L[:, 0], 0
    assert naive.lasso_violation(L, theta, D, 1e-4, code_of(L, theta, D, 1e-4)) < 1e-6


@given(seeds, st.sampled_from([1e-3, 0.3]))
def test_codes_agree_with_the_oracle(seed, mu):
    rng = np.random.default_rng(seed)
    L, theta, D = rng.normal(size=(6, 3)), rng.normal(size=6), random_curvature(rng, 6)
    np.testing.assert_allclose(code_of(L, theta, D, mu), naive.lasso(L, theta, D, mu), atol=1e-9)


def random_system(rng, d, k, tasks):
    blocks, b, A = np.zeros((k * (k + 1) // 2, d * (d + 1) // 2)), np.zeros((k, d)), np.zeros((d * k, d * k))
    expected_b = np.zeros(d * k)
    for _ in range(tasks):
        s, D, g = rng.normal(size=k) * (rng.random(k) < 0.7), random_curvature(rng, d), rng.normal(size=d)
        accumulate(blocks, b, s, packed(D), g, 1.0)
        A += np.kron(np.outer(s, s), D)
        expected_b += np.kron(s, g)
    np.testing.assert_allclose(b.ravel(), expected_b, atol=1e-12)
    return blocks, b, A


def residual_after(solve, name, rng, d, k, tasks):
    blocks, b, A = random_system(rng, d, k, tasks)
    ridge, L, solver = np.repeat(rng.uniform(1e-3, 1, (k, 1)), d, axis=1), rng.normal(size=(k, d)), find_solver(name)
    ridge[0, -1] = 0.01
    assert solve(blocks, b, ridge, L, np.zeros(solver.memory_size(d, k)), np.full(solver.work_size(d, k), np.nan))
    return np.linalg.norm(A @ L.ravel() + (ridge * L - b).ravel()) / max(np.linalg.norm(b), 1e-300)


@pytest.mark.parametrize("name", ["cholesky", "cg"])
@given(seeds, st.integers(1, 19), st.integers(1, 7), st.integers(1, 12))
def test_solvers_solve_the_kronecker_system(name, seed, d, k, tasks):
    assert residual_after(find_solver(name).solve, name, np.random.default_rng(seed), d, k, tasks) < 1e-8


def test_cholesky_at_a_size_that_goes_to_lapack():
    assert residual_after(find_solver("cholesky").solve, "cholesky", np.random.default_rng(0), 131, 5, 6) < 1e-12


def test_cg_converges_without_its_fallback():
    iterate = functools.partial(cg.iterate, (np.zeros((0, 0)),) * 2)
    assert residual_after(iterate, "cg", np.random.default_rng(0), 29, 9, 40) < 1e-8


@pytest.mark.parametrize("ridge", [1e-6, 30.0])
@pytest.mark.parametrize("size", [1.0, 1e-45, 1e45])
def test_cg_on_a_large_system_with_either_preconditioner_and_beyond_single_precision(size, ridge):
    (blocks, b, A), solver = random_system(np.random.default_rng(0), 90, 6, 30), find_solver("cg")
    L, memory, scratch = (
        np.zeros((6, 90)),
        np.zeros(solver.memory_size(90, 6)),
        np.full(solver.work_size(90, 6), np.nan),
    )
    no_tasks = (np.zeros((0, 0)),) * 2
    assert cg.iterate(no_tasks, size * blocks, size * b, np.full_like(b, size * ridge), L, memory, scratch)
    assert np.linalg.norm(A @ L.ravel() + (ridge * L - b).ravel()) < 1e-8 * np.linalg.norm(b)
    assert (memory[4] < 0) == (ridge < 1)


def steps_to_solve(shift):
    """On features that lie so far from zero, and a constant."""
    rng, d, k, solver = np.random.default_rng(0), 40, 8, find_solver("cg")
    blocks, b, A = np.zeros((k * (k + 1) // 2, d * (d + 1) // 2)), np.zeros((k, d)), 0.0
    for s in rng.normal(size=(24, k)):
        X = naive.with_constant(shift + 0.3 * rng.normal(size=d - 1) + rng.normal(size=(200, d - 1)))
        D = X.T @ X / len(X) + 1e-2 * np.eye(d)
        accumulate(blocks, b, s, packed(D), D @ rng.normal(size=d), 1.0)
        A = A + np.kron(np.outer(s, s), D)
    L, memory, scratch = np.zeros((k, d)), np.zeros(solver.memory_size(d, k)), np.full(solver.work_size(d, k), np.nan)
    assert cg.iterate((np.zeros((0, 0)),) * 2, blocks, b, np.full_like(b, 1e-3), L, memory, scratch)
    assert np.linalg.norm(A @ L.ravel() + (1e-3 * L - b).ravel()) < 1e-8 * np.linalg.norm(b)
    return memory[ITERATIONS]


@pytest.mark.parametrize("shift", [3.0, 100.0, 1e4])
def test_cg_converges_where_single_precision_cancels(shift):
    assert steps_to_solve(shift) <= 4 * steps_to_solve(0.0)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_stream_gives_up_single_precision_where_that_costs_steps():
    rng, model = np.random.default_rng(0), ELLA(8, solver="cg")
    components = rng.normal(size=(8, 30))
    for t in range(120):
        Z = rng.normal(size=(60, 30))
        model.partial_fit(Z + 100, Z @ (rng.normal(size=8) @ components) + rng.normal(size=60), t)
    assert model._state.basis.view(model._state.store.shared).memory[ITERATIONS] < 17 * 120  # kept on, it takes 22


def test_the_product_in_single_precision_is_near_the_exact_one():
    for d, k in [(13, 4), (16, 6), (29, 9), (31, 3)]:
        (blocks, b, A), x = random_system(np.random.default_rng(0), d, k, 20), np.zeros((k, d + -d % LANES))
        x[:, :d], y, room = b, np.full_like(x, np.nan), np.full(block_product.product_size(d, k), np.nan)
        times_a(lay_out, multiply_product)((blocks[:0], blocks[:0]), blocks, np.ones((k, d)), x, y, True, room)
        assert 1e-9 < np.abs(y[:, :d].ravel() - A @ b.ravel()).max() / np.abs(y).max() < 1e-6 and not y[:, d:].any()


@given(seeds, st.integers(1, 19), st.integers(1, 9), st.integers(1, 12), st.booleans())
def test_the_block_product_keeps_each_components_digits(seed, d, k, tasks, by_terms):
    rng = np.random.default_rng(seed)
    scales = 10.0 ** rng.uniform(-30, 30, k) * (rng.random(k) < 0.9)
    codes, curvatures = rng.normal(size=(tasks, k)) * scales, [random_curvature(rng, d) for _ in range(tasks)]
    blocks = np.zeros((k * (k + 1) // 2, d * (d + 1) // 2))
    for s, D in zip(codes, curvatures):
        accumulate(blocks, np.zeros((k, d)), s, packed(D), np.zeros(d), 1.0)
    x, y = np.zeros((k, d + -d % LANES)), np.full((k, d + -d % LANES), np.nan)
    x[:, :d] = rng.normal(size=(k, d)) * 10.0 ** rng.uniform(-8, 8, (k, 1))
    terms = (codes, np.array([*map(packed, curvatures)])) if by_terms else (blocks[:0], blocks[:0])
    product = times_a(lay_out, multiply_product)
    product(terms, blocks, np.zeros((k, d)), x, y, False, np.full(block_product.product_size(d, k), np.nan))
    A = sum(np.kron(np.outer(s, s), D) for s, D in zip(codes, curvatures))
    sizes = np.sqrt(np.diag(A).reshape(k, d).sum(axis=1))
    error = np.abs(y[:, :d] - (A @ x[:, :d].ravel()).reshape(k, d)).max(axis=1)
    assert (error <= 1e-14 * sizes * (sizes @ np.linalg.norm(x, axis=1))).all()
    assert not y[:, d:].any()


@functools.cache
def times_a(lay_out, multiply_product):
    """Closing over the package's kernels puts their sources into this one's cache key."""

    @kernel
    def run(
        terms: block_product.OwnTasks,
        blocks: MatrixIn,
        ridge: MatrixIn,
        x: Matrix,
        y: Matrix,
        roughly: bool,
        work: Vector,
    ) -> None:
        product, work = lay_out(terms, blocks, ridge, roughly, work)
        multiply_product(product, ridge.shape[1], x, y, len(x) & 1 == 0, roughly, work)

    return run
