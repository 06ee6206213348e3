"""What draws and totals cost, and how often totals' intervals hold in backtests."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ellafast import ELLARegressor

from .. import panels
from ..measure import SMALL, duration, in_turns
from ..report import Page
from .groupings import crossed

ROWS, EVENTS, TURNS = (2000, 20, 1) if SMALL else (1_000_000, 2000, 5)
ARMS, FEATURES = 20, 5


def one_draw(**settings: Any) -> list[float]:
    """The seconds of `sample_one` and of `predict_one`."""
    (X, y), rng = crossed(2000 if SMALL else 20_000, 50), np.random.default_rng(0)
    X = X if settings else X.drop(columns="level")
    model, rows = ELLARegressor("task", **settings).fit(X, y), X[:EVENTS].to_dict("records")
    both = (
        lambda: [model.sample_one(row, random_state=rng) for row in rows],
        lambda: [model.predict_one(row) for row in rows],
    )
    return [time / EVENTS for time in in_turns(TURNS + 1, *both)]


def bandit_round() -> list[float]:
    """The seconds to draw every arm and learn the best one's reward: ours, and a regression an arm in NumPy."""
    rng, arms = np.random.default_rng(0), np.arange(ARMS)
    truth = rng.normal(size=FEATURES) + rng.normal(size=(ARMS, 2)) @ rng.normal(size=(2, FEATURES)) / 3
    first, owners = rng.normal(size=(2 * ARMS, FEATURES)), arms.repeat(2)
    model = ELLARegressor().fit(first, rng.normal((first * truth[owners]).sum(axis=1)), owners)
    A, b = np.tile(np.eye(FEATURES), (ARMS, 1, 1)), np.zeros((ARMS, FEATURES))

    def ours(x: np.ndarray, rewards: np.ndarray) -> None:
        row = x.tolist()
        arm = max(range(ARMS), key=lambda arm: model.sample_one(row, arm, random_state=rng))
        model.learn_one(row, rewards[arm], arm)

    def theirs(x: np.ndarray, rewards: np.ndarray) -> None:
        gains = np.linalg.solve(A, np.tile(x, (ARMS, 1))[..., None])[..., 0]
        arm = np.argmax((gains * b).sum(axis=1) + np.sqrt(gains @ x) * rng.normal(size=ARMS))
        A[arm] += np.outer(x, x)
        b[arm] += rewards[arm] * x

    def rounds(play: Callable[[np.ndarray, np.ndarray], None]) -> Callable[[], Any]:
        X = rng.normal(size=(TURNS + 1, EVENTS, FEATURES))
        turns = zip(X, rng.normal(X @ truth.T))
        return lambda: list(map(play, *next(turns)))

    return [time / EVENTS for time in in_turns(TURNS + 1, rounds(ours), rounds(theirs))]


def totals(timed: bool) -> list[float]:
    """The seconds of `predict_total` by a second column, and of `predict`."""
    if timed:
        panel = panels.synthetic(ROWS // 100, 130)
        is_past = (times := panel.frame["time"]).isin(times.drop_duplicates().sort_values()[:30])
        X, by = panel.frame.drop(columns="y"), "time"
        model, X = panels.estimator(panel).fit(X[is_past], panel.frame["y"][is_past]), X[~is_past]
    else:
        (X, y), by = crossed(ROWS, ROWS // 1000), "level"
        model = ELLARegressor("task", group_columns=["level"]).fit(X, y)
    return in_turns(1 if SMALL else 3, lambda: model.predict_total(X, by=by), lambda: model.predict(X))


def held(name: str) -> list[Any]:
    """Of 90% intervals in a panel's windows, for the totals by time and by task."""
    if (panel := panels.load(name)) is None:
        return []
    model, inside = panels.estimator(panel), {"time": [], "task": []}  # type: ignore[var-annotated]
    for past, ahead in panel.splits():
        model.fit(past.drop(columns="y"), past["y"])
        for by, found in inside.items():
            total, actual = (
                model.predict_total(ahead.drop(columns="y"), by=by),
                ahead.groupby(by, sort=False, observed=True)["y"].sum(),
            )
            found += list((total["lower"] <= actual) & (actual <= total["upper"]))
    return [name, *(f"{np.mean(found):.0%} of {len(found):,}" for found in inside.values())]


def write(page: Page) -> None:
    if rows := [row for row in map(held, ("juice", "walmart", "retail")) if row]:
        header, note = (
            ["", "all tasks, at each time", "each task, over a window"],
            "The windows are those of the backtests.",
        )
        page.table("decisions.md", "totals-held", header, rows, note)
    rows = [
        [what, duration(own), f"{beside}: {duration(other)}", f"{own / other:.2g}"]
        for what, beside, (own, other) in [
            ("`sample_one`", "`predict_one`", one_draw()),
            ("the same, with a grouping", "`predict_one`", one_draw(group_columns=["level"])),
            (f"a round of a {ARMS}-arm bandit", "a regression an arm in NumPy", bandit_round()),
            (f"`predict_total` of {ROWS:,} rows, with a grouping", "`predict`", totals(False)),
            ("the same, with a clock", "`predict`", totals(True)),
        ]
    ]
    page.table(
        "decisions.md", "decision-costs", ["", "time", "beside", "ratio"], rows, "Simulated rows, on one thread."
    )
