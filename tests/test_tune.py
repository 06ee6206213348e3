import itertools
import math

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from ellafast import ELLA, tune
from ellafast._ella.settings import Settings
from ellafast._input.design import gather_rows
from ellafast._input.schema import Schema
from ellafast._tools.tuning.auc import mean_auc
from ellafast._tools.tuning.trials import Trials
from ellafast._tools.tuning.validation import Validation, first_tasks
from ellafast.datasets import fetch_schools, make_synthetic, split_tasks
from tests.streams import RidgeLearner, rmse

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SMALL = {"k": [1, 2], "lam": [1e-4, 1e-2], "ridge": [1e-3, 1e-1], "mu": 1e-4, "n_splits": 2}


def make(learner="linear", tasks=8):
    kind = "classification" if learner == "logistic" else "regression"
    return make_synthetic(tasks, 30, 5, 3, kind=kind, density=1.0, noise=0.5, random_state=0)


def same_table(one, other):
    assert list(one) == list(other) == ["k", "lam", "ridge", "mu", "score", "worst", "runs"]
    for name in one:
        np.testing.assert_array_equal(one[name], other[name])


@pytest.mark.parametrize(
    ("learner", "options"),
    [("linear", {"recode": 2}), ("logistic", {"refresh": 0.5}), (RidgeLearner(), {"fit_intercept": False})],
)
def test_a_score_is_that_of_an_ella_fitted_to_one_half(learner, options):
    X, y, task = make(learner)
    weights = np.random.default_rng(0).uniform(0.1, 2, len(y))
    rows = first_tasks(gather_rows(X, 1.0 * y, weights, task), None)
    validation = Validation(rows, Schema(5, None), Settings(learner=learner, **options), 2, 0, 1)
    for ridge in (0.1, 0.01):
        settings = {"k": 2, "ridge": ridge, "learner": learner} | options
        for split, scores in zip(validation.splits, validation.scores(Settings(**settings), range(2))):
            held, order = split.held, np.random.default_rng([split.seed, 1]).permutation(8)
            assert sorted([*held, *split.train.groups.order]) == list(range(len(y)))
            assert set(np.bincount(task[held])) <= {14, 15}
            kept = np.concatenate([np.setdiff1d(np.flatnonzero(task == t), held) for t in order])
            model = ELLA(**settings).fit(X[kept], y[kept], task[kept], sample_weight=weights[kept])
            found = model.decision_function(X, task)
            if learner == "logistic":
                parts = [held[task[held] == t] for t in range(8)]
                expected = np.mean([roc_auc_score(y[at], found[at], sample_weight=weights[at]) for at in parts])
            else:
                expected = -math.sqrt(np.average((y - found)[held] ** 2, weights=weights[held]))
            assert scores[1] == pytest.approx(expected, rel=1e-7)


def test_the_auc_counts_ties_half_and_skips_a_task_of_one_class():
    rng = np.random.default_rng(0)
    task, scores, weights = rng.integers(3, size=200), 1.0 * rng.integers(-2, 3, size=200), rng.random(200)
    y = 1.0 * rng.integers(2, size=200) * (task != 2)
    expected = [roc_auc_score(y[task == t], scores[task == t], sample_weight=weights[task == t]) for t in (0, 1)]
    assert mean_auc(scores, y, weights, task, 3) == pytest.approx(np.mean(expected))


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1), (1e-4, 1), (1e3, 1e-5), (1, 1e5)])
def test_it_finds_the_planted_k_in_any_units(x_unit, y_unit):
    (X, y, task), (X_test, y_test, task_test) = split_tasks(
        *make_synthetic(30, 80, 8, 3, density=1.0, random_state=0), random_state=0
    )
    model, table = tune(x_unit * X, y_unit * y, task, n_splits=3)
    assert not hasattr(model, "coef_")
    assert [table[name][0] for name in ("k", "lam", "ridge", "mu")] == [3, model.lam, model.ridge, model.mu]
    assert rmse(y_test, model.fit(x_unit * X, y_unit * y, task).predict(x_unit * X_test, task_test) / y_unit) < 1.1


def test_schools_as_it_comes(data_folder):
    train, (X, y, task) = split_tasks(*fetch_schools(), random_state=0)
    model, _ = tune(*train, n_splits=3, verbose=False)
    assert rmse(y, model.fit(*train).predict(X, task)) < 10.3  # the mean gives 12.7, and GO-MTL 10.1


@pytest.mark.parametrize("learner", ["linear", "logistic"])
def test_threads_frames_ids_labels_and_unused_rows_change_nothing(learner):
    X, y, task = make(learner)
    _, expected = tune(X, y, task, learner, **SMALL)
    model, table = tune(X, y, task, learner, n_jobs=2, solver="eigen", **SMALL)
    same_table(table, expected)
    assert (model.n_jobs, model.solver, model.learner) == (2, "eigen", learner)

    mixed = np.arange(len(y)).reshape(8, -1).T.ravel()  # the tasks take turns
    labels = np.where(y, "yes", "no") if learner == "logistic" else y
    frame, ids = pd.DataFrame(X[mixed], columns=[*"abcde"]), [("store", t) for t in task[mixed].tolist()]
    same_table(tune(frame, pd.Series(labels[mixed]), ids, learner, **SMALL)[1], expected)

    more = np.r_[X, -X], np.r_[y, y]
    same_table(tune(*more, np.r_[task, task + 8], learner, max_tasks=8, **SMALL)[1], expected)
    weights = np.repeat([3.0, 0.0], len(y))
    same_table(tune(*more, np.r_[task, task], learner, sample_weight=weights, **SMALL)[1], expected)
    assert tune(X, y, task, learner, random_state=1, **SMALL)[1]["score"][0] != expected["score"][0]


def test_the_whole_grid_shares_its_single_task_fits():
    class Counting(RidgeLearner):
        calls = 0

        def summarize(self, *rows):
            self.calls += 1
            return super().summarize(*rows)

    learner = Counting()
    model, table = tune(
        *make(), learner, k=range(1, 4), lam=np.array([1e-4, 1.0]), mu=0.01, n_splits=2, exhaustive=True
    )
    assert sorted(zip(table["k"], table["lam"])) == list(itertools.product((1, 2, 3), (1e-4, 1.0)))
    assert (model.learner, model.mu, learner.calls) == (learner, 0.01, 2 * 8)


def test_a_setting_that_cannot_be_fitted_is_passed_over():
    X, y, task = make()
    X[:, 0] = X[:, 1]
    model, table = tune(X, y, task, **SMALL | {"ridge": [0, 0.01]})
    assert model.ridge == 0.01
    assert (np.isnan(table["score"]) == (table["ridge"] == 0)).all() and table["runs"].min() == 0
    with pytest.raises(ValueError, match="no unique fit with ridge=0"):
        tune(X, y, task, **SMALL | {"ridge": 0})


@pytest.mark.parametrize(
    ("rival", "scores", "wins"),
    [
        ({"k": 1}, [-0.9] * 8, True),
        ({"k": 1}, [-0.98] * 7 + [-1.11], False),  # a better mean, but one order collapses
        ({"k": 1}, [-0.5] * 7 + [-0.9], True),  # and so much better that it is worth the risk
        ({"ridge": 0.01}, [-1.0] * 8, True),
        ({"ridge": 0.01}, [-1.001] * 8, False),  # worse on every split, so no tie
        ({"mu": 0.01}, [-1.0] * 8, True),
        ({"mu": 0.01}, [-1.001] * 8, False),
    ],
)
def test_the_choice_among_the_leaders(rival, scores, wins):
    usual = {"k": 2, "lam": 1.0, "ridge": 0.1, "mu": 1.0}

    class Scripted:
        settings, splits = Settings(), (None, None)

        def scores(self, settings, orders):
            row = [-1.0] * 8 if settings == Settings(**usual) else scores
            return np.array([row, row])[:, orders]

    trials = Trials(Scripted(), lambda: None)
    for point in (usual, usual | rival):
        trials.score(point)
    assert trials.choose() == (usual | rival if wins else usual)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": []}, "k is empty"),
        ({"k": [1, 2.5]}, "k must be an integer"),
        ({"lam": [-1]}, "lam must be"),
        ({"max_tasks": 0}, "max_tasks must be"),
        ({"n_splits": 0}, "n_splits must be"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"random_state": "a"}, "random_state must be"),
        ({"learner": "logit"}, "learner must be"),
        ({"lamda": 1}, "keyword 'lamda'"),
        ({"X": np.full((240, 5), np.nan)}, "X, row 0, column 0 is NaN"),
        ({"y": np.r_[np.ones(239), np.inf], "max_tasks": 2}, "y, row 239 is inf"),
        ({"task": np.arange(240)}, "no task has two rows"),
        ({"y": np.arange(240) < 30, "learner": "logistic"}, "two rows of each class"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tune(**dict(zip(("X", "y", "task"), make())) | options)
