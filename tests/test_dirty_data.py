"""Wild values, awkward columns and weights. Any warning that a test does not expect fails it."""

import numpy as np
import pytest
from scipy.special import expit

from ellafast import ELLARegressor
from ellafast._linalg.gram_schmidt import own_parts
from tests.models import same
from tests.streams import fingerprint
from tests.worlds import COUNTS, SQUARED, deviance, for_families, is_odd

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
every_family, WILD = for_families(), "task 0 holds a value far outside"


def spoiled(X, y, task, how):
    X, y = X.copy(), y.copy()
    if how == "cell":
        X[3, 1] = -999
    elif how == "units":
        X[task == 0, 2] *= 2540
    elif how == "typo":
        y[5] = 77_777
    else:
        y[task == 0] *= 1000
    return X, y, task


# Wild values


@every_family
@pytest.mark.parametrize("way", ["fit", "tasks", "backwards"])
def test_a_wild_task_is_named_and_does_no_harm(family, way):
    train, test = family.world()
    without = family.loss(family.learn(way, *train), *test)
    in_X, in_y = ("units", "cents") if way == "backwards" else ("cell", "typo")
    for how in [in_X] if family.classes else [in_X, in_y]:
        with pytest.warns(UserWarning, match=WILD):
            model = family.learn(way, *spoiled(*train, how))
        assert is_odd(model, 0) and family.loss(model, *test) < 1.03 * without


@for_families(lambda family: family.name in ("squared", "counts", "two_no_rows"))
def test_a_wild_value_among_single_rows(family):
    train, test = family.world()
    with pytest.warns(UserWarning, match=WILD):
        model = family.learn("rows", *spoiled(*train, "cell"))
    assert is_odd(model, 0) and family.loss(model, *test) < 1.03 * family.loss(family.learn("rows", *train), *test)


@for_families(lambda family: family.keep_rows)
@pytest.mark.parametrize("tasks", [2, 4, 20])
def test_one_stray_value_is_found_among_few_tasks(family, tasks):
    (X, y, task), test = family.world(tasks, rows=30)
    without = family.new().fit(X[30:], y[30:], task[30:])
    for how, place in [("cell", "X, row 3, column 1 is -999"), ("typo", "y, row 5 is 77777")][
        : 2 - bool(family.classes)
    ]:
        with pytest.warns(UserWarning, match=f"{WILD}.*{place}"):
            model = family.new().fit(*spoiled(X, y, task, how))
        same(family.loss(model, *test), family.loss(without, *test), 5e-3)


@every_family
def test_a_wild_value_at_prediction(family):
    train, (X, _, task) = family.world()
    model, X[7, 2] = family.new().fit(*train), 9999
    with pytest.warns(UserWarning, match="row 7, column 2 is 9999.*task 1"):
        model.predict(X, task)


@every_family
@pytest.mark.parametrize("cure", ["forget", "decay"])
def test_a_wild_task_is_healed(family, cure):
    (X, y, task), test = family.world()
    with pytest.warns(UserWarning, match=WILD):
        model = family.new().fit(*spoiled(X, y, task, "cell" if family.classes else "typo"))
    clean = family.new().fit(X, y, task)
    if cure == "forget":
        model.forget(0)
    else:
        model.partial_fit(X[:12], y[:12], 0, decay=0)
        assert not is_odd(model, 0)
        assert family.loss(model, X[:12], y[:12], 0) < 1.1 * family.loss(clean, X[:12], y[:12], 0)
    assert family.loss(model, *test) < 1.02 * family.loss(clean, *test)


@every_family
def test_a_warning_that_is_an_error_leaves_the_model_as_it_was(family):
    (X, y, task), _ = family.world()
    model, wild = family.new().fit(X, y, task), spoiled(X, y, task, "cell")[0]
    before = fingerprint(model)
    for call in (
        lambda: model.fit(wild, y, task),
        lambda: model.partial_fit(wild[:12], y[:12], 0),
        lambda: model.partial_fit(wild[:12], y[:12], "new"),
        lambda: model.partial_fit(wild, y, task, decay=0.5),  # as many rows again, so it calibrates
        lambda: model.partial_fit(X, y, task, sample_weight=np.full(len(y), 20.5)),
    ):
        with pytest.raises(UserWarning):
            call()
        assert fingerprint(model) == before


@pytest.mark.parametrize(("tasks", "rows"), [(2, 40), (20, 10), (300, 4)])
def test_honest_heavy_tails_are_quiet(tasks, rows):
    rng, task, count = np.random.default_rng(0), np.repeat(np.arange(tasks), rows), tasks * rows
    size = np.geomspace(1, 100, tasks)[task]
    X = np.column_stack(
        [
            rng.lognormal(0, 2, count),
            rng.pareto(1.5, count),
            rng.negative_binomial(0.2, 0.02, count),
            rng.lognormal(size=count) * (rng.random(count) < 0.03),
            rng.random(count) < 0.01,
            size * rng.gamma(4, size=count),
            1.7e9 + 3600 * np.arange(count),
        ]
    )
    y = rng.poisson(size * rng.lognormal(size=count))
    for family in (SQUARED, COUNTS):
        for way in ("fit", "tasks"):
            assert np.isfinite(family.learn(way, X, y, task).predict(X, task)).all()


def test_columns_that_describe_whole_tasks():
    (X, y, task), _ = SQUARED.world(tasks=60, rows=4)
    of_school, of_patient = (
        np.array([12.5, 11.9, 44.4])[task // 25],
        np.r_[1.8, 1.8001, np.linspace(2.2, 1.5, 58)][task],
    )
    X = np.c_[X, of_school, of_patient]
    SQUARED.learn("tasks", X, y, task)
    X[task == 0, -1] = 180
    with pytest.warns(UserWarning, match=f"{WILD}.*column 4 is 180"):
        SQUARED.learn("fit", X, y, task)


# Columns and targets


@every_family
def test_nearly_collinear_columns_are_as_good_as_their_twins(family):
    way = "tasks" if family.name in ("squared", "two_no_rows") else "fit"
    (X, y, task), (later, *rest) = family.world()

    def loss(columns):
        return family.loss(family.learn(way, columns(X), y, task), columns(later), *rest)

    assert loss(lambda X: np.c_[X[:, 1:], X[:, 1] + 1e-3 * X[:, 0]]) < 1.02 * loss(lambda X: X)
    years = loss(lambda X: np.c_[X[:, 1:], 1990 + X[:, 0], (1990 + X[:, 0]) ** 2])
    assert years < 1.02 * loss(lambda X: np.c_[X, X[:, 0] ** 2])
    dummies = loss(lambda X: np.c_[X, X[:, 0] > 0, X[:, 0] <= 0, np.ones(len(X))])
    assert dummies < 1.03 * loss(lambda X: np.c_[X, X[:, 0] > 0])


@pytest.mark.parametrize("rare", [1e-2, 3e-4, 1e-6])
def test_rounding_gives_the_last_dummy_no_part_of_its_own(rare):
    shares = np.array([0.45, 0.55 - rare, rare])
    covariance = np.diag(shares) - np.outer(shares, shares)
    spreads = np.sqrt(np.diag(covariance))
    parts, variances = np.zeros((3, 3)), np.empty(3)
    own_parts(covariance / np.outer(spreads, spreads) + 2e-14 * np.eye(3), parts, variances)
    assert variances[1] > 0
    assert variances[2] == 0


@pytest.mark.parametrize("trials", [10**6, 10**8])
@pytest.mark.parametrize("span", [40, 100])
def test_a_cube_of_years_fits_tasks_of_few_and_precise_rows(trials, span):
    rng = np.random.default_rng(1)
    task, u, others = rng.integers(300, size=1500), rng.uniform(-1, 1, 1500), rng.normal(size=(1500, 6))
    y = rng.binomial(trials, expit((u - u**2 + u**3) / 2 + 0.2 * others[:, 0] + rng.normal(0, 0.3, 300)[task]))

    def error(v):
        X = np.c_[v, v**2, v**3, others, np.full(1500, trials)]
        model = ELLARegressor(loss="binomial", exposure_column=9, unknown_task="population")
        model.fit(X[:1200], y[:1200], task=task[:1200])
        return np.median(np.abs(model.predict(X[1200:], task=task[1200:]) - y[1200:]))

    assert error(2000 + span * u / 2) < 1.1 * error(u)


@pytest.mark.parametrize(
    "rounded",
    [
        lambda x: np.sin(x) ** 2 + np.cos(x) ** 2,
        lambda x: np.float32(1.1) * np.float32(x) / np.float32(x),
        lambda x: (1000 * x + 0.1) - 1000 * x,
        lambda x: (1000 * x + 0.1) - 1000 * x - 0.1,
    ],
    ids=["double", "single", "difference", "zero"],
)
def test_a_column_that_is_constant_but_for_rounding(rounded):
    (X, y, task), _ = SQUARED.world()
    column = rounded(X[:, 0])
    assert np.ptp(column) > 0
    model, twin = (ELLARegressor().fit(np.c_[X, last], y, task) for last in (column, np.ones(len(y))))
    assert not model.coef_[:, -1].any()
    same(model.coef_, twin.coef_)


@for_families(lambda family: family.target == "poisson")
@pytest.mark.parametrize("way", ["fit", "tasks"])
def test_counts_in_any_unit_and_mostly_zero(family, way):
    (X, y, task), (later, truth, whose) = family.world()
    expected, rng = family.learn(way, X, y, task).predict(later, whose), np.random.default_rng(0)
    for unit in (1e-3, 1 / 3, 100):
        same(family.learn(way, X, unit * y, task).predict(later, whose) / unit, expected, 1e-5)
    y, truth = (counts * (rng.random(len(counts)) < 0.08) for counts in (y, truth))
    assert deviance(truth, family.learn(way, X, y, task).predict(later, whose)) < 1.1 * deviance(truth, y.mean())


# Weights


@for_families(lambda family: family.keep_rows)
def test_weights_that_do_not_count_rows(family):
    (X, y, task), _ = family.world()
    rng, count = np.random.default_rng(0), len(y)
    for weights in (
        rng.uniform(5, 50, count),
        rng.integers(500, 5000, count),
        np.ceil(rng.lognormal(3, 1.5, count)),
        np.full(count, 0.01),
    ):
        with pytest.warns(UserWarning, match="divide them by their mean"):
            family.new().fit(X, y, task, sample_weight=weights)
        family.new().fit(X, y, task, sample_weight=weights / weights.mean())
    family.new().fit(X, y, task, sample_weight=rng.geometric(0.2, count))


@for_families(lambda family: family.target == "two")
def test_counts_of_successes_and_failures_are_quiet(family):
    (X, _, task), _ = family.world()
    successes = np.random.default_rng(0).binomial(200, 0.5 + 0.3 * np.tanh(X[:, 0]))
    weights, y = np.r_[successes, 200 - successes], np.repeat([1, 0], len(X))
    model = family.new().fit(np.r_[X, X], y, np.r_[task, task], sample_weight=weights)
    assert np.abs(model.predict_proba(X, task)[:, 1] - successes / 200).mean() < 0.05
