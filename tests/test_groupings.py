"""`group_columns` with everything else. Any warning that a test does not expect fails it."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ellafast
from ellafast._mixed.layout import NOISE
from ellafast._mixed.schedule import TASKS_THEN
from ellafast._mixed.stream.kernels.step import SKIPPED
from tests.models import same
from tests.streams import fingerprint
from tests.tables import TARGETS, World
from tests.test_interrupts import interrupt_at

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
for_targets = pytest.mark.parametrize("target", TARGETS)
with_and_without_rows = pytest.mark.parametrize("keep_rows", [True, False])


@for_targets
@with_and_without_rows
def test_a_stream_with_late_levels_ends_near_one_fit(target, keep_rows):
    world = World(target)
    (X, y), test, model = world.draw(), world.draw(100), world.new(keep_rows=keep_rows)
    order = np.argsort(X.week.to_numpy() + 4 * world.rng.random(len(X)))
    for rows in [*np.array_split(order[:-10], 12), *order[-10:, None]]:
        world.feed(model, X.iloc[rows], y[rows])
    assert world.loss(model, *test) < (1.04 if keep_rows else 1.1) * world.loss(world.new().fit(X, y), *test)
    table = model.group_table("week", label=0)
    assert dict(zip(table["level"], table["rows"])) == X.week.value_counts().to_dict()
    assert np.isfinite(model.population_table(label=0)["se"][1:4]).all()


@with_and_without_rows
def test_a_row_at_a_time_from_the_first(keep_rows):
    world = World(tasks=12)
    (X, y), test, model = world.draw(15), world.draw(100), world.new(keep_rows=keep_rows)
    for row in range(len(y)):
        model.partial_fit(X[row : row + 1], y[row : row + 1])
    assert world.loss(model, *test) < 1.15 * world.loss(world.new().fit(X, y), *test)


@with_and_without_rows
def test_coefficients_and_levels_add_up_to_the_prediction_in_a_stream(keep_rows):
    world = World()
    (X, y), (more, z) = world.draw(), world.draw()
    model = world.new(keep_rows=keep_rows, auto_refine=False).fit(X[X.task % 3 > 0], y[X.task % 3 > 0])
    model.partial_fit(more[more.task % 3 == 0], z[more.task % 3 == 0] + 1)
    at = pd.Index(model.tasks_).get_indexer(X.task)
    summed = model.intercept_[at] + (model.coef_[at] * X[[*"abc"]].to_numpy()).sum(axis=1)
    for name in world.groups:
        summed += pd.DataFrame(model.group_table(name)).set_index("level").effect[X[name]].to_numpy()
    same(summed, model.predict(X), 1e-9)


@with_and_without_rows
def test_decay_follows_levels_that_have_changed(keep_rows):
    world = World(groups=("week",))
    model = world.new(keep_rows=keep_rows).fit(*world.draw(40))
    world.effects["week"] *= -2
    for _ in range(10):
        model.partial_fit(*world.draw(10), decay=0.6)
    table = model.group_table("week")
    assert np.std(table["effect"] - world.effects["week"][table["level"], 0]) < 0.25


def levels_of(model, name):
    return pd.DataFrame(model.group_table(name, label=0)).set_index("level").sort_index()


def spoiled(world, X, y, rows):
    """These rows lie in a week of their own, or else pull the even weeks up."""
    pulls = rows & (X.week % 2 == 0).to_numpy()
    high = {"squared_error": y + 3, "poisson": y + 6, "gamma": 4 * y, "binomial": X.get("size")}.get(world.target, 0)
    return X.assign(week=np.where(rows & (X.week == 1), 99, X.week)), np.where(pulls, high, y)


@for_targets
@pytest.mark.parametrize(("tasks", "decay"), [(1, 0.0), (3, 0.0), (12, 0.0), (3, 0.05)])
def test_decay_takes_earlier_rows_out_of_their_levels(target, tasks, decay):
    world = World(target, tasks=12)
    X, y = world.draw(60)
    again = (X.task < tasks).to_numpy()
    model = world.new(auto_refine=False).fit(*spoiled(world, X, y, again & (X.task < 3).to_numpy()))
    before = levels_of(model, "week")
    model.partial_fit(X[again], y[again], decay=decay)
    refined = copy.deepcopy(model).refine()
    for name in world.groups:
        assert levels_of(model, name).rows.equals(levels_of(refined, name).rows)
        assert decay or levels_of(model, name).rows.to_dict() == X[name].value_counts().to_dict()
    after, expected = levels_of(model, "week").loc[:11], levels_of(refined, "week").loc[:11]
    assert np.std(after.effect - expected.effect) < 0.4 * np.std((before.effect - expected.effect).dropna())
    assert np.median(after.se / expected.se) == pytest.approx(1, 0.2)


@pytest.mark.parametrize("calibrates", [False, True])
@with_and_without_rows
def test_rows_sent_again_and_again_count_once(keep_rows, calibrates):
    world = World(tasks=9)
    X, y = world.draw(40)
    model, again = world.new(keep_rows=keep_rows, auto_refine=False).fit(X, y), (X.task < 4).to_numpy()
    fitted = copy.deepcopy(model)
    for _ in range(5):
        model._state.schedule.counters[TASKS_THEN] *= not calibrates  # as if it never had been
        model.partial_fit(X[again], y[again], decay=0)
    for name in world.groups:
        after, before = levels_of(model, name), levels_of(fitted, name)
        assert after.rows.equals(before.rows) and np.allclose(after.se, before.se, 0.25)
    assert np.std(model.predict(X) - fitted.predict(X)) < (0.12 if keep_rows else 0.3)  # of the noise


@for_targets
@with_and_without_rows
def test_decay_of_zero_for_all_tasks_leaves_only_the_new_rows(target, keep_rows):
    world = World(target, tasks=9)
    (X, y), (more, z) = world.draw(30), world.draw(20)
    model = world.new(keep_rows=keep_rows, auto_refine=False).fit(X.assign(week=X.week + 6), y)
    model.partial_fit(more, z, decay=0)
    assert levels_of(model, "week").rows.to_dict() == more.week.value_counts().to_dict()


def test_corrected_rows_of_a_wild_task_count_once():
    world = World(tasks=12)
    X, y = world.draw()
    with pytest.warns(UserWarning, match="far outside"):
        model = world.new().fit(X, np.r_[1e9, y[1:]])
    again = (X.task == X.task[0]).to_numpy()
    assert levels_of(model, "week").rows.sum() == len(X)
    assert levels_of(model.partial_fit(X[again], y[again], decay=0), "week").rows.sum() == len(X)


def test_forget_takes_the_levels_of_replaced_rows_too():
    world = World(tasks=6)
    X, y = world.draw()
    own = (X.task == 0).to_numpy()
    model = world.new().fit(X.assign(week=np.where(own, "secret", X.week.astype(str))), y)
    model.partial_fit(X[own].assign(week="1"), y[own], decay=0)
    assert b"secret" not in pickle.dumps(model.forget(0))


@for_targets
def test_a_weight_of_two_is_the_row_twice(target):
    world = World(target, tasks=9)
    X, y = world.draw()
    weights = np.where(X.week == 3, 0, world.rng.integers(1, 3, len(y)))
    rows = np.repeat(np.arange(len(y)), weights)
    weighted, repeated = world.new().fit(X, y, sample_weight=weights), world.new().fit(X.iloc[rows], y[rows])
    same(world.output(weighted, X), world.output(repeated, X), 1e-5)
    assert 3 not in weighted.group_table("week", label=0)["level"]


@pytest.mark.parametrize("auto_refine", [True, False])
def test_forget_takes_a_tasks_own_levels_with_it(auto_refine):
    world = World()
    X, y = world.draw()
    gone = (X.task == X.task[0]).to_numpy()
    X["region"] = np.where(gone, "secret", "r" + X.region.astype(str))
    model = world.new(auto_refine=auto_refine).fit(X, y).forget(X.task[0])
    assert b"secret" not in pickle.dumps(model) and model.group_table("week")["rows"].sum() == (~gone).sum()
    expected = world.new().fit(X[~gone], y[~gone]).predict(X)
    assert np.std(model.predict(X)[~gone] - expected[~gone]) < 0.05
    same(model.refine().predict(X), expected)


def test_a_new_task_moves_its_levels_to_their_joint_posterior():
    world = World(groups=("week",))
    (X, y), (more, z) = world.draw(), world.draw(60)
    model, own = world.new(auto_refine=False).fit(X, y), (more.task == 0).to_numpy()
    more, z, before = more[own].assign(task=99), z[own] + 0.8 * (more.week[own] % 2), model.group_table("week")
    state, weeks = model._state, more.week.to_numpy()[:, None] == np.asarray(before["level"])
    prior, scaling, residuals = state.priors[0], state.scaling, z - model.predict(more)
    Z = np.c_[(more[[*"abc"]] - scaling.centre[:3]) * scaling.scale[:3], np.ones(len(z))] * scaling.unit
    L = prior.basis[1:].copy()
    noise, tau = model.partial_fit(more, z)._state.summaries(0)[-1, NOISE : NOISE + 2]
    levels = before["se"] ** 2 * weeks
    covariance = Z @ (L.T @ L + tau * np.diag(prior.psi)) @ Z.T + levels @ weeks.T
    moves = np.linalg.solve(covariance + noise * scaling.noise_unit * np.eye(len(z)), residuals) @ levels
    assert np.std(model.group_table("week")["effect"] - before["effect"] - moves) < 0.1 * np.std(moves)


@for_targets
def test_a_long_task_reads_few_rows_and_stays_near_its_refit(target, monkeypatch):
    world, read = World(target, tasks=9), []
    model, (X, y) = world.new(auto_refine=False).fit(*world.draw(60)), world.draw(1150)
    X, y = X[X.task == 0], y[X.task == 0]
    exact = copy.deepcopy(model.partial_fit(X[:1000], y[:1000]))
    monkeypatch.setattr(exact._state.plan.keeping, "digests", lambda *_: [])
    for row, value in zip(X[1000:].to_dict("records"), y[1000:]):
        exact.learn_one(row, value)
        state = model.learn_one(row, value)._state
        read.append(state.store.extents[state.stepper.event.slots.item(), 1] - state.stepper.ledger[0, SKIPPED])
    assert len(read) == 150 and np.median(read) == 1 and max(read) > 1000
    near, far = world.output(model, X), world.output(exact, X)
    assert np.sqrt(np.mean((near - far) ** 2)) < 0.01 * np.std(far)


def test_noise_is_not_lost_to_many_small_levels_without_kept_rows():
    world = World(groups=("week",), tasks=10, weeks=1000)
    model = world.new(keep_rows=False, auto_refine=False).fit(*world.draw(300))
    before = model._state.summaries(0)[:, NOISE].mean()
    assert model.partial_fit(*world.draw(1))._state.summaries(0)[:, NOISE].mean() == pytest.approx(before, 0.02)


@pytest.fixture(scope="module", params=["squared_error", "three"])
def many(request):
    """The rows of task 5 pull their weeks up."""
    world = World(request.param, tasks=1100, weeks=400)
    X, y = world.draw(8)
    pulls = (X.task == 5) & (X.week % 2 == 0)
    y = np.where(pulls, 0, y) if world.has_classes else y + 4 * pulls.to_numpy()
    X["region"] = np.where(X.task == 6, -1, X.region)
    return world, world.new(auto_refine=False).fit(X, y), X, y


def test_forget_in_place_gives_back_a_tasks_pull_on_its_levels(many):
    world, fitted, X, y = many
    model, left, weeks = copy.deepcopy(fitted), X.task != 5, X.week[X.task == 5].unique()
    state = model._state
    assert model.forget(5)._state is state

    def table(one):
        return pd.DataFrame(one.group_table("week", label=0)).set_index("level").loc[weeks]

    before, after, expected = table(fitted), table(model), table(world.new().fit(X[left], y[left]))
    assert after.rows.equals(expected.rows) and (after.se > before.se).all()
    assert np.std(after.effect - expected.effect) < 0.25 * np.std(before.effect - expected.effect)
    assert -1 not in model.forget(6).group_table("region", label=0)["level"]


def test_an_interrupted_forget_in_place_is_whole_or_undone(many):
    fitted = many[1]
    states, seen = {str(fingerprint(fitted)), str(fingerprint(copy.deepcopy(fitted).forget(5)))}, set()
    lines = interrupt_at(0, lambda model=copy.deepcopy(fitted): model.forget(5))  # noqa: B008
    for line in [*range(1, lines, lines // 40), 0]:
        model = copy.deepcopy(fitted)
        interrupt_at(line, lambda model=model: model.forget(5))
        seen.add(str(fingerprint(model)))
    assert seen == states


@with_and_without_rows
def test_all_tasks_can_be_forgotten(keep_rows):
    world = World(tasks=2)
    X, y = world.draw()
    model = copy.deepcopy(world.new(keep_rows=keep_rows).fit(X, y).forget(0).forget(1))
    assert model.tasks_ == [] and np.isfinite(model.predict(X)).all()
    assert np.std(model.partial_fit(X, y).predict(X) - y) < 1.2


@for_targets
@with_and_without_rows
def test_a_saved_model_goes_on_bit_for_bit(target, keep_rows, tmp_path):
    world = World(target, tasks=9)
    (X, y), (more, z) = world.draw(), world.draw(3)
    X["region"], more["region"], more["week"] = X.region.astype(str), more.region.astype(str), more.week + 5
    model = world.new(keep_rows=keep_rows).fit(X, y).partial_fit(more[:9], z[:9]).save(tmp_path / "model")
    twins = [ellafast.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))]
    for one in (model, *twins):
        one.partial_fit(more[9:], z[9:]).refine()
    assert {fingerprint(twin) for twin in twins} == {fingerprint(model)}


@pytest.mark.parametrize("name", ["rows/levels", "tasks/homes", "groups0/levels", "groups/variances", "rows/exposure"])
def test_damaged_arrays_are_refused(name):
    world = World("poisson", tasks=6)
    good = world.new().fit(*world.draw()).__getstate__()
    damages = [np.nan, -2.0] + [np.inf, 1e6, 0.5] * (name in ("rows/levels", "tasks/homes"))
    for damage in [*damages, None]:
        array = good["arrays"][name][: -1 if damage is None else None].copy()
        array.flat[: damage is not None] = damage
        with pytest.raises(ValueError, match=r"invalid|wrong shape"):
            world.new().__setstate__(good | {"arrays": good["arrays"] | {name: array}})


@pytest.mark.parametrize("name", ["new levels", "one task", "refused", "forget"])
@with_and_without_rows
def test_an_interrupt_leaves_the_model_before_the_call_or_after(name, keep_rows):
    world = World(tasks=6)
    start, (X, y) = world.new(auto_refine=False, keep_rows=keep_rows).fit(*world.draw(8)), world.draw(2)
    X, y = X.assign(week=X.week + 6, task=X.task + 2), np.r_[y[:-1], np.nan if name == "refused" else 0]

    X = X.assign(task=3) if name == "one task" else X

    def call(model):
        return model.forget(2) if name == "forget" else model.partial_fit(X, y, decay=0.9)

    interrupt_at(0, lambda: call(copy.deepcopy(start)))  # compiles
    done = copy.deepcopy(start)
    count = interrupt_at(0, lambda: call(done))
    assert (fingerprint(done) == fingerprint(start)) == (name == "refused")
    for line in np.random.default_rng(0).permutation(count)[:120] + 1:
        model = copy.deepcopy(start)
        interrupt_at(line, lambda model=model: call(model))
        assert fingerprint(model) in (fingerprint(start), fingerprint(done)), line


def test_threads_change_nothing():
    world = World(tasks=1500, weeks=400)
    X, y = world.draw(10)
    assert np.array_equal(*(world.new(n_jobs=jobs).fit(X, y).predict_interval(X) for jobs in (1, 3)))


def test_pandas_polars_arrow_and_arrays_agree():
    world = World("binomial", tasks=9)
    X, y = world.draw()
    expected, named = world.new().fit(X, y).predict(X), X.assign(week="w" + X.week.astype(str))
    for frame in (named, pl.from_pandas(named), pa.Table.from_pandas(named)):
        same(world.new().fit(frame, y).predict(frame), expected, 1e-9)
    model = ellafast.ELLARegressor(3, loss="binomial", group_columns=[4, 5], exposure_column=-1).fit(X.to_numpy(), y)
    same(model.predict(X.to_numpy()), expected, 1e-9)


def test_an_unseen_level_or_a_gap_has_no_effect_and_a_wider_interval():
    world = World(groups=("week",))
    X, y = world.draw()
    model = world.new(missing="learn").fit(X, y)
    effects = pd.DataFrame(model.group_table("week")).set_index("level").effect[X.week].to_numpy()
    for unseen in (X.assign(week=99), X.assign(week=np.nan)):
        same(model.predict(unseen), model.predict(X) - effects, 1e-9)
        assert (np.diff(model.predict_interval(unseen)) > np.diff(model.predict_interval(X))).all()


@for_targets
def test_the_tools_take_groupings(target):
    world = World(target, tasks=9)
    (X, y), (more, z) = world.draw(), world.draw(30)
    model, own = world.new().fit(X, y), (more.task == 0).to_numpy()
    before, usual = fingerprint(model), more[own].assign(week=more.week + 3)
    candidates = {"usual": (usual, z[own]), "odd": (usual.assign(a=-usual.a / 9).drop(columns="task"), z[own])}
    for strategy in ("diversity", "infomax"):
        scores = ellafast.rank_tasks(model, candidates, strategy)
        alone = ellafast.rank_tasks(model, {"odd": candidates["odd"]}, strategy)
        assert scores["odd"] == pytest.approx(alone["odd"], rel=0.05)
    assert fingerprint(model) == before and len(pd.DataFrame(model.task_table())) == 9
    assert len(ellafast.profile(world.new(), X, y).latencies) == 9
