"""The profiler, task selection, inspection, pictures and the command."""

import io
import json
import time

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest

import ellafast
from ellafast import ELLA, ELLARegressor, plot, rank_tasks
from ellafast.cli import main
from tests import naive
from tests.models import for_kinds, same
from tests.streams import RidgeLearner, fingerprint, make_stream, stacked


@for_kinds()
def test_the_profiler_times_a_copy_and_every_part(kind):
    X, y, task = kind.data(tasks=12, calls=12)
    model = kind.new()
    before, report = fingerprint(model), ellafast.profile(model, X, y, task)
    figures = json.loads(json.dumps(report.to_dict()))
    assert fingerprint(model) == before
    assert figures["tasks"] == list(range(12)) and len(figures["latencies"]) == 12
    assert 0 < figures["median"] <= figures["p90"] <= figures["p99"] <= figures["max"]
    parts = ["input checks", "single-task fit", "code", "accumulation", "basis solve"]
    assert list(figures["parts"]) == parts + ["calibration"] * (not kind.is_ella)
    assert min(figures["parts"].values()) > 0
    assert "99th percentile" in str(report)


@pytest.mark.parametrize("kind", [np.asarray, pd.DataFrame])
def test_the_profiler_times_single_events_in_their_order(kind):
    X, y, task = (part[::-4] for part in stacked(make_stream("logistic", tasks=6, calls=6)))
    model = ellafast.ELLAClassifier(unknown_task="error")
    report = ellafast.profile(model, kind(X), np.where(y, "yes", "no"), task, events=True)
    assert report.tasks == task.tolist() and len(report.latencies) == len(y) and not hasattr(model, "tasks_")
    assert sum(report.parts.values()) == pytest.approx(report.latencies.sum()) and report.parts["prediction"] > 0
    assert "mean per event" in str(report) and plot.profile(report).get_xlabel() == "events learned"
    with pytest.raises(TypeError, match="events=True needs an ELLARegressor"):
        ellafast.profile(ELLA(2), X, y, task, events=True)


def test_the_profiler_charges_time_to_the_part_that_spent_it():
    class Sleepy(RidgeLearner):
        def summarize(self, X, y, sample_weight):
            time.sleep(0.01)
            return super().summarize(X, y, sample_weight)

    report = ellafast.profile(ELLA(2, learner=Sleepy()), *stacked(make_stream(tasks=5, calls=5)))
    # Lower bounds only, which no slow machine can break.
    assert report.parts["single-task fit"] >= 0.05 and report.latencies.min() >= 0.01


def two_families(rng, count, novel):
    """Tasks in the span of two components or, if `novel`, of two others."""
    components = np.linalg.qr(np.random.default_rng(0).normal(size=(10, 4)))[0].T[2 * novel :][:2]
    for _ in range(count):
        X, angle = rng.normal(size=(30, 10)), rng.uniform(0, 7)
        yield X, 3 * X @ (np.array([np.cos(angle), np.sin(angle)]) @ components) + 0.3 * rng.normal(size=30)


@pytest.mark.parametrize("model", [ELLA(2), ELLARegressor()])
def test_diversity_and_the_table_find_the_tasks_with_new_components(model):
    rng = np.random.default_rng(1)
    model.fit(*stacked((X, y, t) for t, (X, y) in enumerate(two_families(rng, 200, False))))
    pool = {f"usual {t}": pair for t, pair in enumerate(two_families(rng, 95, False))}
    pool |= (novel := {f"novel {t}": pair for t, pair in enumerate(two_families(rng, 5, True))})
    before, ranked = fingerprint(model), rank_tasks(model, pool)
    assert set(list(ranked)[:5]) == set(novel) and list(ranked.values()) == sorted(ranked.values(), reverse=True)
    assert fingerprint(model) == before
    table = pd.DataFrame(model.partial_fit(*novel["novel 0"], "stranger").task_table())
    assert table.task[table.odd].tolist() == ["stranger"]


def test_the_scores_agree_with_their_dense_formulas():
    batches = list(make_stream(tasks=20, calls=20))
    model, pool = ELLA(3, lam=1e-2).fit(*stacked(batches[:15])), {task: (X, y) for X, y, task in batches[15:]}
    A = 15 * naive.system([model.summary(task) for task in model.tasks_], model.codes_, 0.0)[0]
    diversity, infomax = rank_tasks(model, pool), rank_tasks(model, pool, "infomax")
    for task, (X, y) in pool.items():
        (theta, D), s = naive.summarize(naive.with_constant(X), y, np.ones(30), 1e-2, "linear"), model.encode(X, y)
        gap, Psi = theta - model.basis_ @ s, np.kron(s[:, None], np.eye(5))
        same(diversity[task], gap @ D @ gap)
        same(infomax[task], np.linalg.slogdet(np.eye(5) + D @ Psi.T @ np.linalg.solve(A + 16e-2 * np.eye(15), Psi))[1])
    firsts = [next(iter(rank_tasks(model, pool, "diversity++", seed))) for seed in range(400)]
    squares = np.square(list(diversity.values()))
    np.testing.assert_allclose([firsts.count(task) / 400 for task in diversity], squares / squares.sum(), atol=0.07)


@for_kinds()
def test_every_model_ranks_and_names_a_bad_candidate(kind):
    batches = list(kind.stream(tasks=12, calls=12))
    model, pool = kind.new().fit(*stacked(batches[:9])), {(task,): (X[:8], y[:8]) for X, y, task in batches[9:]}
    for strategy in ("diversity", "diversity++", "infomax"):
        scores = rank_tasks(model, pool, strategy, random_state=0)
        assert scores.keys() == pool.keys() and min(scores.values()) > 0
        assert scores == rank_tasks(model, pool, strategy, random_state=0)
    with pytest.raises(ValueError, match="candidate 'bad': X, row 0, column 1 is NaN"):
        rank_tasks(model, pool | {"bad": ([[0, np.nan, 0, 0]], [1])})
    with pytest.raises(ValueError, match="'diversity', 'diversity"):
        rank_tasks(model, pool, "best")


@for_kinds()
def test_the_table_and_the_nearest_task(kind):
    X, y, task = kind.data(rows=200)
    model = kind.new().fit(X, y, task).partial_fit(X[task == 4], y[task == 4], 40)
    table = model.task_table()
    assert pd.DataFrame(table).shape == pl.DataFrame(table).shape == (7, len(table))
    assert table["rows"].tolist() == [200] * 7
    three = kind.target == "classes"
    same(table["coef[x2][1.0]" if three else "coef[x2]"], model.coef_[:, 1, 2] if three else model.coef_[:, 2])
    assert any(name.startswith("se[") for name in table) != kind.is_ella
    nearest = model.similar_tasks(4, n=3)
    assert next(iter(nearest)) == 40 and len(nearest) == 3
    if kind.target == "linear":
        other, distance = list(nearest.items())[-1]
        same(distance, np.sqrt(np.mean((model.predict(X, 4) - model.predict(X, other)) ** 2)), 0.1)


def test_standard_errors_are_those_of_least_squares_given_many_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 2)) * [10, 1] + [5, 20]
    table = ELLARegressor().fit(X, X @ [1, 2] + 3 * rng.normal(size=5000)).task_table()
    expected = 3 * np.sqrt(np.diag(np.linalg.inv(naive.with_constant(X).T @ naive.with_constant(X))))
    np.testing.assert_allclose([table[f"se[{name}]"][0] for name in ("x0", "x1", "(intercept)")], expected, rtol=0.05)


@pytest.mark.parametrize("model", [ELLA(2), ELLARegressor(), ELLARegressor(max_components=0)])
@pytest.mark.parametrize("tasks", [10, 500])
def test_pictures_draw_text_as_typed(model, tasks):
    X, y, task = stacked(make_stream(tasks=tasks, calls=tasks, rows=10))
    names, ids = ["$x_{", "b", "c", "d"], [rf"$5 store_a $\{t}" for t in task]
    model.fit(pd.DataFrame(X, columns=names), y, ids)
    figure, axes = plt.subplots(1, 4)
    assert plot.basis(model, axes[0]) is axes[0] and axes[0].get_yticklabels()[0].get_text() == "$x_{"
    for ax in (plot.codes(model, axes[1]), plot.coefficient(model, "$x_{", axes[2])):
        assert (ids[0] in [label.get_text() for label in ax.get_yticklabels()]) == (tasks == 10)
    assert plot.profile(ellafast.profile(model, X, y, task), axes[3]) is axes[3]
    figure.savefig(io.BytesIO())  # would raise if any of that text were read as maths
    plt.close(figure)


@pytest.mark.parametrize("data", ["synthetic", "landmine", "schools"])
def test_the_demo_beats_single_task_learning(data, request, capsys):
    if data != "synthetic":
        request.getfixturevalue("data_folder")
    assert main(["demo", "--data", data]) == 0
    alone, ella, estimator = (float(line[32:42]) for line in capsys.readouterr().out.splitlines()[-3:])
    assert min(ella, estimator) > alone if data == "landmine" else max(ella, estimator) < alone


def test_the_profile_command(tmp_path, capsys):
    assert main(["profile", "--tasks", "20", "--learner", "logistic", "--json", "--plot", str(tmp_path / "a.png")]) == 0
    assert len(json.loads(capsys.readouterr().out)["latencies"]) == 20
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert main(["profile", "--data", "synthetic", "--model", "estimator"]) == 0
    assert "calibration" in capsys.readouterr().out
    assert main(["profile", "--k", "0"]) == 1
    assert "k must be" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options", ["--events", "--events --groupings 2", "--events --trees", "--events --time", "--groupings 1"]
)
def test_each_term_is_a_part_of_the_profile(options, capsys):
    assert main(["profile", "--tasks", "8", "--rows", "30", "--features", "6", "--json", *options.split()]) == 0
    parts = json.loads(capsys.readouterr().out)["parts"]
    for name in ("groupings", "trees", "time"):
        assert (name in parts) == (name in options)


def test_an_odd_task_is_flagged_also_when_it_has_rows_enough_for_its_own_component():
    rng, task = np.random.default_rng(0), np.arange(100).repeat(2000)
    X, slopes = rng.normal(size=(len(task), 5)), 1 + 0.3 * rng.normal(size=(100, 5))
    slopes[7] *= -1
    table = ELLARegressor().fit(X, (X * slopes[task]).sum(axis=1) + rng.normal(size=len(task)), task).task_table()
    assert np.flatnonzero(table["odd"]).tolist() == [7]


def test_the_profiler_names_the_task_of_a_bad_row():
    X, y = np.ones((40, 2)), np.ones(40)
    X[37, 1] = np.nan
    with pytest.raises(ValueError, match="task 3, counted from its first: X, row 7, column 1"):
        ellafast.profile(ELLA(2), X, y, np.arange(40) // 10)
