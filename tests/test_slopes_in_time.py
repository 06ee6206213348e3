"""`group_slopes` with a clock. Any warning that a test does not expect fails it."""

import copy
import functools
import pickle

import numpy as np
import pandas as pd
import pytest

import ellafast
from ellafast._mixed.terms.paths import fit
from tests.models import same
from tests.naive_time import LOSSES, dense_posterior, error, model_for, output
from tests.sloped import IN_TIME, sloped_panel
from tests.streams import fingerprint, rmse
from tests.test_group_slopes import levels_of, population_of
from tests.test_interrupts import interrupt_at

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
with_and_without_rows = pytest.mark.parametrize("keep_rows", [True, False])
new = functools.partial(model_for, unknown_task="population", **IN_TIME)


def slopes_of(model, name):
    return levels_of(model, name)["coef[price]"]


def in_steps(model, X, y, **options):
    for step in X.time.unique():
        model.partial_fit(X[X.time == step], y[X.time == step], **options)
    return model


@pytest.mark.parametrize("shelves", [3, 20])
def test_the_fit_is_the_dense_posterior(shelves, monkeypatch):
    monkeypatch.setattr(fit, "_SLOPE_ROUNDS", 99)
    X, y, _ = sloped_panel(tasks=12, steps=34, shelves=shelves)
    past = (X.time < 30).to_numpy()
    model = new().fit(X[past], y[past])
    asked = pd.concat([X[~past], X[~past].assign(shelf=99), X[past][::7]])
    means, variances = dense_posterior(model._state, X[past], y[past], asked)
    assert np.abs((model.predict(asked) - means) / np.sqrt(variances)).max() < 0.3
    found = model._scores(asked, None, True)[0][0].variances
    ahead = slice(2 * (~past).sum())
    np.testing.assert_allclose(np.sqrt(found[ahead] / variances[ahead]).mean(), 1, atol=0.15)


def test_the_spreads_are_learned_and_widen_the_populations_error():
    X, y, truth = sloped_panel(tasks=120, steps=30, regions=30, shelves=40)
    found, plain = (population_of(new(**more).fit(X, y)) for more in ({}, {"group_slopes": None}))
    for name, own in truth.items():
        assert found.sd[f"group[{name}][price]"] == pytest.approx(own.std(), rel=0.15)
    assert found.sd["price"] == pytest.approx(0.1, rel=0.3) and found.sd["noise"] == pytest.approx(0.15, rel=0.2)
    expected = np.sqrt(sum(own.var() / len(own) for own in truth.values()) + 0.1**2 / 120)
    assert found.se["price"] == pytest.approx(expected, rel=0.15) and found.se["price"] > 1.5 * plain.se["price"]


@pytest.mark.parametrize("loss", LOSSES)
def test_slopes_forecast_better_than_none(loss):
    X, y, _ = sloped_panel(loss, steps=40, spread=0.6)
    past = (X.time < 34).to_numpy()
    sloped, plain = (new(loss, **more).fit(X[past], y[past]) for more in ({}, {"group_slopes": None}))
    assert error(sloped, X[~past], y[~past]) < error(plain, X[~past], y[~past])
    one = sloped.predict_proba_one if "classes" in loss else sloped.predict_one
    rows = pd.concat([X[~past][:9], X[~past][:3].assign(shelf=99, task="new"), X[:2]])
    same(pd.DataFrame(map(one, rows.to_dict("records"))).squeeze().to_numpy(), output(sloped, rows), 1e-9)


@pytest.mark.parametrize(("loss", "keep_rows"), [("squared_error", True), ("poisson", False), ("three classes", False)])
def test_a_stream_learns_the_slopes_of_levels_that_come_late(loss, keep_rows):
    X, y, truth = sloped_panel(loss, tasks=36, steps=56, regions=6, shelves=8, spread=0.5)
    is_early = ((X.region < 4) & (X.shelf < 6)).to_numpy()
    first, later, last = is_early & (X.time < 30), (X.time >= 30) & (X.time < 50), X.time >= 50
    model = new(loss, keep_rows=keep_rows, auto_refine=False).fit(X[first], y[first])
    whole = new(loss).fit(X[first | later], y[first | later])
    in_steps(model, X[later], y[later])
    assert error(model, X[last], y[last]) < 1.2 * error(whole, X[last], y[last])
    for name, own in truth.items() if loss != "three classes" else ():
        assert np.std(slopes_of(model, name) - own) < 0.3 * own.std()
        assert (levels_of(model, name)["se[price]"] / levels_of(whole, name)["se[price]"]).between(0.7, 2).all()


@with_and_without_rows
def test_a_task_follows_its_home_as_if_it_were_filtered_again(keep_rows):
    X, y, _ = sloped_panel(tasks=18, steps=40, shelves=1)
    is_old = X.task.isin(["s0", "s1", "s2", "s3", "s4", "s5"]).to_numpy()
    model = new(keep_rows=keep_rows, auto_refine=False, group_slopes={"region": "price"})
    model.fit(X[is_old & (X.time < 39)], y[is_old & (X.time < 39)])
    asked, more = X[is_old & (X.time == 39)].assign(price=3.0), ~is_old & (X.time < 39)
    before = slopes_of(model, "region")
    model.partial_fit(X[more], (y + 0.4 * X.price * (X.region - 1))[more])
    assert rmse(before, slopes_of(model, "region")) > 0.15
    rows = X[is_old & (X.time == 38)]
    caught_up = copy.deepcopy(model).partial_fit(rows, model.predict(rows), sample_weight=np.full(6, 1e-9))
    assert not np.allclose(caught_up._state.store.table("homes"), model._state.store.table("homes"), atol=0.1)
    np.testing.assert_allclose(caught_up.coef_, model.coef_, atol=0.03)
    np.testing.assert_allclose(caught_up.predict(asked), model.predict(asked), atol=0.1)


def test_late_rows_and_a_task_that_moves():
    X, y, _ = sloped_panel(steps=40)
    late, last = (X.time % 9 == 4) & (X.task == "s1"), X.time >= 36
    X.loc[(X.task == "s2") & (X.time > 32), "region"] = 0
    model = new(auto_refine=False).fit(X[~late & (X.time < 30)], y[~late & (X.time < 30)])
    in_steps(model, X[~late & (X.time >= 30) & ~last], y[~late & (X.time >= 30) & ~last]).partial_fit(X[late], y[late])
    whole = new().fit(X[~last], y[~last])
    assert rmse(model.predict(X[last]), whole.predict(X[last])) < 0.1
    assert rmse(model.predict(X[~last]), whole.predict(X[~last])) < 0.05


@with_and_without_rows
def test_decay_follows_slopes_that_have_changed(keep_rows):
    X, y, truth = sloped_panel(steps=70)
    y, past = y - 2 * truth["shelf"][X.shelf] * X.price * (X.time >= 30), X.time < 30
    model = new(keep_rows=keep_rows, auto_refine=False).fit(X[past], y[past])
    in_steps(model, X[~past], y[~past], decay=0.85)
    assert np.std(slopes_of(model, "shelf") + truth["shelf"]) < 0.4 * truth["shelf"].std()
    assert np.isfinite(model.partial_fit(X[-24:], y[-24:], decay=0).predict_interval(X[-24:])).all()


def test_a_forecast_its_draws_and_its_totals_agree():
    X, y, _ = sloped_panel(steps=33)
    past = (X.time < 30).to_numpy()
    model, ahead = new().fit(X[past], y[past]), X[~past].sort_values(["task", "time"])
    found = pd.DataFrame(model.forecast(3, ahead)).sort_values(["task", "time"])
    same(found[["lower", "upper"]].to_numpy(), model.predict_interval(ahead), 1e-9)
    rows = ahead.assign(shelf=99, price=4.0)  # all share the doubt of one new level's slope
    draws = model.sample(rows, n_draws=4000, noise=False, random_state=0)
    total, spread = model.predict_total(rows, noise=False), population_of(model).sd["group[shelf][price]"]
    assert 1 < draws.mean(axis=1).std() / (spread * (4 - X.price[past].mean())) < 1.3
    np.testing.assert_allclose(
        np.quantile(draws.sum(axis=1), [0.05, 0.95]),
        [*total["lower"], *total["upper"]],
        atol=0.1 * draws.sum(axis=1).std() * 2,
    )
    left = model.leave_one_out(X[past], y[past])
    assert left["residual"].std() == pytest.approx(1, abs=0.15)


def test_the_average_new_level_has_the_mean_of_the_slopes():
    X, y, truth = sloped_panel("poisson", steps=30, shelves=30)
    rows, model = X[-24:].assign(shelf=99, price=3.0), new("poisson").fit(X, y)
    ratios = model.predict(rows) / model.set_params(unknown_task="average").predict(rows)
    np.testing.assert_allclose(-np.log(ratios), 0.5 * 9 * truth["shelf"].var(), atol=0.2)


def test_gaps_trees_units_and_a_column_that_never_varies():
    pytest.importorskip("lightgbm")
    X, y, truth = sloped_panel(tasks=30, steps=40, spread=0.5)
    X = X.assign(bend=np.random.default_rng(0).normal(size=len(y)), flat=1.0, shelf=X.shelf.mask(X.index % 11 == 0))
    y = y + (np.abs(X.bend) > 1)
    settings = {"missing": "learn", "group_slopes": {"shelf": ["price", "flat"], "region": ["price"]}}
    model = new(nonlinear=True, **settings).fit(X.assign(price=X.price.mask(X.index % 13 == 0)), y)
    assert (
        len(model._state.terms["trees"].forest) and np.corrcoef(slopes_of(model, "shelf"), truth["shelf"])[0, 1] > 0.95
    )
    assert np.isfinite(model.partial_fit(X[-30:].assign(time=40), y[-30:]).predict_interval(X)).all()
    plain, moved = new(**settings).fit(X, y), new(**settings).fit(X.assign(price=1e6 + 1e3 * X.price), 1e-9 * y)
    same(1e12 * slopes_of(moved, "region"), slopes_of(plain, "region"), 1e-4)
    assert np.isnan(population_of(plain).sd["group[shelf][flat]"])


def test_forget_and_threads():
    X, y, _ = sloped_panel(tasks=1200, steps=12, regions=300)
    y = y + 3 * (X.task == "s5") * X.price
    model, threaded = (new(auto_refine=False, n_jobs=jobs).fit(X, y) for jobs in (1, 3))
    assert np.array_equal(model.predict_interval(X[-99:]), threaded.predict_interval(X[-99:]))
    state, left = model._state, X.task != "s5"
    assert model.forget("s5")._state is state
    before, after, expected = (slopes_of(one, "region")[5] for one in (threaded, model, new().fit(X[left], y[left])))
    assert abs(after - expected) < 0.25 * abs(before - expected)


@with_and_without_rows
def test_a_saved_model_goes_on_bit_for_bit(keep_rows, tmp_path):
    X, y, _ = sloped_panel("poisson", tasks=12, steps=34)
    model = new("poisson", keep_rows=keep_rows).fit(X[:360], y[:360]).partial_fit(X[360:365], y[360:365])
    twins = [ellafast.load(model.save(tmp_path / "model") and tmp_path / "model"), pickle.loads(pickle.dumps(model))]
    for one in (model, *twins):
        one.partial_fit(X[365:].assign(shelf=X.shelf + 2), y[365:]).refine()
    assert {fingerprint(twin) for twin in twins} == {fingerprint(model)}


def test_an_interrupt_or_a_bad_row_leaves_the_model_as_it_was():
    X, y, _ = sloped_panel(tasks=9, steps=31)
    start, (X, y) = new(auto_refine=False).fit(X[:270], y[:270]), (X[270:].assign(shelf=X.shelf + 2), y[270:])
    done, refused = copy.deepcopy(start), copy.deepcopy(start)
    with pytest.raises(ValueError, match="price"):
        refused.partial_fit(X.assign(price=np.inf), y, decay=0.95)
    assert fingerprint(refused) == fingerprint(start)
    count = interrupt_at(0, lambda: done.partial_fit(X, y, decay=0.95))
    for line in np.random.default_rng(0).permutation(count)[:60] + 1:
        model = copy.deepcopy(start)
        interrupt_at(line, lambda model=model: model.partial_fit(X, y, decay=0.95))
        assert fingerprint(model) in (fingerprint(start), fingerprint(done)), line
