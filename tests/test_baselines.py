import copy
import pickle

import numpy as np
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics import accuracy_score, r2_score

from ellafast import ELLA
from ellafast.baselines import GOMTL, OMTL, STL
from ellafast.datasets import make_synthetic

from . import naive

LEARNERS = ["linear", "logistic"]
MODELS = {
    "gomtl-linear": GOMTL(2, tol=1e-6),
    "gomtl-logistic": GOMTL(2, learner="logistic", lam=1e-2, mu=1e-2, tol=1e-6),
    "gomtl-warm": GOMTL(2, learner="logistic", lam=1e-2, mu=1e-2, warm_start=True),
    "stl-linear": STL(),
    "stl-logistic": STL(learner="logistic"),
    "omtl": OMTL(rate=1e-6, burn_in=20),
}


def make(learner, tasks=8, rows=30, features=4, seed=0):
    kind = "regression" if learner == "linear" else "classification"
    return make_synthetic(tasks, rows, features, 2, kind=kind, random_state=seed)


@pytest.fixture(params=MODELS)
def model(request):
    return copy.deepcopy(MODELS[request.param])


def equation_1(model, X, y, task, weights):
    """Its value, its gradient in L, and the gradient of each task's loss in its code."""
    X = naive.with_constant(X) if model.fit_intercept else X
    L, codes = model.basis_, model.codes_
    weights = weights / np.bincount(task, weights)[task]
    scores = np.einsum("nd,nd->n", X, codes[task] @ L.T)
    if model.learner == "linear":
        losses, slopes = (scores - y) ** 2 / 2, scores - y
    else:
        losses, slopes = np.logaddexp(0, scores) - y * scores, expit(scores) - y
    gradients = np.array([(weights * slopes)[task == t] @ X[task == t] for t in model.tasks_])
    value = (weights @ losses + model.mu * np.abs(codes).sum()) / len(codes) + model.lam * (L**2).sum()
    return value, gradients.T @ codes / len(codes) + 2 * model.lam * L, gradients @ L


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize(("features", "k", "fit_intercept"), [(4, 2, True), (4, 3, False), (2, 5, True), (39, 4, True)])
def test_gomtl_descends_to_the_optimality_conditions(learner, features, k, fit_intercept):
    X, y, task = make(learner, features=features)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = GOMTL(k, mu=0.05, lam=0.01, learner=learner, fit_intercept=fit_intercept, tol=1e-14, max_iter=20_000)
    model.fit(X, y, task, sample_weight=weights)
    value, basis_gradient, slopes = equation_1(model, X, y, task, weights)
    codes = model.codes_
    assert (np.diff(model.objective_) <= 0).all()
    assert model.objective_[-1] == pytest.approx(value, rel=1e-11)
    assert np.abs(basis_gradient).max() < 1e-5
    assert 0 < np.count_nonzero(codes) < codes.size
    assert np.where(codes, np.abs(slopes + model.mu * np.sign(codes)), np.abs(slopes) - model.mu).max() < 1e-6
    assert np.allclose(model.coef_, (codes @ model.basis_.T)[:, :features])


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("penalty", [0.0, 1e-6, 100.0])
def test_gomtl_reports_its_true_objective_on_hard_tasks(learner, penalty):
    X, y, task = make(learner, rows=3)  # separable, and fewer rows than components
    model = GOMTL(4, mu=penalty, lam=penalty, learner=learner, tol=0, max_iter=30).fit(X, y, task)
    assert (np.diff(model.objective_) <= 0).all()
    assert model.objective_[-1] == pytest.approx(equation_1(model, X, y, task, np.ones(len(y)))[0], abs=1e-7)


@pytest.mark.parametrize("learner", LEARNERS)
def test_gomtl_stops_at_the_first_small_gain_or_at_max_iter(learner):
    gains = -np.diff(GOMTL(1, learner=learner, tol=1e-5).fit(*make(learner)).objective_)
    assert len(gains) > 2
    assert gains[-1] <= 1e-5 < gains[:-1].min()
    assert len(GOMTL(1, learner=learner, tol=0, max_iter=2).fit(*make(learner)).objective_) == 3


@pytest.mark.parametrize("learner", LEARNERS)
def test_warm_start_resumes_and_takes_new_tasks(learner):
    X, y, task = make(learner)
    settings = {"mu": 0.02, "lam": 0.01, "learner": learner, "tol": 1e-8}
    cold, warm = GOMTL(2, **settings).fit(X, y, task), GOMTL(2, warm_start=True, **settings).fit(X, y, task)
    assert np.array_equal(cold.fit(X, y, task).objective_, warm.objective_)
    assert len(warm.fit(X[::-1], y[::-1], task[::-1]).objective_) == 2
    assert warm.objective_[0] == pytest.approx(cold.objective_[-1], abs=1e-7)
    warm.fit(X[30:], y[30:], task[30:]).fit(X, y, task)
    assert warm.tasks_ == cold.tasks_
    assert warm.objective_[0] < cold.objective_[0]
    assert warm.objective_[-1] == pytest.approx(cold.objective_[-1], rel=1e-3)
    with pytest.raises(ValueError, match="features"):
        warm.fit(X[:, 1:], y, task)


def test_warm_start_does_not_inherit_unused_components():
    X, y, task = make("linear")
    warm = GOMTL(3, warm_start=True).fit(X[:30], y[:30], task[:30]).fit(X, y, task)
    assert np.array_equal(warm.coef_, GOMTL(3).fit(X, y, task).coef_)


@pytest.mark.parametrize("learner", LEARNERS)
def test_stl_is_the_base_learner(learner):
    X, y, task = make(learner)
    model = STL(ridge=0.1, learner=learner).fit(X, y, task)
    for t, theta in enumerate(np.c_[model.coef_, model.intercept_]):
        expected = naive.summarize(naive.with_constant(X[task == t]), y[task == t], np.ones(30), 0.1, learner)[0]
        assert np.allclose(theta, expected, atol=1e-8)


def test_stl_takes_a_learner_of_the_users():
    class Doubling:
        def summarize(self, X, y, sample_weight):
            return naive.summarize(X, y, sample_weight, 1e-2, "linear")

        def predict(self, scores):
            return 2 * scores

    X, y, task = make("linear")
    assert np.allclose(
        STL(learner=Doubling()).fit(X, y, task).predict(X, task), 2 * STL().fit(X, y, task).predict(X, task)
    )


@pytest.mark.parametrize(("rate", "burn_in", "fit_intercept"), [(0, 0, True), (1e-5, 200, True), (1e-5, 0, False)])
def test_omtl_follows_its_stated_rule(rate, burn_in, fit_intercept):
    X, y, task = make("logistic", tasks=11, rows=12, features=9)
    Z = naive.with_constant(X) if fit_intercept else X
    W, inverse, shown = np.zeros((Z.shape[1], 11)), 11 * np.eye(11), 0
    for t in range(11):
        for row in np.tile(np.flatnonzero(task == t), 5):
            shown, sign = shown + 1, 2 * y[row] - 1
            if sign * Z[row] @ W[:, t] <= 0:
                W += sign * np.outer(Z[row], inverse[:, t])
                inverse += rate * (shown > burn_in) * W.T @ W
    model = OMTL(rate=rate, burn_in=burn_in, fit_intercept=fit_intercept).fit(X, y, task)
    assert np.allclose(model.decision_function(X, task), np.einsum("nd,dn->n", Z, W[:, task]))


def test_omtl_refuses_what_it_cannot_do():
    X, y, task = make("logistic")
    with pytest.raises(ValueError, match="overflow with rate=1"):
        OMTL(rate=1).fit(X, y, task)
    with pytest.raises(ValueError, match="continuous"):
        OMTL().fit(*make("linear"))
    with pytest.raises(AttributeError, match="decision_function"):
        OMTL().fit(X, y, task).predict_proba(X, task)


def test_interleaved_rows_and_other_ids_change_nothing(model):
    X, y, task = make(model.learner)
    expected = copy.deepcopy(model).fit(X, y, task).decision_function(X, task)
    order, names = np.arange(240).reshape(8, 30).T.ravel(), np.array(list("hgfedcba"))[task]
    model.fit(np.asfortranarray(X[order]), y[order, None], names[order])
    assert model.tasks_ == list("hgfedcba")
    assert np.allclose(model.decision_function(X, names), expected)


def test_weights_repeat_or_drop_rows(model):
    X, y, task = make(model.learner)
    weights = np.random.default_rng(1).integers(3, size=len(y)) * (task != 3)
    rows = np.repeat(np.arange(len(y)), weights)
    repeated = copy.deepcopy(model).fit(X[rows], y[rows], task[rows])
    model.fit(X, y, task, sample_weight=weights)
    assert model.tasks_ == repeated.tasks_
    assert np.allclose(model.coef_, repeated.coef_, atol=1e-6)


def test_degenerate_tasks_give_finite_scores(model):
    X, y, task = make(model.learner)
    X[:, 1], X[:, 2], y[task == 0], task[-1] = 0.0, X[:, 0], 0, 99
    assert np.isfinite(model.fit(X, y, task).decision_function(X, task)).all()
    assert np.isfinite(model.fit(X[:1], y[:1], "alone").decision_function(X, "alone")).all()


def test_bad_input_gets_ellas_error_and_changes_nothing(model):
    X, y, task = make(model.learner)
    before = model.fit(X, y, task).decision_function(X, task)

    def spoil(array, value):
        array = array.astype(float)
        array[17] = value
        return array

    for arguments, weights in [
        *(((spoil(X, value), y, task), None) for value in (np.nan, np.inf, 1e200)),
        ((X, spoil(y, np.nan), task), None),
        ((X, y, spoil(task, 0.5)), None),
        ((X, y[1:], task), None),
        ((X[:0], y[:0], task[:0]), None),
        ((X, y, task), spoil(np.ones(len(y)), -1)),
    ]:
        with pytest.raises(ValueError) as expected:
            ELLA(learner=model.learner).fit(*arguments, sample_weight=weights)
        with pytest.raises(ValueError) as raised:
            model.fit(*arguments, sample_weight=weights)
        assert str(raised.value) == str(expected.value) or "row 17" in str(raised.value)
        assert np.array_equal(model.decision_function(X, task), before)


def test_the_learned_state_is_private_and_pickles(model):
    X, y, task = make(model.learner)
    with pytest.raises(ValueError, match="no task yet"):
        model.predict(X, task)
    given = X.copy()
    before = model.fit(given, y, task).predict(X, task)
    assert np.array_equal(given, X)
    for array in (given, model.coef_, getattr(model, "basis_", given), getattr(model, "codes_", given)):
        array[:] = 0
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(X, task), before)
    with pytest.raises(KeyError, match="nowhere"):
        model.predict(X, "nowhere")
    with pytest.raises(AttributeError, match="fixed"):
        model.fit_intercept = False


@pytest.mark.parametrize("name", ["gomtl-logistic", "stl-logistic", "omtl"])
def test_labels_come_back_as_given(name):
    X, y, task = make("logistic")
    labels = np.array(["clutter", "mine"])[y]
    model = copy.deepcopy(MODELS[name]).fit(X, labels, task)
    assert model.classes_.tolist() == ["clutter", "mine"]
    assert (model.predict(X, task) == labels).mean() > 0.65


@pytest.mark.parametrize("kind", [GOMTL, STL])
def test_no_unique_fit_names_the_task(kind):
    with pytest.raises(ValueError, match=r"'thin'.*ridge"):
        kind(ridge=0).fit([[1.0, 2.0]], [1.0], "thin")


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (GOMTL, "k", 0),
        (GOMTL, "mu", -1),
        (GOMTL, "tol", np.nan),
        (GOMTL, "max_iter", 0),
        (GOMTL, "learner", object()),
        (GOMTL, "warm_start", "yes"),
        (STL, "learner", "logit"),
        (OMTL, "rate", -1),
        (OMTL, "passes", 0),
    ],
)
def test_bad_settings_are_named(kind, name, value):
    with pytest.raises(ValueError, match=name):
        kind(**{name: value})


def test_sizes_are_checked_before_allocating():
    with pytest.raises(MemoryError, match="reduce k"):
        GOMTL(100_000).fit(*make("linear"))


def test_repr_shows_what_differs_from_the_defaults():
    assert repr(GOMTL(2, tol=0.5).fit(*make("linear"))) == "GOMTL(k=2, tol=0.5) <tasks: 8, features: 4>"
    assert repr(OMTL()) == "OMTL()"


@pytest.mark.parametrize("model", [*MODELS.values(), ELLA(2), ELLA(2, learner="logistic")], ids=repr)
def test_clone_set_params_and_score(model):
    X, y, task = make(model.learner)
    y, metric = (np.where(y, "yes", "no"), accuracy_score) if model.learner == "logistic" else (y, r2_score)
    twin, weights = clone(model).fit(X, y, task), np.random.default_rng(0).random(len(y))
    assert twin.get_params() == model.get_params()
    for options in ({}, {"sample_weight": weights}):
        assert twin.score(X, y, task, **options) == pytest.approx(metric(y, twin.predict(X, task), **options))
    with pytest.raises(ValueError, match="y has 3 rows"):
        twin.score(X, y[:3], task)
    with pytest.raises(ValueError, match="fit_intercept must be"):
        twin.set_params(fit_intercept="no")
    assert twin.intercept_.any()
    assert not hasattr(twin.set_params(fit_intercept=np.False_), "coef_")
    assert not twin.fit(X, y, task).intercept_.any()


def test_gomtl_keeps_its_fit_for_a_warm_start():
    model = GOMTL(2).fit(*make("linear"))
    last = model.objective_[-1]
    assert model.set_params(warm_start=True, tol=1e-9).fit(*make("linear")).objective_[0] <= last
