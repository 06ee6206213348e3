"""When a stream calibrates, and streams in awkward orders. Any warning that a test does not expect fails it."""

import copy

import numpy as np
import pytest

from ellafast._mixed import learn
from tests.streams import fingerprint
from tests.worlds import SQUARED, for_families, related

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def calibrations(monkeypatch):
    """The number of tasks at each."""
    sizes, calibrated = [], learn.calibrated

    def counted(draft, *rest):
        sizes.append(len(draft.data))
        return calibrated(draft, *rest)

    monkeypatch.setattr(learn, "calibrated", counted)
    return sizes


def add_tasks(family, model, rng, thetas, first=0):
    for t in range(len(thetas)):
        family.feed(model, *family.draw(rng, thetas[t : t + 1], 10)[:2], first + t)
    return model


def is_up_to_date(family, model, *test):
    return family.loss(model, *test) < 1.03 * family.loss(copy.deepcopy(model).refine(), *test)


@for_families(lambda family: family.keep_rows)
def test_a_steady_stream_calibrates_only_as_it_doubles(family, calibrations):
    rng = np.random.default_rng(0)
    add_tasks(family, family.new(), rng, related(rng, 400))
    assert len(calibrations) <= 11 and sum(calibrations) < 2 * 400


def test_a_world_that_never_settles_costs_a_constant_for_each_task(calibrations):
    rng = np.random.default_rng(0)
    add_tasks(SQUARED, SQUARED.new(), rng, np.vstack([related(rng, 50) * 1.2**age for age in range(12)]))
    assert len(calibrations) > 10 and sum(calibrations) < 9 * 600


@for_families(lambda family: family.keep_rows)
def test_a_late_population_is_noticed(family, calibrations):
    rng = np.random.default_rng(0)
    model = family.new().fit(*family.draw(rng, np.tile([1.0, -1.0, 0.5, 0.0], (400, 1)), 10))
    add_tasks(family, model, rng, late := related(rng, 200), first=400)
    X, y, task = family.draw(rng, late, 30)
    assert len(calibrations) > 1 and is_up_to_date(family, model, X, y, task + 400)


@for_families(lambda family: family.name in ("squared", "counts_no_rows", "two"))
def test_under_decay_a_change_in_the_world_is_noticed(family):
    rng, model = np.random.default_rng(0), family.new()
    before, after = np.tile([1.0, 0.0, -1.0, 0.0], (40, 1)), 1.5 * related(rng, 40)
    for day in range(95):
        family.feed(model, *family.draw(rng, before if day < 70 else after, 4), decay=0.7)
    assert is_up_to_date(family, model, *family.draw(rng, after, 50))


@for_families(lambda family: not family.classes)
@pytest.mark.parametrize("decay", [0.8, 0.0])
def test_intervals_cover_under_decay(family, decay, calibrations):
    rng, model, covered = np.random.default_rng(0), family.new(), []
    thetas = related(rng, 40)
    for day in range(30):
        X, y, task = family.draw(rng, thetas := thetas + 0.05 * rng.normal(size=thetas.shape), 5)
        if day > 5:
            low, high = model.predict_interval(X, task).T
            covered.append((low <= y) & (y <= high))
        model.partial_fit(X, y, task, decay=decay)
    assert 0.85 < np.mean(covered) < 0.97 and len(calibrations) <= 12


@pytest.mark.parametrize(("decay", "calls"), [(0.5, 1), (0.2, 1), (0.2, 30)])
def test_under_decay_a_date_does_not_turn_wild(decay, calls):
    rng, model = np.random.default_rng(0), SQUARED.new()
    thetas = related(rng, 300)
    for day in range(16):
        X, y, task = SQUARED.draw(rng, thetas, 4)
        X = np.c_[X, 20_000 + day + rng.random(len(y))]
        if day > 3:
            assert SQUARED.loss(model, X, y, task) < 1.4
        for rows in np.array_split(np.arange(len(y)), calls):
            model.partial_fit(X[rows], y[rows], task[rows], decay=decay)


@for_families()
@pytest.mark.parametrize("calls", [40, 8])
def test_a_constant_column_may_take_a_new_value(family, calls):
    rng, thetas = np.random.default_rng(0), np.column_stack([np.ones(10), np.linspace(-1, 1, 10)])
    (X, y, task), new, test = (family.draw(rng, thetas, rows) for rows in (200, 4, 100))
    losses = {2023: [], 2024: []}
    for year, found in losses.items():
        model = family.new().fit(np.c_[X, np.full(len(y), 2023)], y, task)
        for rows in np.array_split(np.random.default_rng(0).permutation(40), calls):
            family.feed(model, np.c_[new[0][rows], np.full(len(rows), year)], new[1][rows], new[2][rows])
            found.append(family.loss(model, np.c_[test[0], np.full(1000, year)], *test[1:]))
    assert np.mean(losses[2024]) < 1.04 * np.mean(losses[2023])


@for_families(lambda family: not family.classes)
def test_a_rare_flag_keeps_a_large_effect(family):
    X, y, task = family.draw(np.random.default_rng(0), np.ones((10, 2)), 200)
    flag = np.arange(len(y)) % 200 == 0
    X, y = np.c_[X, flag], y + 15 * flag
    assert family.new().fit(X, y, task).predict(X[flag], task[flag]).mean() == pytest.approx(y[flag].mean(), 0.03)


def test_one_row_tasks_do_not_crowd_out_rich_ones(monkeypatch):
    monkeypatch.setattr("ellafast._mixed.calibration.passes.SAMPLE", 200)
    thetas = related(rng := np.random.default_rng(0), 10_100, features=8)
    X, y, task = SQUARED.draw(rng, thetas, np.where(np.arange(len(thetas)) < 100, 10, 1))
    test, alone = SQUARED.draw(rng, thetas[:100], 100), SQUARED.new().fit(X[:1000], y[:1000], task[:1000])
    assert SQUARED.loss(SQUARED.new().fit(X, y, task), *test) < 1.01 * SQUARED.loss(alone, *test)


@for_families(lambda family: family.classes and not family.keep_rows)
@pytest.mark.parametrize("calls", [2, 3, 50])
@pytest.mark.parametrize("direction", [1, -1])
def test_a_stream_sorted_by_class_is_fair_or_named(family, calls, direction):
    (X, y, task), test = family.world(tasks=12, rows=50)
    model = family.new()
    for rows in np.array_split(np.argsort(direction * y, kind="stable"), calls):
        before = fingerprint(model)
        try:
            family.feed(model, X[rows], y[rows], task[rows])
        except UserWarning as warning:
            assert "sorted by class" in str(warning) and fingerprint(model) == before
            return
    assert family.loss(model, *test) < 1.3 * family.loss(family.new().fit(X, y, task), *test)


@for_families(lambda family: family.name == "two_no_rows")
def test_a_rare_class_does_not_look_sorted(family):
    rng, model = np.random.default_rng(0), family.new()
    for day in range(4):
        y = np.arange(500) < (3 if day % 2 else 0)
        family.feed(model, rng.normal(size=(500, 2)), 1 * y, np.arange(500))
    assert model.predict_proba(np.zeros((1, 2)), 9)[0, 1] < 0.02
