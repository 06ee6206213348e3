"""`explain` beside LightGBM's `pred_contrib` on the very same trees."""

from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

from ellafast import ELLARegressor
from ellafast._forest.booster import Booster

from ..measure import SMALL, duration, in_turns
from ..report import Page

LEARNED, TURNS = (1000, 1) if SMALL else (20_000, 3)
SHAPES = ((5, 1), (5, 20)) if SMALL else ((5, 1), (5, 2000), (30, 1), (30, 2000))  # features, and rows to explain


def bent(features: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Tasks of 100 rows, a category, and columns that act in pairs."""
    rng, task = np.random.default_rng(0), np.arange(LEARNED) % (LEARNED // 100)
    X, kind = rng.normal(size=(LEARNED, features)), rng.integers(8, size=LEARNED)
    y = np.tanh(X * np.roll(X, 1, axis=1)) @ (2 / np.arange(1, features + 1)) + (kind % 3) * X[:, 0]
    y += rng.normal(rng.normal(size=LEARNED)[task], 0.5)
    return pd.DataFrame(X).add_prefix("x").assign(kind=pd.Categorical(kind), task=task), y


def with_its_booster(X: pd.DataFrame, y: np.ndarray) -> tuple[Any, Any]:
    """A fitted model, and LightGBM's own form of its first forest."""
    grown, forest_of = {}, Booster.forest

    def noted(booster: Booster, *arguments: Any) -> Any:
        grown[forest := forest_of(booster, *arguments)] = booster.booster
        return forest

    with mock.patch.object(Booster, "forest", noted):
        model = ELLARegressor("task", nonlinear=True, n_jobs=1).fit(X, y)
    return model, grown[model._state.terms["trees"].forest]


def costs(model: Any, booster: Any, X: pd.DataFrame) -> list[float]:
    """The seconds of ours from the frame, and of LightGBM's from the trees' inputs."""
    state, table, slots = model._read_query(X, None)
    trees = state.terms["trees"]
    inputs = trees.inputs.of(table.features, trees.codes_of(slots, state.store))
    both = lambda: model.explain(X), lambda: booster.predict(inputs, pred_contrib=True, num_threads=1)
    return in_turns(TURNS + 1 if len(X) > 1 else 20 * TURNS, *both)


def write(page: Page) -> None:
    tables, rows = {features: bent(features) for features, _ in SHAPES}, []
    models = {features: with_its_booster(*table) for features, table in tables.items()}
    for features, count in SHAPES:
        model, booster = models[features]
        ours, theirs = costs(model, booster, tables[features][0][:count])
        rows.append(
            [features + 2, booster.num_trees(), f"{count:,}", duration(ours), duration(theirs), f"{ours / theirs:.2f}"]
        )
    header = ["columns", "trees", "rows", "`explain`", "LightGBM's `pred_contrib`", "ratio"]
    note = "One thread, and the same trees. `explain` reads a pandas frame, and LightGBM a ready array."
    page.table("decisions.md", "explain-costs", header, rows, note)
