"""`ELLAClassifier`."""

import numbers
from typing import Any, Self

import numpy as np

from .._facade.model import locked
from .._input.checks import NO_NUMBERS, check_flag, read_quantiles, read_weights
from .._input.labels import check_same_classes, encode_labels, first_classes, label_positions
from .._input.ranks import first_order, grown_order
from .._mixed.families import FAMILIES, Family
from .._mixed.plan import DataPlan
from ._base import SelfTuning
from ._sklearn import Classifier


class ELLAClassifier(Classifier, SelfTuning):
    """A logistic model for each task, which borrows from all the others, with nothing to tune.

    The model and the parameters are those of `ELLARegressor`, without `loss`, `power` and `exposure_column`. More
    than two classes get a softmax. Probabilities take in how little is known of a task.

    With `ordered=True` the classes are ranks, such as ratings, and share one score: P(y ≤ j) is expit(threshold j -
    score). Their order is an ordered category's, or that of `classes=`, or else sorted. New ones may come at any time.

    >>> X, y = [[-2.0], [-1.0], [1.0], [2.0]] * 2, ["no", "no", "yes", "yes"] * 2
    >>> ELLAClassifier().fit(X, y, task=[1] * 4 + [2] * 4).predict([[3.0]], task=2).tolist()
    ['yes']
    """

    _kind, _least_classes = "ELLAClassifier", 1  # ordered ones may start so

    def __init__(
        self,
        task_column: Any = None,
        *,
        ordered: bool = False,
        group_columns: Any = None,
        group_slopes: Any = None,
        shared_columns: Any = None,
        monotone: Any = None,
        time_column: Any = None,
        season_length: Any = None,
        missing: str = "error",
        nonlinear: bool = False,
        max_components: int = 10,
        unknown_task: str = "warn",
        auto_refine: bool | str = True,
        keep_rows: bool = True,
        n_jobs: int | None = None,
        verbose: bool = False,
        random_state: Any = None,
    ) -> None:
        self.task_column, self.ordered, self.max_components = task_column, ordered, max_components
        self.group_columns, self.shared_columns, self.missing = group_columns, shared_columns, missing
        self.group_slopes, self.monotone = group_slopes, monotone
        self.time_column, self.season_length, self.nonlinear = time_column, season_length, nonlinear
        self.unknown_task, self.auto_refine, self.keep_rows = unknown_task, auto_refine, keep_rows
        self.n_jobs, self.verbose, self.random_state = n_jobs, verbose, random_state

    def fit(self, X: Any, y: Any, task: Any = None, *, sample_weight: Any = None, classes: Any = None) -> Self:
        """Learn all tasks from scratch. `task` is one id, or one a row. A weight of 2 is the row twice."""
        return self._learn(True, X, y, task, sample_weight, classes, 1.0)

    def partial_fit(
        self, X: Any, y: Any, task: Any = None, *, sample_weight: Any = None, classes: Any = None, decay: float = 1.0
    ) -> Self:
        """Learn new tasks, or more rows of known ones. `decay` first multiplies the weight of their earlier rows.

        `classes` names all labels, for a first call that does not show them all.
        """
        return self._learn(False, X, y, task, sample_weight, classes, decay)

    def learn_one(self, row: Any, y: Any, task: Any = None, *, classes: Any = None, decay: float = 1.0) -> Self:
        """`partial_fit` for one row, which is a dict by column or a sequence.

        The first call needs `classes`, unless they are ordered, False and True, or 0 and 1.
        """
        if self._state is None and classes is None and not self.ordered:
            classes = np.array([0, 1], type(y)) if isinstance(y, numbers.Real | np.bool_) and y in (0, 1) else None
        with self._write_lock: return self._learn_one(row, y, task, classes, decay)  # noqa: E701 # fmt: skip

    @locked
    def predict_proba_one(self, row: Any, task: Any = None) -> dict[Any, float]:
        """The probability of each label, for one row."""
        chances = self._expected_one(row, task)
        return dict(zip(self._state.classes.tolist(), chances))

    def predict_one(self, row: Any, task: Any = None) -> Any:
        """`predict` for one row."""
        with self._lock: chances, classes = self._expected_one(row, task), self._state.classes  # noqa: E701 # fmt: skip
        return classes.item(chances.index(max(chances)))

    def _log_odds(self, X: Any, task: Any) -> tuple[np.ndarray, np.ndarray]:
        """As (rows, classes), with the classes."""
        scores, model = self._scores(X, task, in_full=False)
        return model.family.decisions(scores), model.classes

    def decision_function(self, X: Any, task: Any = None) -> np.ndarray:
        """Log odds of the second class, or past two a score for each, drawn toward zero where uncertain."""
        odds = self._log_odds(X, task)[0]
        return odds if odds.shape[1] > 2 else odds[:, 1].copy()

    def predict_proba(self, X: Any, task: Any = None) -> np.ndarray:
        """The probability of each of `classes_`."""
        scores, model = self._scores(X, task, in_full=False)
        return model.family.expected(scores)

    def predict(self, X: Any, task: Any = None) -> np.ndarray:
        """The likeliest label of each row."""
        odds, classes = self._log_odds(X, task)
        return classes[odds.argmax(axis=1)]

    def _below(self, X: Any, task: Any, what: str) -> tuple[np.ndarray, np.ndarray]:
        """The chance of each class or a lower one, with the classes."""
        scores, model = self._scores(X, task, in_full=False)
        if len(scores) > 1:
            raise ValueError(f"{what} needs classes in an order: two of them, or ordered=True")
        below = np.minimum(model.family.expected(scores).cumsum(axis=1), 1.0)
        below[:, -1] = 1.0
        return below, model.classes

    def predict_quantiles(self, X: Any, task: Any = None, *, quantiles: Any) -> np.ndarray:
        """Labels, as (rows, quantiles), for two classes or ordered ones."""
        levels, (below, classes) = read_quantiles(quantiles), self._below(X, task, "a quantile")
        return classes[np.column_stack([(below < level).sum(axis=1) for level in levels])]

    def predict_cdf(self, X: Any, task: Any = None, *, y: Any) -> np.ndarray:
        """The chance of the label y or a lower one, for two classes or ordered ones. y may be one a row."""
        below, classes = self._below(X, task, "predict_cdf")
        positions = encode_labels(y if np.ndim(y) else [y] * len(below), classes, len(below), NO_NUMBERS)
        return below[np.arange(len(below)), positions.astype(np.intp)]

    def score(self, X: Any, y: Any, task: Any = None, *, sample_weight: Any = None) -> float:
        """The share of rows that are labelled right."""
        odds, classes = self._log_odds(X, task)
        weights = read_weights(sample_weight, len(odds))
        right = label_positions(y, classes, len(odds)) == odds.argmax(axis=1)
        return float(np.average(right, weights=weights if len(weights) else None))

    @property
    @locked
    def classes_(self) -> np.ndarray:
        """The labels: sorted, or with `ordered=True` in their order."""
        return self._learned().classes.copy()

    def _fit_first(self, X: Any, y: np.ndarray, every_y: Any) -> None:
        self.fit(X, y, classes=self._find_classes(every_y, NO_NUMBERS, len(every_y), None))

    def _foretell(self, X: Any, y: np.ndarray, coverage: float) -> dict[str, np.ndarray]:
        chances, classes = self.predict_proba(X), self.classes_
        own = encode_labels(y, classes, len(y), NO_NUMBERS).astype(np.intp)
        return {"prediction": classes[chances.argmax(axis=1)], "probability": chances[np.arange(len(y)), own]}

    def _family(self) -> Family:
        return FAMILIES["ordered" if check_flag("ordered", self.ordered) else "logistic"]

    def _find_classes(self, y: Any, weights: np.ndarray, rows: int, classes: Any) -> np.ndarray:
        return (first_order if self._family().is_ordered else first_classes)(y, weights, rows, classes)

    def _with_new_classes(self, plan: DataPlan, y: Any, weights: np.ndarray, rows: int, classes: Any) -> DataPlan:
        if not plan.family.is_ordered:
            return plan
        order = grown_order(np.asarray(plan.classes), y, weights, rows, classes)
        return plan if order is plan.classes else plan.with_classes(order)

    def _read_target(self, plan: DataPlan, y: Any, rows: int, weights: np.ndarray, classes: Any) -> np.ndarray:
        if classes is not None and not plan.family.is_ordered:
            check_same_classes(plan.classes, classes)
        return encode_labels(y, np.asarray(plan.classes), rows, weights)
