import re
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import LogisticRegression, Ridge

from ellafast import ELLA, load
from ellafast._linalg.preconditioner import ITERATIONS
from tests import naive, streams
from tests.streams import RidgeLearner, fingerprint, make_stream, stacked, train

PENALTIES = {"mu": 1e-2, "lam": 1e-3, "ridge": 1e-2}
close = np.testing.assert_allclose


@pytest.mark.parametrize(
    ("learner", "solver", "options"),
    [
        ("linear", "cholesky", {}),
        ("linear", "cholesky", {"fit_intercept": False}),
        ("linear", "cholesky", {"refresh": 0.3}),
        ("linear", "cg", {}),
        ("linear", "eigen", {}),
        ("linear", "cholesky", {"recode": 2}),
        ("linear", "cholesky", {"recode": 20, "refresh": 0.3}),
        ("linear", "cg", {"recode": 2}),
        ("linear", "eigen", {"recode": 2}),
        ("logistic", "cholesky", {"recode": 2}),
        ("logistic", "cholesky", {}),
        ("logistic", "cholesky", {"fit_intercept": False}),
    ],
)
def test_a_stream_with_revisits_weights_and_decay_agrees_with_the_oracle(learner, solver, options):
    model = ELLA(3, learner=learner, solver=solver, **PENALTIES, **options)
    oracle, rng = naive.NaiveELLA(3, learner=learner, **PENALTIES, **options), np.random.default_rng(1)
    for call, (X, y, task) in enumerate(make_stream(learner)):
        extras = {"sample_weight": rng.random(len(y)) if call % 2 else None, "decay": 0.5 if call % 3 == 0 else 1.0}
        model.partial_fit(X, y, task, **extras)
        oracle.partial_fit(X, y, task, **extras)
        close(model.basis_, oracle.basis_, atol=2e-6)
        assert naive.basis_residual(model) < 1e-8
    close(model.codes_, oracle.codes_, atol=2e-6)
    close(
        model.decision_function(X, task),
        oracle.rows[task][0][-len(y) :] @ oracle.basis_ @ oracle.codes[task],
        atol=1e-5,
    )


@pytest.mark.parametrize("learner", ["linear", "logistic"])
@pytest.mark.parametrize("ridge", [1e-2, 1e-6, 0.0])
@pytest.mark.parametrize("features", [11, 40])
def test_theta_agrees_with_scikit_learn(learner, ridge, features):
    ((X, y, _),) = make_stream(learner, calls=1, features=features, rows=400)
    y[::9] = 1 - y[::9]  # never separable
    weights = np.random.default_rng(0).random(400)
    theta, _ = ELLA(2, learner=learner, ridge=ridge).fit(X, y, 0, sample_weight=weights).summary(0)
    penalty = max(ridge * weights.sum(), 1e-12)
    logistic = LogisticRegression(C=1 / penalty, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    reference = Ridge(penalty, fit_intercept=False) if learner == "linear" else logistic
    close(theta, reference.fit(naive.with_constant(X), y, weights).coef_.ravel(), atol=1e-7)


@pytest.mark.parametrize("learner", ["linear", "logistic"])
def test_fit_is_one_call_a_task_in_order_of_first_appearance(learner):
    X, y, task = stacked(make_stream(learner))
    shuffled = np.random.default_rng(0).permutation(len(y))
    X, y, task = X[shuffled], y[shuffled], task[shuffled]
    order = list(dict.fromkeys(task.tolist()))
    one_by_one = train(ELLA(3, learner=learner), [(X[task == t], y[task == t], t) for t in order])
    model = ELLA(3, learner=learner).fit(X[:50], y[:50], "replaced").fit(X, y, task)
    assert model.tasks_ == order
    close(model.coef_, one_by_one.coef_, atol=1e-9)
    slots = [order.index(t) for t in task]
    close(model.decision_function(X, task), (X * model.coef_[slots]).sum(1) + model.intercept_[slots], atol=1e-12)


@given(
    st.integers(0, 999),
    st.sampled_from([3, 30]),
    st.sampled_from([5, 60]),
    st.sampled_from([1e-8, 1e-3]),
    st.booleans(),
)
def test_the_logistic_fit_is_stationary_also_on_separable_and_badly_scaled_rows(seed, features, rows, ridge, scaled):
    ((X, y, _),) = make_stream("logistic", calls=1, features=features, rows=rows, seed=seed)
    X = X * np.logspace(-2, 3, features) if scaled else X
    theta, D = ELLA(1, learner="logistic", ridge=ridge).fit(X, y, 0, classes=[0, 1]).summary(0)
    X, signs = naive.with_constant(X), 2 * y - 1
    gradient = ridge * theta - X.T @ (signs * expit(-signs * (X @ theta))) / rows
    assert np.linalg.norm(np.linalg.solve(2 * D, gradient)) < 1e-6 * max(np.linalg.norm(theta), 1)


def test_probabilities_and_labels_follow_the_scores():
    X, y, task = stacked(make_stream("logistic"))
    model = ELLA(3, learner="logistic").fit(X, np.where(y, "yes", "no"), task)
    scores, probabilities = model.decision_function(X, task), model.predict_proba(X, task)
    close(probabilities, np.c_[1 / (1 + np.exp(scores)), 1 / (1 + np.exp(-scores))])
    assert model.predict(X, task).tolist() == np.where(scores > 0, "yes", "no").tolist()
    assert model.classes_.tolist() == ["no", "yes"]


@pytest.mark.parametrize("keep_rows", [True, False])
def test_an_own_learner_takes_the_same_path(keep_rows):
    model = train(ELLA(3, learner=RidgeLearner(), keep_rows=keep_rows, **PENALTIES), make_stream())
    close(model.coef_, train(ELLA(3, **PENALTIES), make_stream()).coef_, atol=1e-9)


@pytest.mark.parametrize(
    ("summary", "message"),
    [
        ((np.zeros(2), np.eye(5)), "theta has shape"),
        ((np.full(5, np.nan), np.eye(5)), "theta, row 0 is NaN"),
        ((np.ones(5), -np.eye(5)), "semidefinite"),
        ((np.ones(5), np.triu(np.ones((5, 5)))), "symmetric"),
    ],
)
def test_a_bad_summary_is_refused_by_task(summary, message):
    model = train(ELLA(3), make_stream())
    before = fingerprint(model)
    with pytest.raises(ValueError, match=f"'odd'.*{message}"):
        model.partial_fit_summary(*summary, "odd")
    assert fingerprint(model) == before


def test_summaries_stand_for_rows():
    source, model = train(ELLA(3), make_stream(calls=10)), ELLA(3)
    for task in source.tasks_:
        model.partial_fit_summary(*source.summary(task), task)
    close(model.basis_, source.basis_, atol=1e-8)
    source.partial_fit_summary(np.arange(5.0), None, 4)
    close(source.summary(4)[1], np.eye(5))
    assert naive.basis_residual(source) < 1e-10
    with pytest.raises(ValueError, match="task 4 was given as a summary"):
        source.partial_fit(np.ones((2, 4)), np.ones(2), 4)


def test_encode_learns_nothing_and_gives_the_code_that_learning_would():
    *earlier, (X, y, task) = make_stream(calls=10)
    model = train(ELLA(3), earlier)
    before, code = fingerprint(model), model.encode(X, y)
    close(model.encode_summary(*ELLA().fit(X, y, 0).summary(0)), code, atol=1e-9)
    assert fingerprint(model) == before
    close(model.partial_fit(X, y, task).codes_[-1], code)


def test_a_component_that_loses_its_last_user_is_revived():
    model = ELLA(2, fit_intercept=False, mu=0.1)
    for task, theta in [("a", [1.0, 0.0]), ("b", [0.0, 1.0]), ("b", [0.0, 0.0]), ("zero", [0.0, 0.0])]:
        model.partial_fit_summary(theta, None, task)
    assert not model.basis_[:, 1].any()
    assert model.partial_fit_summary([3.0, 4.0], None, "c").codes_.tolist() == [[1, 0], [0, 0], [0, 0], [0, 1]]
    close(model.basis_[:, 1], [3, 4], rtol=1e-3)


def test_random_components_follow_the_seed():
    first, same, other = (train(ELLA(3, init="random", random_state=seed), make_stream()) for seed in (0, 0, 1))
    assert fingerprint(first) == fingerprint(same)
    assert not np.allclose(first.basis_, other.basis_)
    assert naive.basis_residual(first) < 1e-10 and first.codes_.any(axis=0).all()


def test_reading_never_changes_what_is_learned():
    read, unread = (ELLA(3, refresh=0.5, solver="cg") for _ in range(2))
    for X, y, task in make_stream():
        unread.partial_fit(X, y, task)
        read.partial_fit(X, y, task).predict(X, task)
        for array in (read.basis_, read.codes_, read.coef_, read.intercept_, *read.summary(task)):
            array[...] = 0
        read.tasks_.clear()
    assert fingerprint(read) == fingerprint(unread)


def test_cg_on_the_tasks_own_terms_and_then_on_the_blocks():
    model = ELLA(7, solver="cg")
    for batch in make_stream(tasks=12, calls=20, features=10):
        assert naive.basis_residual(model.partial_fit(*batch)) < 1e-8
    assert naive.basis_residual(model.partial_fit(*stacked(make_stream(tasks=30, calls=30, features=10)))) < 1e-8
    assert model._state.basis.view(model._state.store.shared).memory[ITERATIONS] < 50 * 30  # it never stalled


def test_a_linear_model_keeps_no_rows():
    few, many = (train(ELLA(3), make_stream(rows=rows)) for rows in (10, 500))
    assert len(fingerprint(few)[1]) == len(fingerprint(many)[1])


@pytest.mark.parametrize("solver", ["cholesky", "cg", "eigen"])
def test_no_penalty_on_the_basis(solver):
    model = ELLA(6, lam=0.0, solver=solver)
    for X, y, task in make_stream():
        assert naive.basis_residual(model.partial_fit(X, y, task)) < 1e-8


@pytest.mark.parametrize("solver", ["cg", "eigen"])
def test_solvers_do_not_overlook_features_of_small_scale(solver):
    X, y, task = stacked(make_stream())
    X *= [1e-3, 1e4, 1, 1]
    exact, model = (ELLA(2, ridge=1e-12, lam=1e-12, solver=name).fit(X, y, task) for name in ("cholesky", solver))
    close(model.predict(X, task), exact.predict(X, task), atol=1e-4)


@pytest.mark.parametrize("solver", ["cholesky", "eigen"])
def test_basis_path_solves_for_each_penalty(solver):
    model, lams = train(ELLA(3, solver=solver), make_stream()), [1e-8, 1e-4, 10.0]
    before, summaries = fingerprint(model), [model.summary(task) for task in model.tasks_]
    for lam, basis in zip(lams, model.basis_path(lams), strict=True):
        close(basis.T.ravel(), np.linalg.solve(*naive.system(summaries, model.codes_, lam)), atol=1e-8)
    assert fingerprint(model) == before
    with pytest.raises(ValueError, match="lams"):
        model.basis_path([1.0, -1.0])


def test_the_decomposition_stays_accurate_over_a_long_stream_without_repair():
    model, rng = ELLA(6, solver="eigen"), np.random.default_rng(0)
    batches = list(make_stream(tasks=1334, calls=2000, features=12, rows=20))
    train(model, [batches[call] for call in rng.permutation(2000)])
    memory = model._state.basis.view(model._state.store.shared).memory
    U, values = memory[-78 * 79 : -78].reshape(78, 78).T, memory[-78:]
    A = 1334 * naive.system([model.summary(task) for task in model.tasks_], model.codes_, 0.0)[0]
    assert model.n_repairs_ == 0
    assert np.linalg.norm(U.T @ U - np.eye(78)) < 1e-9
    assert np.linalg.norm(U * values @ U.T - A) < 1e-9 * np.linalg.norm(A)
    assert naive.basis_residual(model) < 1e-8


def test_a_damaged_decomposition_is_repaired_and_counted():
    *earlier, last = make_stream()
    model = train(ELLA(3, solver="eigen"), earlier)
    model._state.store.shared[-40] += 1e-3
    assert naive.basis_residual(model.partial_fit(*last)) < 1e-8
    assert model.n_repairs_ == 1


def test_settings_are_fixed_and_shown():
    model = ELLA(3, mu=0.5)
    with pytest.raises(AttributeError, match="mu is fixed"):
        model.mu = 1.0
    assert repr(train(model, make_stream())) == "ELLA(k=3, mu=0.5) <tasks: 10, features: 4>"


@pytest.mark.parametrize(
    ("features", "scale", "ridge"), [(12, 1e5, 1e-2), (30, 1e6, 1e-2), (30, 1, 1e-10), (30, 1, 1e-5)]
)
def test_a_revisit_that_contradicts_a_saturated_fit_gives_the_summary_of_one_call(features, scale, ridge):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(2 * features, features))
        y = X @ rng.normal(size=features) + rng.normal(size=len(X)) > 0
        whole, pieces = (ELLA(2, learner="logistic", ridge=ridge) for _ in range(2))
        for rows in np.array_split(np.arange(len(y)), 3):
            pieces.partial_fit(scale * X[rows], y[rows], 0)
        for got, expected in zip(pieces.summary(0), whole.fit(scale * X, y, 0).summary(0)):
            assert np.abs(got - expected).max() < 1e-4 * np.abs(expected).max()


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_column_that_separates_some_rows_is_refused_in_any_unit(unit):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 3)) * [unit, 1, 1], rng.integers(0, 2, 400)
    ELLA(1, learner="logistic", ridge=0).fit(X, y, "t")
    X[:, 0], X[:5, 0], y[:5] = 0, unit, 1
    with pytest.raises(ValueError, match="'t' has no unique fit"):
        ELLA(1, learner="logistic", ridge=0).fit(X, y, "t")


@pytest.mark.parametrize("solver", ["cholesky", "cg", "eigen"])
def test_the_calls_that_recode_can_be_undone_saved_and_forgotten(solver, tmp_path):
    stream = list(make_stream(tasks=30, calls=36))
    model = train(ELLA(3, solver=solver, recode=2, **PENALTIES), stream[:28])
    before, (X, y, task) = fingerprint(model), stacked(stream[28:])
    for rows in (slice(30), slice(90), slice(None)):  # one task, a few, and enough to reach every earlier one
        overflowing = X[rows].copy()
        overflowing[-30:] *= 1e153
        with pytest.raises(ValueError, match="overflow"):
            model.partial_fit(overflowing, 1e153 * y[rows], task[rows] if rows.stop != 30 else 28)
        assert fingerprint(model) == before
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert fingerprint(train(loaded, stream[28:])) == fingerprint(train(model, stream[28:]))
    assert naive.basis_residual(train(model.forget(3), stream[:6])) < 1e-8


def test_recoding_everything_at_each_step_nears_the_batch_optimum():
    plain, fresh = (train(ELLA(2, recode=recode, **PENALTIES), make_stream(calls=60)) for recode in (0, 10**12))
    assert naive.objective(fresh) < naive.objective(plain)
    assert naive.objective(fresh) < 1.1 * naive.objective(fresh.refine())


def warnings_of(call):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call()
    assert all(warning.filename in (__file__, streams.__file__) for warning in caught)
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("learner", "options", "shift", "message"),
    [
        ("linear", {"mu": 1e4}, 0, "is zero.*mu=1e\\+04.*ellafast.tune"),
        ("linear", {"lam": 1e9, "init": "random", "random_state": 0}, 0, "is zero.*Lower them"),
        ("logistic", {"mu": 1e4, "recode": 2}, 0, "is zero"),
        ("linear", {}, 1e4, "far from centred.*Subtract y's mean"),
        ("linear", {"refresh": 0.5}, 1e4, "far from centred"),
        ("linear", {"ridge": 1e-8, "lam": 1e-8}, 1e4, None),
        ("linear", {}, 5, None),
        ("logistic", {}, 0, None),
    ],
)
def test_a_crushed_model_warns_once(learner, options, shift, message):
    stream = [(X, y + shift, task) for X, y, task in make_stream(learner, tasks=20, calls=140)]
    streamed, fitted = (ELLA(3, learner=learner, **options) for _ in range(2))
    for call in (lambda: train(streamed, stream), lambda: train(fitted.fit(*stacked(stream)).forget(0), stream)):
        assert [bool(re.search(message, text)) for text in warnings_of(call)] == ([True] if message else [])


def test_zero_codes_are_right_for_a_y_of_zero():
    X, y, task = stacked(make_stream(tasks=20))
    assert warnings_of(lambda: ELLA(3).fit(X, 0 * y, task)) == []


def test_clone_takes_numpy_scalars_an_own_learner_and_a_generator():
    settings = {"k": np.int32(3), "mu": np.float32(0.5), "keep_rows": np.True_, "init": np.str_("random")}
    model = ELLA(**settings, learner=RidgeLearner(0.5), n_jobs=np.int64(1), random_state=np.random.default_rng(0))
    twin = clone(model)
    assert twin.learner is not model.learner and twin.learner.ridge == 0.5
    close(train(twin, make_stream()).coef_, train(model, make_stream()).coef_, atol=0)
    assert not hasattr(clone(model), "coef_")


def test_set_params_unfits_a_model_unless_nothing_learned_depends_on_the_change():
    model = train(ELLA(3), make_stream())
    before = fingerprint(model)
    for bad, message in (
        ({"lam": -1}, "lam must be"),
        ({"lamda": 1}, "no setting 'lamda'"),
        ({"learner__a": 1}, "needs"),
    ):
        with pytest.raises(ValueError, match=message):
            model.set_params(k=2, **bad)
    assert fingerprint(model.set_params(**model.get_params()).set_params(k=np.int8(3))) == before
    assert repr(model.set_params(n_jobs=2)) == "ELLA(k=3, n_jobs=2) <tasks: 10, features: 4>"
    assert repr(model.set_params(k=2, n_jobs=None)) == "ELLA(k=2)"
    assert fingerprint(train(model, make_stream())) == fingerprint(train(ELLA(2), make_stream()))


def test_the_params_of_a_subclass_and_of_an_own_learner():
    class Tunable(RidgeLearner, BaseEstimator):
        pass

    class Named(ELLA):
        def __init__(self, name="a", **settings):
            super().__init__(**settings)
            self.name = name

    learner = Tunable()
    model = clone(Named("b", k=2, learner=learner).set_params(learner__ridge=0.5))
    assert (model.name, model.k, model.get_params()["learner__ridge"], learner.ridge) == ("b", 2, 0.5, 1e-2)


@pytest.mark.parametrize("solver", ["cholesky", "cg", "eigen"])
def test_a_step_that_overflows_is_undone_to_the_bit_after_any_run_of_steps(solver):
    rng, model, twin = np.random.default_rng(0), ELLA(3, solver=solver), ELLA(3, solver=solver)
    for t in range(90):
        X, y, task = rng.normal(size=(8, 4)), rng.normal(size=8), t - 2 * (t % 41 == 40)
        model.partial_fit(X, y, task), twin.partial_fit(X, y, task)
        if t in (3, 4, 20, 40, 42, 80, 89):
            with pytest.raises(ValueError, match="overflow"):
                model.partial_fit(3e152 * np.sign(X), 3e152 * np.sign(y), 0 if t == 4 else "huge")
            assert fingerprint(model) == fingerprint(twin)
