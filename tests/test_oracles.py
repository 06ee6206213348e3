"""Every loss and kind of grouping, beside the dense optimum at the variances that the model learned."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pytest

from ellafast._store.file import read_file
from tests.naive_terms import DenseModel
from tests.tables import TARGETS, World

TASKS = 66  # with fewer, a task's errors would also hold the uncertainty of the basis
GROUPS = [(), ("week",), ("week", "region")]
FAMILIES = {"two": "logistic", "three": "softmax"}
NAMES = ["(intercept)", *"abc"]
# In standard errors, how far calibration may stop short of the optimum. A softmax's classes settle slowly.
SLACK, SOFTMAX_SLACK = 0.03, 0.15
LEVEL_SLACKS = {("gamma", ("week",)): 0.04}  # it stops at 0.036; five more passes leave 0.007, and ten 0.0001


@functools.cache
def both_fits(target, groups):
    world = World(target, groups, TASKS)
    X, y = world.draw(12)
    order = np.argsort(X.task.to_numpy(), kind="stable")
    X, y, weights = X.iloc[order], y[order], world.rng.uniform(0.5, 1.5, len(y))
    model = world.new().fit(X, y, sample_weight=weights)
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model")
        with path.open("rb") as file:
            saved = read_file(file)[2]
    sizes = X["size"].to_numpy() if "size" in X else np.ones(len(y))
    rows = X[NAMES[1:]].to_numpy(), y, X.task, [X[name] for name in groups], sizes, weights
    return model, DenseModel(FAMILIES.get(target, target), saved, *rows)


def agree(found, expected, errors, slack=SLACK):
    """Arrays by linear model. Adding to all scores of a softmax changes nothing, so only their differences count."""
    gaps = np.array(found) - np.array(expected)
    gaps -= gaps.mean(axis=0) * (len(gaps) > 1)
    assert np.abs(gaps / np.array(errors)).max() < (SOFTMAX_SLACK if len(gaps) > 1 else slack)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("groups", GROUPS, ids="+".join)
def test_tasks_and_their_errors(target, groups):
    model, dense = both_fits(target, groups)
    table, suffixes = model.task_table(), [f"[{h}]" if target == "three" else "" for h in dense.models]
    thetas, errors = (
        [np.column_stack([table[f"{kind}[{name}]{suffix}"] for name in NAMES]) for suffix in suffixes]
        for kind in ("coef", "se")
    )
    expected, dense_errors = zip(*map(dense.task_coefficients, dense.models))
    agree(thetas, expected, dense_errors)
    np.testing.assert_allclose(errors, dense_errors, rtol=0.01)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("groups", GROUPS[1:], ids="+".join)
def test_levels_and_their_errors(target, groups):
    model, dense = both_fits(target, groups)
    for g, name in enumerate(groups):
        tables = [model.group_table(name, label=h) for h in dense.models]
        order, (expected, errors) = (
            np.argsort(tables[0]["level"]),
            zip(*(dense.level_effects(h, g) for h in dense.models)),
        )
        agree([table["effect"][order] for table in tables], expected, errors, LEVEL_SLACKS.get((target, groups), SLACK))
        np.testing.assert_allclose([table["se"][order] for table in tables], errors, rtol=0.01)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("groups", GROUPS, ids="+".join)
def test_the_population_and_its_errors(target, groups):
    """The table's errors also hear the tasks' scatter: without groupings, under a log link, and past two classes."""
    model, dense = both_fits(target, groups)
    expected, errors = zip(*map(dense.population, dense.models))
    agree(np.c_[model.population_intercept_, np.atleast_2d(model.population_coef_)], expected, errors)
    is_plain = groups and target in ("squared_error", "binomial", "two")
    found, first = [model.population_table(label=h)["se"][:4] for h in dense.models], int(target == "ordered")
    np.testing.assert_allclose(np.array(found)[:, first:], np.array(errors)[:, first:], rtol=0.01 if is_plain else 0.25)
