"""Trees as arrays, against LightGBM's own predictions and a slow walk."""

import functools
import pickle
import signal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ellafast._forest.forest import Forest
from ellafast._forest.shapley import Shapley, counted
from ellafast._forest.walk import CATEGORY, GAPS_LEFT, RULES, add_scores
from ellafast._store.layout import SavedArrays

lightgbm = pytest.importorskip("lightgbm")

INPUTS = 6
ODD = [np.nan, 0.0, -0.0, 1e-36, 1e-34, 0.5, 1.0, 2.9, 63, 64, 2**31, 2**32 + 1, 1e301]
CASES = {
    "numbers": {"categorical": []},
    "categories": {},
    "a million categories": {"spacing": 14_493, "rounds": 3},
    "no gaps": {"use_missing": False},
    "classes": {"objective": "multiclass", "num_class": 3},
    "a class with single leaves": {"objective": "multiclass", "num_class": 4},
    "stumps": {"num_leaves": 2},
    "deep": {"num_leaves": 200, "min_data_in_leaf": 1, "rounds": 3},
    "one leaf": {"min_gain_to_split": 1e9},
}


@functools.cache
def grown(case):
    """A booster, its forest, and rows that include odd values and both sides of thresholds."""
    options = {"num_leaves": 12, "min_data_per_group": 5, "num_threads": 1, "verbose": -1} | CASES[case]
    categorical, spacing, rounds = (
        options.pop("categorical", [3, 4]),
        options.pop("spacing", 1),
        options.pop("rounds", 13),
    )
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1200, INPUTS))
    X[:, 3], X[:, 4], X[:, 5] = rng.integers(70, size=len(X)), rng.integers(3, size=len(X)), 1.0
    X[rng.random(len(X)) < 0.3, 1] = 0.0
    gaps = (rng.random(X.shape) < 0.15) & np.array([1, 0, 1, 1, 0, 0], bool)
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + np.cos(X[:, 3]) + X[:, 4] % 2 + (X[:, 1] == 0) + 2 * gaps[:, 2]
    X[:, 3] *= spacing
    X[gaps] = np.nan
    y = np.digitize(y, [0.5, 1.5]) if "num_class" in options else y
    booster = lightgbm.train(options, lightgbm.Dataset(X, y, categorical_feature=categorical), rounds)
    forest = Forest.of_dump(booster.dump_model(), 1.0)
    odd = rng.random(X.shape) < 0.2
    X[odd] = rng.choice(ODD, odd.sum()) * rng.choice([-1, 1], odd.sum())
    for s, (column, threshold) in enumerate(zip(forest.columns[:300], forest.thresholds)):
        if 1e-34 < abs(threshold) < 1e300:  # LightGBM reads what is smaller as zero
            X[2 * s : 2 * s + 2, column] = threshold, np.nextafter(threshold, np.inf)
    return booster, forest, X[:1003]


def predicted(booster, X, **options):
    return booster.predict(X, raw_score=True, num_threads=1, **options).reshape(len(X), -1)


def slow_score(forest, X):
    scores, first, runs = np.zeros((len(X), forest.outputs)), 0, np.r_[0, np.cumsum(forest.category_counts)]
    for t, size in enumerate(forest.sizes.ravel()):
        for i, row in enumerate(X):
            node = 0 if size else -1
            while node >= 0:
                s = first + node
                value, rule = row[forest.columns[s]], forest.rules[s]
                if rule == CATEGORY:
                    goes_left = np.trunc(value) in forest.categories[runs[s] : runs[s + 1]]
                elif np.isnan(value):
                    goes_left = rule == GAPS_LEFT
                else:
                    goes_left = value <= forest.thresholds[s]
                node = forest.children[s, 0 if goes_left else 1]
            scores[i, t % forest.outputs] += forest.leaves[first + t + ~node]
        first += size
    return scores


def restored(arrays, outputs, inputs=INPUTS):
    saved = SavedArrays({f"trees/{name}": array for name, array in arrays.items()})
    forest = Forest.restored(saved, "trees/", inputs, outputs)
    saved.check_all_taken()
    return forest


@pytest.mark.parametrize("case", CASES)
def test_scores_are_lightgbms_in_blocks_and_row_by_row(case):
    booster, forest, X = grown(case)
    scores = forest.score(X)
    assert len(forest) == booster.num_trees()
    np.testing.assert_allclose(scores, predicted(booster, X), rtol=0, atol=1e-12)
    np.testing.assert_array_equal(scores[:40], slow_score(forest, X[:40]))
    np.testing.assert_array_equal(scores, np.vstack([forest.score(row[None]) for row in X]))
    np.testing.assert_array_equal(np.unique(forest.columns), np.flatnonzero(booster.feature_importance()))


def test_the_cases_hold_what_they_are_named_for():
    forests = {case: grown(case)[1] for case in CASES}
    assert {rule for forest in forests.values() for rule in forest.rules} == set(RULES)
    assert forests["a million categories"].categories.max() > 900_000
    assert forests["numbers"].thresholds.max() >= 1e300
    assert forests["one leaf"].sizes.tolist() == [[0]]
    assert forests["a class with single leaves"].sizes.any(axis=0).tolist() == [True, True, True, False]


def test_threads_and_the_number_of_rows_change_nothing():
    _, forest, X = grown("classes")
    scores = forest.score(X)
    np.testing.assert_array_equal(forest.score(np.tile(X, (31, 1)), threads=2), np.tile(scores, (31, 1)))
    for rows in (0, 7, 8, 9, 255, 256, 257, 264):
        np.testing.assert_array_equal(forest.score(X[:rows]), scores[:rows])


def test_leaves_are_in_the_given_unit():
    booster, forest, X = grown("classes")
    np.testing.assert_array_equal(Forest.of_dump(booster.dump_model(), -0.5).score(X), -0.5 * forest.score(X))


def test_no_trees_score_zero():
    np.testing.assert_array_equal(restored(Forest.empty(3).arrays(), 3).score(np.ones((9, INPUTS))), np.zeros((9, 3)))


@pytest.mark.parametrize("case", CASES)
def test_a_forest_is_only_its_plain_arrays(case):
    _, forest, X = grown(case)
    scores, pickled = forest.score(X), pickle.dumps(forest)
    assert b"lightgbm" not in pickled
    for copy in (pickle.loads(pickled), restored(forest.arrays(), forest.outputs)):
        assert set(vars(copy)) == set(forest.arrays())
        np.testing.assert_array_equal(copy.score(X), scores)
        for array in copy.arrays().values():
            assert array.dtype in (np.int64, np.float64) and np.isfinite(array).all()


def test_a_forest_with_other_outputs_is_refused():
    with pytest.raises(ValueError, match="wrong shape"):
        restored(grown("classes")[1].arrays(), 1)


@pytest.mark.parametrize("case", CASES)
def test_shapley_values_are_lightgbms(case):
    booster, forest, X = grown(case)
    shapley, expected = Shapley(forest, forest.counts), predicted(booster, X[:300], pred_contrib=True)
    for output, own in enumerate(np.hsplit(expected, forest.outputs)):
        shapley.add_to(parts := np.zeros((300, INPUTS)), X[:300], output, np.arange(INPUTS))
        np.testing.assert_allclose(np.c_[parts, np.full(300, shapley.means[output])], own, atol=1e-12)


def test_shapley_values_of_a_tree_with_many_inputs_on_one_path_and_on_threads():
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((3000, 40)) < 0.04)
    options = {"num_leaves": 60, "min_data_in_leaf": 2, "num_threads": 1, "verbose": -1}
    booster = lightgbm.train(options, lightgbm.Dataset(X, X.argmax(axis=1) ** 2 * X.any(axis=1)), 30)
    shapley = Shapley(forest := Forest.of_dump(booster.dump_model(), 1.0), forest.counts)
    assert len(shapley.plans) > 1
    shapley.add_to(parts := np.zeros(X.shape), X, 0, np.arange(40), threads=2)
    np.testing.assert_allclose(parts[::100], predicted(booster, X[::100], pred_contrib=True)[:, :-1], atol=1e-6)
    np.testing.assert_allclose(parts.sum(axis=1) + shapley.means, forest.score(X)[:, 0], atol=1e-9)
    np.testing.assert_array_equal(counted(forest, X), forest.counts + 0.5)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")
def test_a_signal_stops_a_long_call():
    _, forest, X = grown("numbers")
    forest = Forest(*(np.concatenate([array] * 256) for array in forest.arrays().values()))
    X, (nodes, probes, _) = np.tile(X, (100, 1)), forest._plan
    scores, work = np.zeros((len(X), 1)), np.empty(64 * probes + 16)
    forest.score(X[:1])
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            add_scores(X, nodes, 64, scores, work)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert scores[0] != 0 and scores[-9] == 0


SMALL = {
    "sizes": [[3], [0]],
    "columns": [0, 1, 0],
    "rules": [0, CATEGORY, GAPS_LEFT],
    "thresholds": [-0.0, 0.0, 1.0],
    "children": [[1, 2], [-1, -2], [-3, -4]],
    "category_counts": [0, 2, 0],
    "categories": [3, 2**20 - 1],
    "leaves": [1.0, 2.0, 3.0, 4.0, 10.0],
}


def small(**changes):
    kinds = {"thresholds": np.float64, "leaves": np.float64}
    return restored(
        {name: np.array(cells, kinds.get(name, np.int64)) for name, cells in (SMALL | changes).items()}, 1, 2
    )


def test_the_arrays_mean_what_they_say():
    X = np.array([[0, 3], [-1, 2**20 - 1], [0, 4], [0, np.nan], [1, 3], [np.nan, 3], [2, 3]])
    assert small().score(X).ravel().tolist() == [11, 11, 12, 12, 13, 13, 14]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("sizes", [[4], [-1]]),
        ("sizes", [[2], [0]]),
        ("columns", [0, 2, 0]),
        ("columns", [0, -1, 0]),
        ("rules", [2, CATEGORY, 0]),
        ("rules", [5, CATEGORY, 0]),
        ("thresholds", [np.nan, 0, 0]),
        ("leaves", [1, 2, 3, 4, np.inf]),
        ("children", [[1, 2], [0, -2], [-3, -4]]),  # a cycle through the root
        ("children", [[-1, -2], [2, -3], [1, -4]]),  # and one apart from it
        ("children", [[1, 1], [-1, -2], [-3, -4]]),
        ("children", [[1, 3], [-1, -2], [-3, -4]]),
        ("children", [[1, 2], [-1, -2], [-3, -5]]),  # the next tree's leaf
        ("children", [[1, 2], [-1, -2], [-3, -3]]),
        ("category_counts", [0, 3, 0]),
        ("category_counts", [1, 1, 0]),
        ("category_counts", [2**63 - 1, 4, 2**63 - 1]),
        ("categories", [-1, 3]),
        ("categories", [3, 2**20]),
    ],
)
def test_damage_is_refused(name, cells):
    with pytest.raises(ValueError, match=f"invalid {name.replace('_', ' ')}"):
        small(**{name: cells})


@settings(max_examples=150)
@given(st.integers(0, 2**32))
def test_damaged_arrays_are_refused_or_walked_rightly(seed):
    rng = np.random.default_rng(seed)
    booster, _, X = grown("a class with single leaves")
    arrays = {name: array.copy() for name, array in Forest.of_dump(booster.dump_model(2), 1.0).arrays().items()}
    for name in rng.choice(list(arrays), rng.integers(1, 3), replace=False):
        cells, way = arrays[name].reshape(-1), rng.integers(8)
        i, j = rng.integers(len(cells), size=2)
        if way == 0:
            arrays[name] = arrays[name][1:]
        elif way < 3:
            cells[[i, j]] = cells[[j, i]]
        elif way < 6:
            cells[i] += rng.integers(-3, 4)
        else:
            cells[i] = rng.choice(ODD if cells.dtype == float else [-(2**63), -1, 0, 2**31 - 1, 2**32, 2**63 - 1])
    try:
        damaged = restored(arrays, 4)
    except ValueError:
        return
    np.testing.assert_array_equal(damaged.score(X[:11]), slow_score(damaged, X[:11]))
    shapley = Shapley(damaged, damaged.counts if len(damaged.counts) else counted(damaged, X))
    shapley.add_to(parts := np.zeros((11, INPUTS)), X[:11], 0, np.arange(INPUTS))
    reach = 1e-9 * np.abs(damaged.leaves).max()
    np.testing.assert_allclose(parts.sum(axis=1) + shapley.means[0], damaged.score(X[:11])[:, 0], atol=reach)
