"""Prediction for ELLA and the baselines: a linear score a task, and what the learner makes of it."""

from typing import Any

import numpy as np

from .._input.checks import NO_NUMBERS, check_finite, count_threads, read_numbers, read_weights
from .._input.design import check_has_rows
from .._input.frames import read_cells
from .._input.labels import check_same_classes, encode_labels, first_classes, label_positions
from .._input.schema import Schema
from .._input.survey import numeric_schema
from .._input.table import read_features
from .._runtime.errors import UnknownTaskError
from .._runtime.threads import row_chunks, run_all
from .model import locked
from .parameters import Parameterized


class Predictor(Parameterized):
    """A state here also has `classes`, `thetas()` and `scorer()`.

    `scorer()` gives a function of (X, slots, out) that returns False if X is not finite.
    """

    learner: Any
    n_jobs: int | None = None

    def _describe_data(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> tuple[Schema, np.ndarray | None]:
        """The columns and classes of a new model."""
        cells = read_cells(X)
        rows = check_has_rows(cells.data)
        schema = numeric_schema(cells)
        if self.learner != "logistic":
            return schema, None
        return schema, first_classes(y, read_weights(sample_weight, rows), rows, classes, most=2)

    def _read(
        self, schema: Schema, known: np.ndarray | None, X: Any, y: Any, sample_weight: Any, classes: Any
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """X, y and weights as the kernels take them. Whether they are finite is left to the kernels."""
        X = read_features(schema, X, "the model")
        rows = len(X) or check_has_rows(X)
        weights = NO_NUMBERS if sample_weight is None else read_weights(sample_weight, rows)
        if classes is not None:
            check_same_classes(known, classes)
        if known is None:
            return X, read_numbers(y, "y", rows), weights
        return X, encode_labels(y, known, rows, weights), weights

    @locked
    def _scores(self, X: Any, task: Any) -> tuple[np.ndarray, np.ndarray | None]:
        state = self._learned()
        X = read_features(state.schema, X, "the model")
        slots, unknown = state.store.index.find(task, len(X) or check_has_rows(X))
        if unknown:
            raise UnknownTaskError(state.store.index.describe_unknown(unknown))
        score, scores, threads = state.scorer(), np.empty(len(X)), count_threads(self.n_jobs)
        parts = row_chunks(len(X), threads)
        if len(parts) == 1:
            finite = score(X, slots, scores)
        else:

            def score_part(part: slice, _: np.ndarray) -> bool:
                return score(X[part], slots[part] if len(slots) > 1 else slots, scores[part])

            finite = all(run_all(score_part, parts, threads, NO_NUMBERS))
        if not finite:
            check_finite(X, "X", state.schema.names)
        return scores, state.classes

    def decision_function(self, X: Any, task: Any) -> np.ndarray:
        """The score x · θ of each row. `task` is one id, or one a row."""
        return self._scores(X, task)[0]

    def predict(self, X: Any, task: Any) -> np.ndarray:
        """Predicted values or labels. `task` is one id, or one a row."""
        scores, classes = self._scores(X, task)
        if classes is not None:
            return classes[(scores > 0).astype(np.intp)]
        return scores if isinstance(self.learner, str) else np.asarray(self.learner.predict(scores))

    def score(self, X: Any, y: Any, task: Any, *, sample_weight: Any = None) -> float:
        """R² over all rows, or for classes the share of rows that are labelled right."""
        scores, classes = self._scores(X, task)
        weights = read_weights(sample_weight, len(scores))
        shares = weights / weights.max() if len(weights) else None
        if classes is not None:
            return float(np.average(label_positions(y, classes, len(scores)) == (scores > 0), weights=shares))
        y = read_numbers(y, "y", len(scores))
        check_finite(y, "y")
        if not isinstance(self.learner, str):
            scores = read_numbers(self.learner.predict(scores), "the learner's predict", len(y))
        error = np.average((y - scores) ** 2, weights=shares)
        y = y - y[0 if shares is None else shares.argmax()]  # so that a constant y has no variance by rounding
        variance = np.average((y - np.average(y, weights=shares)) ** 2, weights=shares)
        return float(1 - error / variance if variance else error == 0)

    def predict_proba(self, X: Any, task: Any) -> np.ndarray:
        """The probability of each of `classes_`, as (rows, 2). Only for the logistic learner."""
        if self.learner != "logistic":
            raise AttributeError("predict_proba needs learner='logistic'")
        scores = self.decision_function(X, task)
        return np.exp(-np.logaddexp(0.0, np.column_stack([scores, -scores])))

    @property
    @locked
    def classes_(self) -> np.ndarray:
        """The two labels, sorted. Scores are log odds of the second."""
        classes = self._learned().classes
        if classes is None:
            raise AttributeError("classes_ needs learner='logistic'")
        return classes.copy()

    @property
    @locked
    def coef_(self) -> np.ndarray:
        """Each task's coefficients, as (tasks, features)."""
        state = self._learned()
        return state.thetas()[:, : state.schema.features].copy()

    @property
    @locked
    def intercept_(self) -> np.ndarray:
        """Each task's intercept, or zeros if none is fitted."""
        state = self._learned()
        return state.thetas()[:, state.schema.features :].sum(axis=1)
