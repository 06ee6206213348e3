"""`population_table` and `group_table`, beside dense algebra and the truth."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from ellafast._mixed.layout import NOISE, TAU
from tests.models import same
from tests.naive import with_constant
from tests.simulations import coverage, skewed
from tests.tables import TARGETS, World


def dense_fit(model, X, y, groups):
    """Generalised least squares under the model's variances: estimates, their errors, and each grouping's effects."""
    state, Z = model._state, np.roll(with_constant(X[[*"abc"]].to_numpy()), 1, axis=1)
    prior, scaling, V = state.priors[0], state.scaling, np.zeros((len(y),) * 2)
    standard = scaling.unit * with_constant((Z[:, 1:] - scaling.centre[:-1]) * scaling.scale[:-1])
    for task, summary in zip(model.tasks_, state.summaries(0)):
        own, between = np.flatnonzero(X.task == task), np.diag(summary[TAU] * prior.psi)
        V[np.ix_(own, own)] = standard[own] @ (between + prior.basis[1:].T @ prior.basis[1:]) @ standard[own].T
        V[own, own] += summary[NOISE] * scaling.noise_unit
    variances = model.population_table()["sd"][4:-1] ** 2
    marks = [1.0 * (X[[name]].to_numpy() == model.group_table(name)["level"]) for name in groups]
    precision = np.linalg.inv(V + sum(v * G @ G.T for v, G in zip(variances, marks)))
    covariance = np.linalg.inv(Z.T @ precision @ Z)
    estimates = covariance @ Z.T @ precision @ y
    effects = [v * G.T @ precision @ (y - Z @ estimates) for v, G in zip(variances, marks)]
    return estimates, np.sqrt(np.diag(covariance)), effects


@pytest.mark.parametrize("groups", [("week",), ("region",), ("week", "region")], ids="+".join)
@pytest.mark.parametrize("keep_rows", [True, False])
def test_estimates_errors_and_effects_agree_with_dense_algebra(groups, keep_rows):
    world = World(groups=groups, tasks=36)
    X, y = world.draw(12)
    model = world.new(keep_rows=keep_rows).fit(X, y)
    table, (estimates, errors, effects) = model.population_table(), dense_fit(model, X, y, groups)
    assert (np.abs(table["estimate"][:4] - estimates) < 0.05 * errors).all()
    np.testing.assert_allclose(table["se"][:4], errors, rtol=0.01)
    for name, expected in zip(groups, effects):
        same(model.group_table(name)["effect"], expected, 0.02)


def information_of_one_task(target, X, Z, scores, table):
    """The likelihood's curvature in the coefficients of Z, for each linear model in turn."""
    noise, own = (
        np.nan_to_num(table["sd"][table["term"].index("noise")], nan=1),
        dict(zip(table["term"], table["estimate"])),
    )
    means = np.exp(scores) * np.c_[X.get("size", 1.0)]
    if target == "negative_binomial":
        return Z.T @ (means / (1 + means / own["theta"]) * Z)
    if target == "tweedie":
        return Z.T @ (means ** (2 - own["power"]) / own["dispersion"] * Z)
    if target == "three":
        chances = softmax(scores, axis=1)
        bends = chances[:, :, None] * (np.eye(3) - chances[:, None])
        return np.einsum("rhc,ra,rb->hacb", bends, Z, Z, optimize=True).reshape(3 * Z.shape[1], -1)
    if target == "gamma":  # in expectation, whatever the mean
        return Z.T @ Z / noise**2
    variances = {"squared_error": 1.0, "poisson": np.exp(scores)}.get(target, expit(scores) * expit(-scores))
    return Z.T @ (variances * np.c_[X.get("size", 1.0)] * Z) / noise**2


@pytest.mark.parametrize("target", [target for target in TARGETS if target != "ordered"])
@pytest.mark.parametrize(("groups", "keep_rows"), [((), True), (("week",), True), (("week",), False)])
def test_with_no_task_the_errors_are_those_of_a_regression(target, groups, keep_rows):
    world = World(target, groups, tasks=1, weeks=30)
    X, y = world.draw(1500)
    model = world.new(keep_rows=keep_rows).set_params(task_column=None).fit(X.drop(columns="task"), y)
    labels = range(3) if target == "three" else [0]
    tables, Z = [model.population_table(label=h) for h in labels], np.c_[np.ones(len(y)), X[[*"abc"]]]
    found, ridges = np.array([table["estimate"][:4] for table in tables]), np.full((len(labels), 4), 1e-6)
    if groups:
        levels = [model.group_table("week", label=h) for h in labels]
        Z = np.c_[Z, X[["week"]].to_numpy() == levels[0]["level"]]
        found = np.c_[found, [own["effect"] for own in levels]]
        ridges = np.c_[ridges, [np.full(30, table["sd"][4] ** -2) for table in tables]]
    information = information_of_one_task(target, X, Z, Z @ found.T, tables[0])
    against = np.kron(np.eye(len(labels))[0] - (target == "three") / 3, np.eye(4, Z.shape[1]))
    errors = np.sqrt(np.diag(against @ np.linalg.inv(information + np.diag(ridges.ravel())) @ against.T))
    np.testing.assert_allclose(tables[0]["se"][:4], errors, rtol={"three": 0.15, "gamma": 0.06}.get(target, 0.03))
    assert np.isnan(tables[0]["sd"][:4]).all()


def test_the_spreads_are_those_that_made_the_data():
    world = World(groups=("week",), tasks=300, weeks=300)
    table = world.new().fit(*world.draw(30)).population_table()
    assert table["term"] == ["intercept", "a", "b", "c", "group[week]", "noise"]
    np.testing.assert_allclose(table["sd"], [0.6, 0.4, 0.1, 0.25, 0.5, 1.0], atol=0.06)
    assert np.isnan(table["estimate"][4:]).all()


@pytest.mark.parametrize("target", ["squared_error", "poisson", "binomial"])
def test_intervals_cover(target):
    """`make simulations` does this at length."""
    assert 0.9 <= (np.abs(coverage.population_errors(target, (), 10, 40)) < 1).mean() <= 0.99
    opened, closed = coverage.prediction_coverage(target, 30, 6).T
    assert closed.min() >= 0.87 and opened.max() <= 0.93


@pytest.mark.parametrize("loss", skewed.LOSSES)
@pytest.mark.parametrize("noise", skewed.NOISES)
def test_intervals_cover_a_skewed_y(loss, noise):
    totals, errors = skewed.totals_and_errors(loss, noise, True, 100, 20)
    assert np.abs(totals - 1).max() < coverage.TOTAL and (np.abs(errors) < 1).mean(axis=0).min() >= 0.75
    assert np.sqrt(np.mean(errors**2)) > 0.35  # and they are no wider than they need be


@pytest.mark.parametrize("noise", skewed.NOISES)
def test_the_population_of_a_skewed_y_is_what_an_unseen_task_predicts(noise):
    model, X = skewed.skewed_fit("squared_error", noise, True, 200, 0)[0], np.eye(3, 2)
    same(X @ model.population_coef_ + model.population_intercept_, model.predict(X, "unseen"), 1e-9)
    table = model.population_table()
    assert abs(table["estimate"][0] - model.population_intercept_) < table["se"][0]


def test_a_softmax_is_reported_against_the_mean_over_classes():
    world = World("three", (), tasks=60)
    model = world.new().fit(*world.draw(60))
    estimates = [model.population_table(label=label)["estimate"][:4] for label in range(3)]
    same(np.sum(estimates, axis=0), 0, 1e-9)
    same(estimates, world.thetas.mean(axis=0) - world.thetas.mean(axis=(0, 1)), 0.1)


def test_wrong_questions_are_refused():
    world = World("three", tasks=6)
    model = world.new().fit(*world.draw())
    with pytest.raises(ValueError, match="label must be one of the classes"):
        model.population_table()
    with pytest.raises(ValueError, match="column must be one of the group_columns"):
        model.group_table("a", label=0)
    with pytest.raises(ValueError, match="coverage"):
        model.group_table("week", label=0, coverage=1)


def test_a_softmax_reports_the_spread_of_a_class_against_the_mean_of_all():
    world = World("three", (), tasks=300)
    model, gaps = world.new().fit(*world.draw(60)), world.thetas - world.thetas.mean(axis=1, keepdims=True)
    for label in range(3):
        table = model.population_table(label=label)
        np.testing.assert_allclose(table["sd"][:4], gaps[:, label].std(axis=0), atol=0.1)


@pytest.mark.parametrize(("keep_rows", "bias"), [(True, 0.06), (False, 0.12)])
def test_a_softmax_covers_large_slopes_that_small_tasks_share(keep_rows, bias):
    world = World("three", (), tasks=1000)
    world.thetas[:, :, 1] += [0.9, 0, -0.9]
    model = world.new(keep_rows=keep_rows).fit(*world.draw())
    first, last = (model.population_table(label=label) for label in (0, 2))
    assert abs((first["estimate"][1] - last["estimate"][1]) / 2 - 1.5) < bias
    assert first["lower"][1] < 1.5 < first["upper"][1] < first["lower"][1] + 3 * bias


def test_the_table_follows_what_is_learned_and_forgotten():
    world = World("three", (), tasks=8)
    model = world.new().fit(*world.draw())
    for change in (lambda: model.partial_fit(*world.draw(1)), lambda: model.forget(3)):
        earlier = model.population_table(label=0)["estimate"][:4]
        change()
        assert (model.population_table(label=0)["estimate"][:4] != earlier).all()
