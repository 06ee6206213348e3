"""Calibration finds the noise, ψ and rank that made the data. Unlike the oracle, these share nothing with the code."""

import numpy as np
import pytest
from scipy.special import expit

from ellafast import ELLAClassifier, ELLARegressor

PSI = np.array([0.3, 0.1, 0.02, 0.3, 0.1, 0.02, 0.2, 0.05]) ** 2 * 4


def simulate(rng, rank, tasks=1500, rows=40):
    """Rows, their scores and ids, and the true mean and components of the slopes."""
    mean, L = rng.normal(size=8) / 2, np.linalg.qr(rng.normal(size=(8, 8)))[0][:rank] * 1.2
    slopes = mean + rng.normal(size=(tasks, rank)) @ L + np.sqrt(PSI) * rng.normal(size=(tasks, 8))
    task = np.repeat(np.arange(tasks), rows)
    X = rng.normal(size=(len(task), 8))
    return X, (X * slopes[task]).sum(axis=1) + 0.5 * rng.normal(size=tasks)[task], task, mean, L


def prior_of(model):
    """The slopes' private variances and the noise, in the user's units."""
    prior, scaling = model._state.priors[0], model._state.scaling
    return (prior.psi * (scaling.unit * scaling.scale) ** 2)[:-1], prior.typical_noise * scaling.noise_unit


def strong_components(model):
    return int((np.linalg.svd(model.basis_[:-1], compute_uv=False) > 0.75).sum())


@pytest.mark.parametrize("rank", [0, 1, 3])
@pytest.mark.parametrize("noise", [0.25, 4.0])
def test_squared_error(rank, noise):
    rng = np.random.default_rng(rank)
    X, score, task, mean, L = simulate(rng, rank)
    model = ELLARegressor().fit(X, score + np.sqrt(noise) * rng.normal(size=len(X)), task)
    (psi, found), basis = prior_of(model), model.basis_[:-1]
    assert found == pytest.approx(noise, rel=0.03)
    assert strong_components(model) == rank
    np.testing.assert_allclose(model.population_coef_, mean, atol=0.08)
    np.testing.assert_allclose(basis @ basis.T + np.diag(psi), L.T @ L + np.diag(PSI), atol=0.03, rtol=0.15)


def test_psi_where_tasks_share_no_component():
    rng = np.random.default_rng(0)
    X, score, task, _, _ = simulate(rng, 0)
    model = ELLARegressor(max_components=0).fit(X, score + 0.3 * rng.normal(size=len(X)), task)
    np.testing.assert_allclose(prior_of(model)[0], PSI, rtol=0.15, atol=4e-4)


def test_each_tasks_own_noise():
    rng = np.random.default_rng(0)
    X, score, task, _, _ = simulate(rng, 1, tasks=300, rows=200)
    deviations = np.exp(0.7 * rng.normal(size=300))
    model = ELLARegressor().fit(X, score + deviations[task] * rng.normal(size=len(X)), task)
    widths = np.diff(model.predict_interval(np.zeros((300, 8)), np.arange(300))).ravel() / (2 * 1.645)
    assert np.abs(np.log(widths / deviations)).mean() < 0.06


@pytest.mark.parametrize("rank", [0, 2])
def test_classes(rank):
    rng = np.random.default_rng(rank)
    X, score, task, mean, L = simulate(rng, rank, tasks=800, rows=100)
    model = ELLAClassifier().fit(X, rng.random(len(X)) < expit(score), task)
    basis = model.basis_[:-1]
    assert strong_components(model) == rank
    np.testing.assert_allclose(model.population_coef_, mean, atol=0.1)
    np.testing.assert_allclose(
        basis @ basis.T + np.diag(prior_of(model)[0]), L.T @ L + np.diag(PSI), atol=0.08, rtol=0.2
    )


@pytest.mark.parametrize("dispersion", [1, 4])
def test_the_dispersion_of_counts(dispersion):
    rng = np.random.default_rng(0)
    X, score, task, mean, _ = simulate(rng, 2, tasks=500, rows=60)
    rate = np.exp(3 + 0.2 * score)
    y = rng.poisson(rate) if dispersion == 1 else rng.negative_binomial(rate / (dispersion - 1), 1 / dispersion)
    model = ELLARegressor(loss="poisson").fit(X, y, task)
    assert prior_of(model)[1] == pytest.approx(dispersion, rel=0.07)
    np.testing.assert_allclose(model.population_coef_, 0.2 * mean, atol=0.025)
