"""`population_table` and `group_table`, beside dense algebra and the truth."""

import numpy as np
import pytest

from ellafast._mixed.kernels.layout import NOISE, TAU
from tests.models import same
from tests.naive import with_constant
from tests.simulations import coverage
from tests.tables import World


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
