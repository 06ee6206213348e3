"""The filters and smoothers, against dense covariances."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import brentq

from ellafast._input.clock import Clock
from ellafast._mixed.terms.paths import fit
from ellafast._mixed.terms.paths.kernels.sites import Outcome, find_site
from ellafast._mixed.terms.paths.lines import Lines
from ellafast._mixed.terms.paths.parts import find_parts, states_of
from ellafast._mixed.terms.paths.series import Times, filter_width, whitened_width
from tests.naive_time import dense_posterior, model_for, panel, part_covariances


def some_series(seed, lengths, d, of_all):
    rng, clock = np.random.default_rng(seed), Clock(None, lengths=lengths, last=1e4)
    counts = rng.integers(0, 25, 3)
    steps = [1000 + np.cumsum(rng.choice([0, 1, 1, 1, 2, 40], count)) for count in counts]
    parts, starts = find_parts(clock, of_all), np.append(0, np.cumsum(counts))
    sizes = rng.exponential(size=len(parts.shapes)) * (rng.random(len(parts.shapes)) < 0.7)
    times = Times(clock, np.concatenate(steps).astype(float), starts, len(clock.dial.waves))
    rows = rng.normal(size=(starts[-1], d)), rng.normal(size=starts[-1]), rng.exponential(size=starts[-1]) + 0.1
    dense = [part_covariances(clock, own, own[0], of_all) if len(own) else None for own in steps]
    return (
        parts,
        sizes,
        times,
        rows,
        [(t, slice(starts[t], starts[t + 1]), K, steps[t]) for t, K in enumerate(dense) if K is not None],
    )


SERIES = st.integers(0, 1000), st.sampled_from([(), (4.0,), (7.0, 30.5)]), st.integers(1, 10), st.booleans()


@given(*SERIES)
def test_a_filter_whitens_its_columns(seed, lengths, d, of_all):
    parts, sizes, times, (X, y, precisions), series = some_series(seed, lengths, d, of_all)
    bank = parts.bank(parts.variances(sizes))
    out = np.zeros((3, filter_width(len(bank.rates), d + 2, 0))), np.zeros((3, whitened_width(d)))
    times.filter(bank, (X, y, precisions), out)
    spread = times.spread(bank, y)
    for t, own, K, steps in series:
        K, columns = np.tensordot(sizes, K, 1), np.column_stack([X[own], y[own], steps == steps[-1]])
        moments = columns.T @ np.linalg.solve(K + np.diag(1 / precisions[own]), columns)
        assert_allclose(out[1][t, 3:], moments[np.tril_indices(d + 2)], atol=1e-8)
        assert_allclose(spread[own], K @ y[own], atol=1e-8)


@given(*SERIES)
def test_a_smoother_integrates_the_slopes_out_and_weighs_each_part(seed, lengths, d, of_all):
    parts, sizes, times, (X, y, precisions), series = some_series(seed, lengths, d, of_all)
    precisions[::5] = 0.0
    variances, noise, slopes = parts.variances(sizes), 0.7, np.linspace(-1, 1, d)
    filtered, beliefs, wanted = times.filter(parts.bank(variances), (X, y, precisions)), np.ones((3, 1 + d + d * d)), []
    for t, own, K, _ in series:
        root, path = np.sqrt(precisions[own]), noise * np.tensordot(sizes, K, 1)
        inverse, P = (
            root[:, None] * np.linalg.inv(noise * np.eye(len(root)) + root[:, None] * C * root) * root
            for C in (path, path + X[own] @ X[own].T)
        )
        beliefs[t, 0], beliefs[t, 1 + d :] = noise, np.linalg.inv(np.eye(d) + X[own].T @ inverse @ X[own]).ravel()
        wanted.append((P, path + X[own] @ X[own].T))
    errors, products, pulls = filtered.solve(y, beliefs, slopes)
    residuals, spreads, evidence = filtered.smooth(errors, beliefs, rows=3)
    assert_allclose(pulls, products @ X, atol=1e-8)
    for (t, own, K, _), (P, whole) in zip(series, wanted):
        alpha = P @ (values := y[own] + X[own] @ slopes)
        assert_allclose(products[own], alpha, atol=1e-8)
        assert_allclose(residuals[own], values - whole @ alpha, atol=1e-7)
        assert_allclose(noise * spreads[own], np.diag(whole - whole @ P @ whole), atol=1e-6)
        sums = noise * np.array([K @ alpha @ alpha, np.tensordot(K, P)])
        assert_allclose(sizes * parts.weigh(evidence[t], states_of(variances)), sizes * sums, atol=1e-7)


@settings(max_examples=20)
@given(st.integers(0, 1000))
def test_the_log_finds_every_step_and_runs_straight_between_them(seed):
    rng, clock = np.random.default_rng(seed), Clock(None)
    lines = Lines(clock, np.array([find_parts(clock).variances(np.ones(8))] * 3), np.zeros((1, 1)))
    cells = [(np.cumsum(rng.integers(1, 4, count)) * 1.0, rng.normal(size=count)) for count in rng.integers(1, 300, 3)]
    for slot, (steps, values) in enumerate(cells):
        told = np.array([steps, values, np.ones(len(steps)), values])
        lines.retrace(1, np.full(len(steps), slot), told)
    for slot, (steps, values) in enumerate(cells):
        asked = np.arange(-3.0, steps[-1] + 1)
        assert_allclose(
            lines.common(np.full((len(asked), 1), slot * 1.0), asked), np.interp(asked, steps, values), atol=1e-12
        )


@pytest.mark.parametrize(("y", "mean", "variance"), [(0, 0, 0.5), (7, -1, 1.0), (1e5, 0, 1.0), (3, 2, 0.01)])
def test_a_count_s_site_matches_the_posterior_s_expected_count(y, mean, variance):
    X, counts, _ = panel("poisson", 3, 5)
    prior = model_for("poisson").fit(X, counts)._state.priors[0]
    target, firmness = find_site(
        prior, Outcome(y, 1.0, 1.0, 0.0, 1.0, 1.0), mean, variance, (mean, variance), np.empty(64)
    )

    def excess(rate):  # the best normal posterior's own expected count, less the one that it was made from
        return mean + variance * (y - rate) + 0.5 / (1 / variance + rate) - np.log(rate)

    best = mean + variance * (y - brentq(excess, 1e-9, 1e6))
    assert (mean / variance + firmness * target) / (1 / variance + firmness) == pytest.approx(best, abs=0.02)


@pytest.mark.parametrize("columns", [["region"], ["price"]])
def test_a_fit_is_the_dense_model_s_posterior(columns, monkeypatch):
    monkeypatch.setattr(fit, "_SEARCHES", 100)
    monkeypatch.setattr(fit, "_TOLERANCE", 1e-8)
    X, y, _ = panel(tasks=8, steps=40, dates=False)
    X, groups = X[["task", "time", *columns]], columns if columns == ["region"] else None
    is_known = (X.time < 34) & (np.random.default_rng(0).random(len(X)) < 0.9) | (X.time == 0)
    model = model_for(group_columns=groups, season_length=12).fit(X[is_known], y[is_known])
    means, variances = dense_posterior(model._state, X[is_known], y[is_known], X[~is_known])
    (scores,), _ = model._scores(X[~is_known], None, True)
    assert np.abs((scores.means - means) / np.sqrt(variances)).max() < 0.1
    # A stream keeps no covariance between paths, so the variances are close and not equal.
    assert_allclose(np.sqrt(scores.variances / variances)[X.time[~is_known] >= 34], 1, atol=0.15)
