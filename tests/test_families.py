"""What every loss must get right, and the gamma loss from end to end."""

import pickle

import numpy as np
import pandas as pd
import pytest

import ellafast
from ellafast import ELLARegressor
from ellafast._input.ids import Groups
from ellafast._mixed.families import FAMILIES, Posteriors, Setting
from tests.models import same

OWN = {"negative_binomial": [0.3], "tweedie": [1.5, 1.4, 20.0], "ordered": [-1.0, 0.2, 1.1]}
FAMILIES = {name: family.given(np.array(OWN.get(name, []))) for name, family in FAMILIES.items()}
LOSSES = [name for name, family in FAMILIES.items() if not family.of_classes]
ROWS, TRIALS = 40_000, 40.0


def at_one_score(family, noise):
    """A known score, with its mean and some draws."""
    exposure, group = TRIALS if family.takes_exposure else 1.0, Groups([], [0], np.array([0, 1]), np.zeros(0, int))
    known = np.zeros(1, bool), 1.0, np.array([noise]), np.array([1e9])
    scores = Posteriors(np.array([0.4]), np.zeros(1), exposure, group, *known)
    mean = family.expected([scores])
    return scores, mean[0], family.draw(np.random.default_rng(0), mean.repeat(ROWS, axis=0), exposure, noise)


@pytest.mark.parametrize("name", LOSSES)
def test_draws_have_the_familys_mean_variance_and_intervals(name):
    family, noise = FAMILIES[name], 0.5 if name == "gamma" else 1.0 if name in OWN else 2.5
    scores, mean, y = at_one_score(family, noise)
    variance = noise * family.variance(mean, scores.exposures)
    assert abs(y.mean() - mean) < 4 * np.sqrt(variance / ROWS)
    assert y.var() == pytest.approx(variance, rel=0.05)
    [(lower, upper)] = family.interval(scores, 0.9)
    assert ((lower < y) & (y < upper)).mean() - 0.006 < 0.9 < ((lower <= y) & (y <= upper)).mean() + 0.006


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("variance", [0.0, 0.3])
def test_the_density_the_distribution_and_the_quantiles_agree(name, variance):
    family = FAMILIES[name]
    one = at_one_score(family, 0.5 if name == "gamma" else 1.0 if name in OWN else 2.5)[0]
    levels, one = np.array([0.2, 0.5, 0.99]), one._replace(variances=np.array([variance]))
    (ends,), step = family.quantiles(one, levels), float(family.traits.is_discrete)
    scores = one.of_rows(np.zeros(3, int))
    assert (family.cdf(scores, ends) > levels - 1e-5).all() and (family.cdf(scores, ends - step - 1e-3) < levels).all()
    grid = np.arange(ends[0], ends[2]) + 1 if step else np.linspace(ends[0], ends[2], 2001)[1::2]
    mass = np.exp(family.log_density(one.of_rows(np.zeros(len(grid), int)), grid)).sum() * (grid[1] - grid[0])
    assert mass == pytest.approx(np.ptp(family.cdf(scores, ends)), abs=0.005)


@pytest.mark.parametrize("name", ["logistic", "ordered"])
def test_draws_of_classes(name):
    _, chances, y = at_one_score(FAMILIES[name], 1.0)
    np.testing.assert_allclose(np.bincount(y.astype(int)) / len(y), chances, atol=0.01)


@pytest.mark.parametrize("name", LOSSES)
def test_the_kernels_agree_with_each_other_and_with_the_variance(name):
    family, setting = FAMILIES[name], Setting(1.0, FAMILIES[name].parameters)
    scores, mean, y = at_one_score(family, 1.0)

    def link(score, y):
        slopes, curvatures = np.full(len(y), score), np.ones(len(y))
        return family.link(setting, slopes, y, np.full(len(y), scores.exposures), curvatures), slopes, curvatures

    (below, lower, _), (_, slopes, curvatures), (above, upper, _) = (link(0.4 + h, y[:9]) for h in (-1e-5, 0, 1e-5))
    same(slopes.sum(), (above - below) / 2e-5, 1e-6)
    same(curvatures, (upper - lower) / 2e-5, 1e-6)
    bend, gain, _ = family.row_spread(setting, 0.4, scores.exposures, 1.0, curvatures[0], 1.0)
    same(gain * slopes, mean - y[:9], 1e-9)
    same(gain * gain * bend, family.variance(mean, scores.exposures), 1e-9)
    assert bend == pytest.approx(link(0.4, y)[2].mean(), rel=0.02)


def amounts(tasks=100, rows=10, dispersion=0.5):
    """Rows to learn from, and as many again."""
    rng, task = np.random.default_rng(0), np.arange(2 * tasks * rows) % tasks
    X = pd.DataFrame({"task": task, "x": rng.normal(size=len(task)), "years": rng.uniform(0.5, 3, len(task))})
    mean = X.years * np.exp(3 + rng.normal(0, 0.6, tasks)[task] + X.x * rng.normal(0.4, 0.15, tasks)[task])
    y, half = rng.gamma(1 / dispersion, dispersion * mean), tasks * rows
    return (X[:half], y[:half]), (X[half:], y[half:])


def gamma(**settings):
    return ELLARegressor("task", loss="gamma", exposure_column="years", **settings)


def deviance(model, X, y):
    return FAMILIES["gamma"].surprises(y, model.predict(X)).mean()


@pytest.mark.parametrize(
    ("tasks", "rows", "dispersion"), [(100, 10, 0.5), (400, 3, 1.0), (100, 20, 3.0), (50, 20, 1e-4)]
)
def test_gamma_finds_the_truth_adds_up_and_covers(tasks, rows, dispersion):
    (X, y), (new, z) = amounts(tasks, rows, dispersion)
    model = gamma().fit(X, y)
    table = pd.DataFrame(model.population_table()).set_index("term")
    assert (np.abs(table.estimate[["intercept", "x"]] - [3, 0.4]) < 3 * table.se[["intercept", "x"]]).all()
    assert table.estimate["dispersion"] == pytest.approx(dispersion, rel=0.15)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.01)
    lower, upper = model.predict_interval(new).T
    assert 0.87 < ((lower <= z) & (z <= upper)).mean() < 0.95


@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_gamma_does_not_mind_the_unit(unit):
    (X, y), _ = amounts()
    same(gamma().fit(X, unit * y).predict(X) / unit, gamma().fit(X, y).predict(X), 1e-6)


@pytest.mark.parametrize("keep_rows", [True, False])
def test_gamma_learns_events_and_is_saved(keep_rows, tmp_path):
    (X, y), held = amounts()
    model = gamma(keep_rows=keep_rows).fit(X[:300], y[:300])
    for row, amount in zip(X[300:].to_dict("records"), y[300:]):
        model.learn_one(row, amount)
    assert deviance(model, *held) < 1.05 * deviance(gamma().fit(X, y), *held)
    assert 0.5 < model.recent_error_ / np.std(held[1] - model.predict(held[0])) < 2
    same(model.predict_one(row), model.predict(X[-1:])[0], 1e-12)
    model.save(tmp_path / "model")
    for copy in (ellafast.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        same(copy.predict_interval(X), model.predict_interval(X), 1e-12)


def test_gamma_refuses_a_unit_that_it_would_clip():
    (X, y), _ = amounts(10)
    with pytest.raises(ValueError, match="rescale"):
        gamma().fit(X, 1e50 * y)


def test_gamma_with_trees():
    pytest.importorskip("lightgbm")
    (X, y), (new, z) = ((X, y * np.exp(np.sign(X.x * X.x - 0.5))) for X, y in amounts(30, 60, 0.2))
    model = gamma(nonlinear=True).fit(X, y)
    assert deviance(model, new, z) < 0.4 * deviance(gamma().fit(X, y), new, z)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.02)


def test_gamma_on_dask():
    frames, (X, y) = pytest.importorskip("dask.dataframe"), amounts(30)[0]
    with pytest.importorskip("dask").config.set(scheduler="synchronous"):
        model = ellafast.dask.fit(gamma(keep_rows=False), frames.from_pandas(X.assign(y=y), 3), y="y", task="task")
    same(model.predict(X), gamma().fit(X, y).predict(X))


@pytest.mark.parametrize(
    ("bad", "message"), [(0.0, "row 3 is 0.*'tweedie'"), (-2.0, "row 3 is -2.*'squared_error'"), (np.nan, "row 3")]
)
def test_gamma_refuses_what_is_no_amount(bad, message):
    (X, y), _ = amounts(10)
    model = gamma().fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(X[:5], np.where(np.arange(5) == 3, bad, 1.0))
    with pytest.raises(ValueError, match="row 0"):
        model.learn_one(X.iloc[0].to_dict() | {"task": 0}, bad)
    np.testing.assert_array_equal(model.predict(X), before)
