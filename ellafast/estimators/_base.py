"""What the regressor and the classifier share."""

import contextlib
import numbers
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import DataConversionWarning, NotFittedError

from .._facade.inspection import Inspectable
from .._facade.model import locked
from .._facade.persistent import Persistent
from .._input.checks import (
    FLOAT,
    as_array,
    check_choice,
    check_flag,
    check_integer,
    check_number,
    count_threads,
    draw_seed,
    read_weights,
)
from .._input.design import Design, check_has_rows, gather_rows
from .._input.schema import Cells, Schema, read_cells, warn_if_id_names_a_column
from .._mixed.model import MixedModel, Options
from .._mixed.predict import Scores, score_rows
from .._runtime.errors import UnknownTaskError, warn


class SelfTuning(Persistent, Inspectable, BaseEstimator):
    task_column: Any
    max_components: int
    unknown_task: str
    auto_refine: bool
    keep_rows: bool
    n_jobs: int | None
    verbose: bool
    random_state: Any

    def _family(self) -> int:
        raise NotImplementedError

    def _find_classes(self, y: Any, weights: np.ndarray, rows: int, classes: Any) -> np.ndarray | None:
        return None

    def _read_target(self, state: MixedModel, y: Any, rows: int, weights: np.ndarray, classes: Any) -> np.ndarray:
        raise NotImplementedError

    def _options(self, delay: float = 0.0) -> Options:
        """Check the settings. A progress bar shows only once `delay` seconds have passed."""
        check_choice("unknown_task", self.unknown_task, ("warn", "population", "error"))
        most = check_integer("max_components", self.max_components, 0)
        auto_refine, threads = check_flag("auto_refine", self.auto_refine), count_threads(self.n_jobs)
        return Options(most, auto_refine, threads, lambda: self._progress(delay), self._clock)

    @contextlib.contextmanager
    def _progress(self, delay: float) -> Iterator[Callable[[float], Any]]:
        if not self.verbose:
            yield lambda share: None
            return
        from tqdm.auto import tqdm

        shape = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
        with tqdm(total=1.0, desc="calibrating", delay=delay, bar_format=shape) as bar:
            yield lambda share: bar.update(min(share, 1.0 - bar.n))

    def _task_position(self, names: list[Any] | None, count: int) -> int | None:
        column = self.task_column
        if column is None:
            return None
        if names is not None and column in names:
            return names.index(column)
        if isinstance(column, numbers.Integral) and not isinstance(column, bool) and -count <= int(column) < count:
            return int(column) % count
        has = f"{count} columns without names" if names is None else f"the columns {names[:20]}"
        raise ValueError(f"task_column={column!r} is not a column of X, which has {has}")

    def _new_state(self, cells: Cells, classes: np.ndarray | None) -> MixedModel:
        columns = Schema.of(cells, self._task_position(cells.names, cells.data.shape[1]), categories=True)
        return self._state_for(columns, classes)

    def _state_for(self, columns: Schema, classes: np.ndarray | None) -> MixedModel:
        seed = 0 if self.random_state is None else draw_seed(self.random_state)
        return MixedModel(columns, classes, self._family(), check_flag("keep_rows", self.keep_rows), seed)

    def _locate(self, state: MixedModel, cells: Cells, task: Any) -> tuple[list[int], Any]:
        """Where the model's columns stand in X, and the rows' ids."""
        columns, name = state.columns, type(self).__name__
        if columns.task is None:
            if task is None and len(state.store) > 1:
                raise ValueError(f"the model knows {len(state.store):,} tasks, so it needs task= (or a task_column)")
            return columns.positions(cells, name), next(iter(state.store.index.ids), 0) if task is None else task
        if task is None:
            positions = columns.positions(cells, name)
            return positions, cells.column(positions[columns.task])
        if cells.data.shape[1] == columns.count:
            raise ValueError("the ids come both from task= and from task_column: leave out task= or that column")
        names = columns.names and [name for c, name in enumerate(columns.names) if c != columns.task]
        positions = Schema(columns.count - 1, names).positions(cells, name)
        return [*positions[: columns.task], -1, *positions[columns.task :]], task

    def _read_features(self, state: MixedModel, X: Any, task: Any) -> tuple[np.ndarray, Any]:
        columns = state.columns
        if task is not None and columns.task is None:
            return columns.read(X, type(self).__name__), task
        cells = read_cells(X)
        positions, task = self._locate(state, cells, task)
        return columns.matrix(cells, positions), task

    def _read_rows(
        self, state: MixedModel | None, X: Any, y: Any, task: Any, sample_weight: Any, classes: Any
    ) -> tuple[MixedModel, Design]:
        """The rows of a training call, and the state that can take them: a new one if levels were added."""
        if state is not None and not state.columns.levels:
            X, task = self._read_features(state, X, task)
            weights = read_weights(sample_weight, check_has_rows(X))
        else:
            cells = read_cells(X)
            weights = read_weights(sample_weight, check_has_rows(cells.data))
            state = state or self._new_state(cells, self._find_classes(y, weights, len(cells.data), classes))
            positions, task = self._locate(state, cells, task)
            columns = state.columns.with_levels_of(cells, positions, np.flatnonzero(weights) if len(weights) else None)
            state = state if columns is state.columns else state.widened(columns)
            X = columns.matrix(cells, positions, warns=False)
        if y is not None and not (type(y) is np.ndarray and y.dtype is FLOAT and y.ndim == 1):
            y = as_array(y, "y")
        if y is not None and y.shape == (len(X), 1):
            message = "A column-vector y was passed when a 1d array was expected. It was read as y.ravel()."
            warn(message, DataConversionWarning)
        y = self._read_target(state, y, len(X), weights, classes)
        return state, gather_rows(X, y, weights, task, state.columns.source_names() if len(weights) else None)

    def _read_candidate(self, state: MixedModel, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        has_ids = state.columns.task is not None and read_cells(X).data.shape[1] == state.columns.count
        X = self._read_features(state, X, None if has_ids else 0)[0]
        return X, self._read_target(state, y, check_has_rows(X), np.zeros(0), None)

    @locked
    def _learn(self, anew: bool, X: Any, y: Any, task: Any, sample_weight: Any, classes: Any, decay: float) -> Self:
        options, decay = self._options(0.0 if anew else 1.0), 1.0 if decay == 1.0 else check_number("decay", decay, 1.0)
        state = self._current()
        if anew:
            state = None
        elif state is not None:
            now = self._family(), self.keep_rows, self._task_position(state.columns.names, state.columns.count)
            if now != (state.family, state.keep_rows, state.columns.task):
                raise ValueError("loss, keep_rows and task_column cannot change between calls to partial_fit: call fit")
        state, rows = self._read_rows(state, X, y, task, sample_weight, classes)
        if state is not self._state:
            warn_if_id_names_a_column(task, state.columns)
            if len(rows.weights) > 10 and abs(rows.weights.sum() - 1) < 1e-6:
                warn("sample_weight sums to 1, but a weight is a number of rows: scale it to mean 1")
        if (columns := state.columns.named_like(X)) is not state.columns:
            state = state.with_columns(columns)
        state.learn(rows, decay, options)
        self._state = state
        return self

    @locked
    def refine(self) -> Self:
        """Calibrate now: refit the scaling, the noise, k and the basis to all tasks."""
        self._learned().refine(self._options())
        return self

    def _without(self, state: MixedModel, slot: int) -> MixedModel:
        state = state.without(slot)
        if self.auto_refine:  # forgetting visits every task anyway, and this clears the scaling of it too
            state.refine(self._options(1.0))
        return state

    @locked
    def _scores(self, X: Any, task: Any, with_variances: bool) -> tuple[list[Scores], MixedModel]:
        state = self._learned()
        X, task = self._read_features(state, X, task)
        slots, unknown = state.store.index.find(task, check_has_rows(X))
        if unknown and check_choice("unknown_task", self.unknown_task, ("warn", "population", "error")) != "population":
            message = state.store.index.describe_unknown(unknown)
            if self.unknown_task == "error":
                raise UnknownTaskError(message)
            warn(f"{message}: using the population's model")
        return score_rows(state, X, slots, with_variances, count_threads(self.n_jobs)), state

    @locked
    def _per_head(self, read: Callable[[Any, np.ndarray], Any], axis: int | None = None) -> Any:
        """`read(head, terms)` of the one head, or of each class's: a list, or an array stacked along `axis`."""
        state = self._learned()
        values = [read(head, state.terms(h)) for h, head in enumerate(state.heads)]
        return values[0] if len(values) == 1 else values if axis is None else np.stack(values, axis)

    @property
    def n_components_(self) -> Any:
        """The k that the data chose."""
        return self._per_head(lambda head, _: head.k)

    @property
    def basis_(self) -> Any:
        """L in the user's units, as (features + 1, k). The intercept is the last row."""
        return self._per_head(lambda head, _: head.in_user_units(head.basis[1:], with_origin=False).T)

    @property
    def codes_(self) -> Any:
        """Each task's code on today's basis, as (tasks, k)."""
        return self._per_head(lambda head, terms: head.describe(terms)[1])

    @property
    def coef_(self) -> np.ndarray:
        """Each task's coefficients, as (tasks, features), or (tasks, classes, features) past two classes."""
        return self._per_head(lambda head, terms: head.in_user_units(head.describe(terms)[0])[:, :-1], axis=1)

    @property
    def intercept_(self) -> np.ndarray:
        """Each task's intercept."""
        return self._per_head(lambda head, terms: head.in_user_units(head.describe(terms)[0])[:, -1], axis=1)

    @property
    def population_coef_(self) -> np.ndarray:
        """The coefficients of a task never seen."""
        return self._per_head(lambda head, _: head.in_user_units(head.basis[:1])[0, :-1], axis=0)

    @property
    def population_intercept_(self) -> Any:
        """The intercept of a task never seen."""
        return self._per_head(lambda head, _: float(head.in_user_units(head.basis[:1])[0, -1]), axis=0)

    @property
    @locked
    def n_features_in_(self) -> int:
        """The columns of X, the task's included."""
        return self._learned().columns.count

    @property
    @locked
    def feature_names_in_(self) -> np.ndarray:
        """The names of X's columns, if they are all text."""
        names = self._learned().columns.names
        if names is None or not all(isinstance(name, str) for name in names):
            raise AttributeError("feature_names_in_ needs a frame whose columns are named by text")
        return np.array(names, dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    def __repr__(self, *args: Any, **kwargs: Any) -> str:
        return BaseEstimator.__repr__(self, *args, **kwargs) + self._summary_of_state()

    def _not_fitted(self, message: str) -> Exception:
        return NotFittedError(message)

    def _first_call(self, X: Any, y: Any, task: Any) -> tuple[Any, dict[str, Any]]:
        cells = read_cells(X)
        if task is None and (position := self._task_position(cells.names, cells.data.shape[1])) is not None:
            task = cells.column(position)
        classes = self._find_classes(y, np.zeros(0), len(y), None) if self._state is None else None
        return 0 if task is None else task, {} if classes is None else {"classes": classes}

    def _parameters(self) -> dict[str, Any]:
        return self.get_params(deep=False)

    def _from_parameters(self, parameters: dict[str, Any]) -> None:
        self.__init__(**parameters)  # type: ignore[misc]

    def _blank_state(self, columns: Schema, classes: Any, details: dict[str, Any], shared: np.ndarray) -> MixedModel:
        family, seed = check_integer("family", details["family"], 0), check_integer("seed", details["seed"], 0)
        if columns.features**2 > len(shared) or family > 2 or (classes is not None) != hasattr(self, "predict_proba"):
            raise ValueError("its sizes or its kind do not match its arrays")
        state = MixedModel(columns, classes, family, check_flag("keep_rows", details["keep_rows"]), seed)
        state.expect(shared)
        return state
