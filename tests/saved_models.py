"""The fixtures from format 2 on. `python -m tests.saved_models` writes those that are missing, and rewrites none."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

from ellafast import ELLA, ELLAClassifier, ELLARegressor
from tests.old_models import Case, fit_and_forget, fit_with_decay, table

FIXTURES = Path(__file__).parent / "fixtures"


def raw(target, rows=12, bends=False):
    """With text, a date, gaps, a further id and an exposure."""
    X, y, task = table("counts" if target == "successes" else target, rows=rows)
    i = np.arange(len(y))
    frame = pd.DataFrame({"store": [f"s{t}" for t in task], "a": X[:, 0], "b": np.where(i % 7, X[:, 1], np.nan)})
    frame = frame.assign(c=X[:, 2], colour=np.array(["red", "green", None])[i % 3], week=i % 5)
    frame = frame.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(i % 30, "D"), size=20.0 + i % 4)
    if bends:
        bent = 3 * np.sign(X[:, 0] * X[:, 2]) + X[:, 0] ** 2
        y = y + bent if target == "linear" else np.digitize(bent, [0, 3.5])
    return frame, y, None


def skewed():
    """With dates in a zone, too."""
    X, y, _ = raw("linear", 40)
    rng, sizes = np.random.default_rng(0), 3.0 ** X.store.str[1:].astype(int).to_numpy()
    return X.assign(day=X.day.dt.tz_localize("Europe/Berlin")), sizes * rng.lognormal(size=len(y)), None


def sites():
    """Columns that describe a grouping's levels, and one with a long tail."""
    rng = np.random.default_rng(0)
    site, place, size = np.arange(900) % 60, rng.uniform(-2, 2, 60), np.floor(rng.lognormal(1, 1, 900))
    X = pd.DataFrame({"site": site, "place": place[site], "size": size})
    return X, rng.poisson((1 + size) * np.exp(np.abs(X.place) > 1).astype(float) ** 2), None


def in_events(model, X, y, task):
    """Leaves a record of errors, a basis that lags and, where rows are kept, a long task."""
    model.fit(X, y, task)
    for i in range(3):
        model.learn_one(X[i], y[i], task[i])
    return model


def daily(target):
    """Five weeks of each store."""
    X, y, _ = raw(target, 35)
    return X.assign(day=pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(X.index % 35, "D")), y, None


def then_a_day(model, X, y, task):
    is_past = (X.day < X.day.max()).to_numpy()
    return model.fit(X[is_past], y[is_past]).partial_fit(X[~is_past], y[~is_past])


ROLES = {"missing": "learn", "group_columns": ["week"]}
CASES = {
    "ella": Case(lambda: ELLA(2, recode=2), table(), fit_and_forget),
    "ella_on_cg": Case(lambda: ELLA(2, solver="cg", learner="logistic"), table("pair", features=12), fit_with_decay),
    "events": Case(ELLARegressor, table(rows=60), in_events),
    "long_tasks": Case(ELLAClassifier, table("pair", tasks=2, rows=260), in_events),
    "groupings": Case(lambda: ELLARegressor("store", shared_columns=["c"], **ROLES), raw("linear")),
    "poisson": Case(lambda: ELLARegressor("store", loss="poisson", exposure_column="size", **ROLES), raw("counts")),
    "binomial_no_rows": Case(
        lambda: ELLARegressor("store", loss="binomial", exposure_column="size", keep_rows=False, **ROLES),
        raw("successes"),
    ),
    "softmax": Case(ELLAClassifier, table("classes"), fit_with_decay),
    "nonlinear": Case(lambda: ELLARegressor("store", nonlinear=True, **ROLES), raw("linear", 50, bends=True)),
    "nonlinear_softmax": Case(
        lambda: ELLAClassifier("store", nonlinear=True, missing="learn", keep_rows=False),
        raw("classes", 50, bends=True),
    ),
    "pickled_groupings": Case(lambda: ELLAClassifier("store", **ROLES), raw("pair"), suffix="pickle"),
}
FORMAT_3 = {
    "skewed": Case(lambda: ELLARegressor("store", **ROLES), skewed()),
    "gamma": Case(lambda: ELLARegressor("store", loss="gamma", exposure_column="size", **ROLES), skewed()),
    "new_levels": Case(lambda: ELLARegressor(loss="poisson", nonlinear=True, group_columns=["site"]), sites()),
    "clock": Case(lambda: ELLARegressor("store", time_column="day", **ROLES), daily("linear"), then_a_day),
    "clock_no_rows": Case(
        lambda: ELLARegressor("store", loss="poisson", time_column="day", keep_rows=False, **ROLES),
        daily("counts"),
        then_a_day,
    ),
    "tweedie_no_rows": Case(
        lambda: ELLARegressor("store", loss="tweedie", keep_rows=False, **ROLES), daily("counts"), then_a_day
    ),
    "negative_binomial": Case(lambda: ELLARegressor("store", loss="negative_binomial", **ROLES), raw("counts")),
    "ordered": Case(lambda: ELLAClassifier("store", ordered=True, **ROLES), raw("classes")),
    "slopes": Case(lambda: ELLARegressor("store", group_slopes={"week": ["a", "b"]}, **ROLES), raw("linear")),
    "clock_slopes": Case(
        lambda: ELLARegressor("store", time_column="day", group_slopes={"week": "a"}, keep_rows=False, **ROLES),
        daily("linear"),
        then_a_day,
    ),
    "monotone": Case(lambda: ELLARegressor("store", monotone={"a": -1, "b": 1}, **ROLES), raw("linear")),
}
CASES |= FORMAT_3


def path_of(name):
    return FIXTURES / f"format{2 + (name in FORMAT_3)}_{name}.{CASES[name].suffix}"


if __name__ == "__main__":
    for name, case in CASES.items():
        if not (path := path_of(name)).exists():
            model = case.build()
            model.save(path) if case.suffix == "ella" else path.write_bytes(pickle.dumps(model))
            np.save(path.with_suffix(".npy"), case.output(model))
