"""The recursive eigendecomposition update, against LAPACK on the explicit matrix."""

import signal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ellafast._jit.lapack import decompose
from ellafast._linalg.eigen.secular import SECULAR_COST, find_root
from ellafast._linalg.eigen.solve import orthogonality_error, solve_shifted
from ellafast._linalg.eigen.update import (
    MULTIPOLE_FROM,
    _square_root,
    counted_update,
    rank_one_update,
    update_task,
    work_size,
)

MULTIPOLE, DENSE = 0, 2**62
both_products = pytest.mark.parametrize("product", [MULTIPOLE, DENSE], ids=["multipole", "dense"])
both_signs = pytest.mark.parametrize("sign", [1.0, -1.0], ids=["update", "downdate"])

SPECTRA = {
    "uniform": lambda rng, n: rng.random(n),
    "even": lambda rng, n: np.arange(n) / n,
    "zero": lambda rng, n: np.zeros(n),
    "repeated": lambda rng, n: rng.integers(0, 1 + n // 3, n) / n,
    "clustered": lambda rng, n: rng.integers(0, 4, n) + 10 ** rng.uniform(-15, -6) * rng.random(n),
    "ulps apart": lambda rng, n: 1 + np.cumsum(rng.integers(0, 30, n)) * 2.0**-52,
    "twelve decades": lambda rng, n: 10 ** rng.uniform(-12, 0, n),
    "graded to a point": lambda rng, n: 1 + rng.choice([-1, 1], n) * 10 ** rng.uniform(-12, 0, n),
    "one outlier": lambda rng, n: np.append(1e-9 * rng.random(n - 1), 1.0),
    "rounding noise": lambda rng, n: np.where(rng.random(n) < 0.5, rng.random(n), 1e-16 * rng.normal(size=n)),
}
WEIGHTS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "equal": lambda rng, n: np.ones(n),
    "zeros": lambda rng, n: rng.normal(size=n) * (rng.random(n) < 0.6),
    "graded": lambda rng, n: rng.normal(size=n) * 10 ** rng.uniform(-16, 0, n),
}


def scratch(d, k=1):
    """NaNs, so that reading before writing shows."""
    return np.full(work_size(d, k), np.nan)


def packed(D):
    return D[np.tril_indices(len(D))]


def rebuilt(vectors, values):
    return vectors.T * values @ vectors


def assert_decomposes(vectors, values, A, tolerance, norm=None):
    expected = np.linalg.eigvalsh(A)
    norm = np.abs(expected).max() if norm is None else norm
    assert np.abs(vectors @ vectors.T - np.eye(len(A))).max() <= tolerance
    assert np.abs(rebuilt(vectors, values) - A).max() <= tolerance * norm
    assert np.abs(np.sort(values) - expected).max() <= tolerance * norm


def random_task(rng, d, k, rows):
    X = rng.normal(size=(rows, d))
    code = rng.normal(size=k) * (rng.random(k) < 0.6)
    return code, X.T @ X / rows


def problems(sizes):
    return given(
        n=sizes,
        spectrum=st.sampled_from(list(SPECTRA)),
        weights=st.sampled_from(list(WEIGHTS)),
        strength=st.sampled_from([1.0, 1e-3, 1e-7, 1e3]),
        scale=st.sampled_from([1.0, 1e-100, 1e100]),
        rotated=st.booleans(),
        seed=st.integers(0, 2**32),
    )


def check_one_change(product, sign, n, spectrum, weights, strength, scale, rotated, seed):
    rng = np.random.default_rng(seed)
    values = scale * SPECTRA[spectrum](rng, n)
    # A permutation keeps the zeros of z exact; a rotation turns them into rounding error.
    vectors = np.linalg.qr(rng.normal(size=(n, n)))[0].copy() if rotated else rng.permutation(np.eye(n))
    v = strength * np.sqrt(scale / n) * WEIGHTS[weights](rng, n) @ vectors
    A, norm = rebuilt(vectors, values) + sign * np.outer(v, v), np.abs(values).max() + v @ v
    assert rank_one_update(vectors, values, v, sign, product, scratch(n))
    assert_decomposes(vectors, values, A, 3e-14, norm)


@both_products
@both_signs
@settings(derandomize=True, deadline=None, max_examples=120)
@problems(st.integers(1, 3) | st.integers(4, 60))
def test_one_change_of_a_small_matrix(product, sign, **problem):
    check_one_change(product, sign, **problem)


@both_products
@both_signs
@settings(derandomize=True, deadline=None, max_examples=30)
@problems(st.integers(190, 400))
def test_one_change_of_a_matrix_with_a_far_field(product, sign, **problem):
    check_one_change(product, sign, **problem)


@both_products
@both_signs
@pytest.mark.parametrize("n", [1, 2, 3, 200])
def test_every_spectrum(product, sign, n):
    for spectrum in SPECTRA:
        check_one_change(product, sign, n, spectrum, "zeros" if n > 3 else "normal", 1.0, 1.0, False, n)


@both_products
def test_more_columns_than_one_strip(product):
    check_one_change(product, 1.0, 530, "twelve decades", "normal", 1.0, 1.0, True, 0)


@pytest.mark.parametrize(("product", "tasks"), [(MULTIPOLE_FROM, 2000), (MULTIPOLE, 200)])
def test_a_long_stream_with_revisits_needs_no_repair(product, tasks):
    d, k, rng = 13, 6, np.random.default_rng(0)
    vectors, values, work, seen = np.eye(d * k), np.zeros(d * k), scratch(d, k), []
    for _ in range(tasks):
        if seen and rng.random() < 1 / 3:
            code, D = seen.pop(rng.integers(len(seen)))
            assert update_task(vectors, values, code, packed(D), -1.0, product, work)
        code, D = random_task(rng, d, k, rows=rng.integers(5, 50))
        assert update_task(vectors, values, code, packed(D), 1.0, product, work)
        seen.append((code, D))
    A = sum(np.kron(np.outer(code, code), D) for code, D in seen)
    assert np.linalg.norm(vectors @ vectors.T - np.eye(d * k)) < 1e-11
    assert np.linalg.norm(rebuilt(vectors, values) - A) < 1e-11 * np.linalg.norm(A)


@pytest.mark.parametrize("spectrum", ["uniform", "twelve decades", "graded to a point", "one outlier"])
@both_signs
def test_the_multipole_product_has_a_bounded_cost_for_each_entry(spectrum, sign):
    n, rng = 1024, np.random.default_rng(0)
    cost = counted_update(np.eye(n), SPECTRA[spectrum](rng, n), rng.normal(size=n) / n, sign, MULTIPOLE, scratch(n))
    assert 0 < cost / n**2 - SECULAR_COST < 400


@pytest.mark.parametrize("spectrum", ["uniform", "twelve decades"])
@pytest.mark.parametrize("weights", ["normal", "graded"])
def test_roots_take_few_evaluations(spectrum, weights):
    n, rng = 300, np.random.default_rng(0)
    poles, squares = np.sort(SPECTRA[spectrum](rng, n)), WEIGHTS[weights](rng, n) ** 2 / n
    evaluations = [find_root(poles, squares, i, squares.sum())[2] for i in range(n)]
    assert np.mean(evaluations) < 5
    assert max(evaluations) < 20


def test_a_tied_spectrum_needs_no_product():
    n = 300
    cost = counted_update(np.eye(n), np.zeros(n), np.ones(n), 1.0, DENSE, scratch(n))
    assert 0 < cost < 2 * n**2


def test_unused_columns_of_the_basis_are_never_touched():
    d, k, rng = 5, 3, np.random.default_rng(0)
    vectors, values = np.eye(d * k), np.zeros(d * k)
    for _ in range(4):
        code = rng.normal(size=k) * [1, 0, 1]
        assert update_task(vectors, values, code, packed(random_task(rng, d, k, 9)[1]), 1.0, DENSE, scratch(d, k))
    np.testing.assert_array_equal(vectors[d : 2 * d], np.eye(d * k)[d : 2 * d])
    assert not values[d : 2 * d].any()


@pytest.mark.parametrize(("d", "k", "rank"), [(1, 1, 1), (40, 1, 40), (9, 3, 0), (9, 3, 2), (1, 7, 1)])
def test_a_task_adds_as_many_eigenvalues_as_its_rank(d, k, rank):
    rng = np.random.default_rng(0)
    X, code = rng.normal(size=(rank, d)), rng.normal(size=k)
    vectors, values = np.eye(d * k), np.zeros(d * k)
    assert update_task(vectors, values, code, packed(X.T @ X), 1.0, MULTIPOLE_FROM, scratch(d, k))
    assert np.count_nonzero(values) == rank
    assert_decomposes(vectors, values, np.kron(np.outer(code, code), X.T @ X), 1e-14)


def test_a_feature_in_small_units_is_not_taken_for_rounding_error():
    X = np.random.default_rng(0).normal(size=(20, 4)) * [1e-9, 0.0, 1e-5, 1.0]
    R = np.empty((4, 4))
    assert _square_root(packed(X.T @ X), R, scratch(4)) == 3
    np.testing.assert_allclose(R[:3].T @ R[:3], X.T @ X, rtol=1e-12)


@both_products
def test_results_do_not_depend_on_the_scratch(product):
    n, results = 200, []
    for start in range(3):
        rng = np.random.default_rng(0)
        vectors, values = np.eye(n), rng.random(n)
        work = np.full(work_size(n, 1) + start, float(start))[start:]
        assert rank_one_update(vectors, values, rng.normal(size=n), 1.0, product, work)
        results.append(vectors.tobytes() + values.tobytes())
    assert len(set(results)) == 1


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_numbers_that_are_not_finite_are_reported(bad):
    good, spoilt, work = np.ones(3), np.array([1.0, bad, 1.0]), scratch(3, 3)
    assert not rank_one_update(np.eye(3), good.copy(), spoilt, 1.0, DENSE, work)
    assert not rank_one_update(np.eye(3), spoilt.copy(), good, 1.0, DENSE, work)
    assert not update_task(np.eye(3), good.copy(), spoilt, np.ones(1), 1.0, DENSE, work)
    assert not update_task(np.eye(2), np.zeros(2), np.ones(1), spoilt, 1.0, DENSE, work)
    assert not decompose(np.diag(spoilt), good.copy(), work)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_a_signal_stops_a_long_task():
    d, rng = 500, np.random.default_rng(0)
    vectors, values, work = np.eye(d), rng.random(d), scratch(d)
    assert update_task(vectors, values, np.ones(1), packed(np.zeros((d, d))), 1.0, DENSE, work)  # compiles
    root = rng.normal(size=(d, d))  # dense, so that nothing deflates and the updates take seconds
    D, trace = packed(root @ root.T), values.sum() + (root**2).sum()
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        with pytest.raises(KeyboardInterrupt):
            update_task(vectors, values, np.ones(1), D, 1.0, DENSE, work)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert values.sum() < 0.99 * trace


@pytest.mark.parametrize("shift", [1.0, 1e-4, 1e-30, 0.0])
def test_solving_a_singular_system_after_downdates(shift):
    d, k, rng = 7, 4, np.random.default_rng(0)
    vectors, values, work = np.eye(d * k), np.zeros(d * k), scratch(d, k)
    tasks = [(rng.normal(size=k), random_task(rng, d, k, 20)[1]) for _ in range(5)]
    for sign, batch in [(1.0, tasks), (-1.0, tasks[2:])]:
        for code, D in batch:
            assert update_task(vectors, values, code, packed(D), sign, DENSE, work)
    A = sum(np.kron(np.outer(code, code), D) for code, D in tasks[:2])
    b, out = A @ rng.normal(size=d * k), np.full(d * k, np.nan)
    solve_shifted(vectors, values, b, shift, out, work)
    np.testing.assert_allclose(out, np.linalg.pinv(A + shift * np.eye(d * k), 1e-12) @ b, atol=1e-8)
    solve_shifted(vectors, values, b, shift, b, work)
    np.testing.assert_array_equal(b, out)


@pytest.mark.parametrize("shift", [0.0, 5e-324])
def test_solving_with_nothing_learned_gives_zero(shift):
    out = np.full(3, np.nan)
    solve_shifted(np.eye(3), np.zeros(3), np.ones(3), shift, out, scratch(3))
    assert not out.any()


@pytest.mark.parametrize("n", [1, 2, 3, 70])
def test_the_probe_sees_damage_and_a_fresh_decomposition_has_none(n):
    rng, work = np.random.default_rng(0), scratch(n)
    A = random_task(rng, n, 1, 2 * n)[1]
    vectors, values = A.copy(), np.empty(n)
    assert decompose(vectors, values, work)
    assert_decomposes(vectors, values, A, 1e-14)
    assert orthogonality_error(vectors, 0, work) < 1e-13
    vectors[-1] += 1e-8 * rng.normal(size=n)
    estimates = [orthogonality_error(vectors, seed, work) for seed in range(-3, 12)]
    assert 0.3 < np.median(estimates) / np.linalg.norm(vectors @ vectors.T - np.eye(n)) < 3
    assert orthogonality_error(vectors, 11, work) == estimates[-1]
