"""What people use on raw tables, each as `fit(train, threads) -> fitted`.

`fitted.predict(frame)` gives the expected y, or a column of probabilities for each of the table's classes.
As in our estimators, an exposure scales the mean and is not a feature. A kind that a rival cannot take raises
NotImplementedError.
"""

import dataclasses
import functools
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from .rivals import _independent_columns
from .tables import Table

RATE, PATIENCE, MOST_ROUNDS = 0.05, 50, 5000


@dataclasses.dataclass(frozen=True)
class Fitted:
    predict: Callable[[pd.DataFrame], np.ndarray]
    booster: Any = None
    trees: int = 0
    inputs: Callable[[pd.DataFrame], np.ndarray] | None = None  # a frame as the matrix that the booster takes
    refit_seconds: float = 0.0  # of the last step alone, once the number of trees is known


class _Columns:
    """Frames as matrices: ids and text as codes, dates as days, and NaN for gaps and levels not seen."""

    def __init__(self, train: Table) -> None:
        ids = ["task", *train.groupings]
        self.ids, self.names = len(ids), [*ids, *(c for c in train.frame if c not in (*ids, "y", train.exposure))]
        self.levels = {
            name: pd.Index(np.asarray(train.frame[name].dropna().unique())).sort_values()
            for name in self.names
            if name in ids or train.frame[name].dtype.kind not in "biufM"
        }
        self.categorical = [c for c, name in enumerate(self.names) if name in self.levels]

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        matrix = np.empty((len(frame), len(self.names)))
        for c, name in enumerate(self.names):
            column = frame[name]
            if name in self.levels:
                codes = self.levels[name].get_indexer(column)
                matrix[:, c] = np.where(codes < 0, np.nan, codes)
            elif column.dtype.kind == "M":
                matrix[:, c] = (column - pd.Timestamp(0, tz=column.dt.tz)) / pd.Timedelta(days=1)
            else:
                matrix[:, c] = column.to_numpy(float, na_value=np.nan)
        return matrix

    def groups(self, matrix: np.ndarray) -> np.ndarray:
        return np.nan_to_num(matrix[:, : self.ids], nan=-1).astype(np.int64)


def _exposures(table: Table, frame: pd.DataFrame) -> np.ndarray:
    return frame[table.exposure].to_numpy(float) if table.exposure else np.ones(len(frame))


def _target(train: Table) -> tuple[np.ndarray, np.ndarray | None]:
    """y and its weights. A rate weighted by its exposure has the likelihood of a count with an offset."""
    if train.classes:
        return pd.Index(train.classes).get_indexer(train.y), None
    exposures = _exposures(train, train.frame)
    return train.y / exposures, exposures if train.exposure else None


def _expected(train: Table, frame: pd.DataFrame, means: np.ndarray) -> np.ndarray:
    """Predictions of `_target` as those of y."""
    if train.classes:
        return np.column_stack([1 - means, means]) if means.ndim == 1 else means
    return means * _exposures(train, frame)


def _fifth(train: Table) -> np.ndarray:
    return np.random.default_rng(1).random(len(train)) < 0.2


def lightgbm(train: Table, threads: int, rounds: int = 0) -> Fitted:
    """Unless given, the number of rounds is chosen on a fifth of the rows, and then all are used."""
    import lightgbm

    columns, (y, weights), held_out = _Columns(train), _target(train), _fifth(train)
    X, objectives = columns(train.frame), {"regression": "l2", "counts": "poisson", "binomial": "cross_entropy"}
    settings = {
        "objective": objectives.get(train.kind, train.kind),
        "num_class": len(train.classes) if train.kind == "multiclass" else 1,
        "learning_rate": RATE,
        "num_threads": threads,
        "verbose": -1,
    }

    def rows(chosen: Any) -> Any:
        weight = None if weights is None else weights[chosen]
        return lightgbm.Dataset(X[chosen], y[chosen], weight=weight, categorical_feature=columns.categorical)

    if not rounds:
        stop: list[Any] = [lightgbm.early_stopping(PATIENCE, verbose=False)]
        rounds = lightgbm.train(settings, rows(~held_out), MOST_ROUNDS, [rows(held_out)], callbacks=stop).best_iteration
    start = time.perf_counter()
    booster = lightgbm.train(settings, rows(slice(None)), rounds)
    refit_seconds = time.perf_counter() - start

    def predict(frame: pd.DataFrame) -> np.ndarray:
        return _expected(train, frame, np.asarray(booster.predict(columns(frame), num_threads=threads)))

    return Fitted(predict, booster, booster.num_trees(), columns, refit_seconds)


def catboost(train: Table, threads: int) -> Fitted:
    """With its defaults."""
    import catboost

    columns, (y, weights) = _Columns(train), _target(train)
    # Its Poisson scores start from zero and not from the mean, so rates are given in units of their mean.
    unit = np.average(y, weights=weights) if train.kind == "counts" else 1
    losses = {"binary": "Logloss", "multiclass": "MultiClass", "counts": "Poisson", "binomial": "CrossEntropy"}

    def pool(frame: pd.DataFrame, **target: Any) -> Any:
        cells = pd.DataFrame(columns(frame)).fillna(dict.fromkeys(columns.categorical, -1))
        cells = cells.astype(dict.fromkeys(columns.categorical, np.int64))
        return catboost.Pool(cells, cat_features=columns.categorical, thread_count=threads, **target)

    kind = catboost.CatBoostRegressor if train.kind in ("regression", "counts") else catboost.CatBoostClassifier
    model = kind(
        loss_function=losses.get(train.kind, "RMSE"), thread_count=threads, verbose=False, allow_writing_files=False
    )
    model.fit(pool(train.frame, label=y if train.classes else y / unit, weight=weights))

    def predict(frame: pd.DataFrame) -> np.ndarray:
        if train.classes:
            chances = np.zeros((len(frame), len(train.classes)))  # it knows only the classes that it saw
            chances[:, model.classes_] = model.predict_proba(pool(frame), thread_count=threads)
            return chances
        if train.kind == "binomial":
            return _expected(train, frame, model.predict_proba(pool(frame), thread_count=threads)[:, 1])
        return _expected(train, frame, unit * model.predict(pool(frame), thread_count=threads))

    return Fitted(predict, model, model.tree_count_)


def _likelihood(train: Table) -> str:
    if train.kind == "multiclass":
        raise NotImplementedError("GPBoost has no likelihood for more than two classes")
    names = {"regression": "gaussian", "binary": "bernoulli_logit", "counts": "poisson", "binomial": "binomial_logit"}
    return names[train.kind]


def _offsets(train: Table, frame: pd.DataFrame) -> np.ndarray | None:
    """Log exposures, in units that make the overall rate one."""
    if train.kind != "counts":
        return None
    return np.log(_exposures(train, frame) * train.y.sum() / _exposures(train, train.frame).sum())


def _gpboost_target(train: Table) -> tuple[np.ndarray, np.ndarray | None]:
    """Its Poisson likelihood takes only whole counts, so those have `_offsets` in place of weights."""
    return (train.y.astype(float), None) if train.kind == "counts" else _target(train)


def gpboost_linear(train: Table, threads: int, method: str = "default") -> Fitted:
    """Random intercepts for the task and each grouping, and the task's independent slopes on all numbers.

    A gap is its column's mean and an indicator. `method` may be "cholesky" or "iterative", of which either can be
    far the quicker.
    """
    import gpboost

    likelihood, columns, (y, weights) = _likelihood(train), _Columns(train), _gpboost_target(train)
    X = columns(train.frame)
    numbers = [c for c, cells in enumerate(X.T) if c not in columns.categorical and pd.Series(cells).nunique() > 1]
    mean, spread = np.nanmean(X[:, numbers], axis=0), np.nanstd(X[:, numbers], axis=0)
    has_gaps = np.isnan(X[:, columns.ids :]).any(axis=0)

    def design(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes = np.nan_to_num((X[:, numbers] - mean) / spread)
        counts = {c: len(columns.levels[columns.names[c]]) for c in columns.categorical[columns.ids :]}
        levels = [X[:, [c]] == np.arange(1, count) for c, count in counts.items()]
        return np.column_stack([np.ones(len(X)), slopes, *levels, np.isnan(X[:, columns.ids :])[:, has_gaps]]), slopes

    fixed, slopes = design(X)
    independent, offsets = _independent_columns(fixed), _offsets(train, train.frame)
    model = gpboost.GPModel(
        likelihood=likelihood,
        group_data=columns.groups(X),
        group_rand_coef_data=slopes,
        ind_effect_group_rand_coef=[1] * len(numbers),
        weights=weights,
        matrix_inversion_method=method,
        num_parallel_threads=threads,
    )
    model.fit(y=y, X=fixed[:, independent], offset=offsets, params={"trace": False})

    def predict(frame: pd.DataFrame) -> np.ndarray:
        X = columns(frame)
        fixed, slopes = design(X)
        means = model.predict(
            X_pred=fixed[:, independent],
            group_data_pred=columns.groups(X),
            group_rand_coef_data_pred=slopes,
            offset=offsets,
            offset_pred=_offsets(train, frame),
        )["mu"]
        return means if train.kind == "counts" else _expected(train, frame, means)

    return Fitted(predict)


def gpboost_trees(train: Table, threads: int, method: str = "default") -> Fitted:
    """Trees beside random intercepts for the task and each grouping. Their number is chosen as LightGBM's is."""
    import gpboost

    likelihood, columns, (y, weights) = _likelihood(train), _Columns(train), _gpboost_target(train)
    X, offsets, held_out = columns(train.frame), _offsets(train, train.frame), _fifth(train)
    groups, categorical = columns.groups(X), [c - columns.ids for c in columns.categorical[columns.ids :]]
    # Its steps are plain gradients, so without the search a good rate would depend on the scale of y.
    settings: dict[str, Any] = {
        "learning_rate": RATE,
        "line_search_step_length": True,
        "num_threads": threads,
        "verbose": -1,
    }
    if train.kind in ("regression", "binomial"):  # the first is scored by it, and the second has no log loss here
        settings["metric"] = "l2"

    def inputs(frame: pd.DataFrame) -> np.ndarray:
        return columns(frame)[:, columns.ids :]

    def rows(chosen: Any, weights: np.ndarray | None = None) -> Any:
        start, weight = (None if array is None else array[chosen] for array in (offsets, weights))
        return gpboost.Dataset(X[chosen, columns.ids :], y[chosen], weight=weight, init_score=start)

    def effects(chosen: Any) -> Any:
        return gpboost.GPModel(
            likelihood=likelihood,
            group_data=groups[chosen],
            weights=None if weights is None else weights[chosen],
            matrix_inversion_method=method,
            num_parallel_threads=threads,
        )

    trial = effects(~held_out)
    trial.set_prediction_data(group_data_pred=groups[held_out])
    stop = {"valid_sets": [rows(held_out, weights)], "early_stopping_rounds": PATIENCE, "verbose_eval": False}
    grow = functools.partial(gpboost.train, settings, categorical_feature=categorical)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*(categorical_|Reference Dataset)")  # it reports setting them
        rounds = grow(rows(~held_out), MOST_ROUNDS, trial, **stop).best_iteration
        booster = grow(rows(slice(None)), rounds, effects(slice(None)))

    def predict(frame: pd.DataFrame) -> np.ndarray:
        X, offsets = columns(frame), _offsets(train, frame)
        means = booster.predict(X[:, columns.ids :], group_data_pred=columns.groups(X), offset_pred=offsets)
        means = means["response_mean"]
        return means if train.kind == "counts" else _expected(train, frame, means)

    return Fitted(predict, booster, booster.num_trees(), inputs)


RIVALS: dict[str, Callable[[Table, int], Fitted]] = {
    "LightGBM": lightgbm,
    "CatBoost": catboost,
    "GPBoost, linear": gpboost_linear,
    "GPBoost, trees": gpboost_trees,
}
