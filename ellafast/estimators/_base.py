"""What the regressor and the classifier share."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from .._facade.model import locked, under, writing
from .._facade.persistent import Persistent
from .._forest.booster import lightgbm
from .._input.checks import (
    FLOAT,
    NO_NUMBERS,
    as_array,
    check_choice,
    check_flag,
    check_integer,
    check_number,
    count_threads,
    draw_seed,
    read_weights,
)
from .._input.clock import Clock, check_season_length
from .._input.design import Design, is_ready
from .._input.frames import count_rows, read_cells
from .._input.one_row import row_cells
from .._input.roles import ROLES, Settings
from .._input.schema import Schema, Table, warn_if_id_names_a_column
from .._input.survey import check_listed_width, first_schema, grown_schema
from .._input.table import read_table
from .._input.weights import WeightSurvey
from .._jit.ahead import expect
from .._mixed import archive, learn
from .._mixed.calibration.rebuild import check_plan
from .._mixed.calibration.widen import refilled
from .._mixed.expected import EXPECTED
from .._mixed.families import FAMILIES, Family, LogLink, Posteriors
from .._mixed.model import MixedModel
from .._mixed.options import Options
from .._mixed.plan import DataPlan
from .._mixed.predict.average import averaged
from .._mixed.predict.rows import score_rows
from .._mixed.stream import track_record
from .._mixed.stream.step import CalibrationDue
from .._mixed.terms.curves.curves import NO_CURVES
from .._onnx.export import to_graph
from .._runtime.errors import UnknownTaskError, warn
from .._runtime.imports import IMPORTING
from ._attributes import FittedAttributes
from ._background import Background, Pace, check_auto_refine
from ._decisions import Decisions
from ._events import Events, near_misses
from ._future import Clocked
from ._sklearn import Estimator, sklearn

_UNKNOWN_TASK = ("warn", "population", "average", "error")
_FALLS_SHORT = ", which is the median task's, so totals fall short. For the mean over tasks, set unknown_task='average'"


def _centres(model: MixedModel) -> np.ndarray:
    return model.scaling.centre[: model.schema.features]


def _cells(X: Any) -> Any:
    """A frame is looked at once, for all that is then asked of it."""
    return X if type(X) is np.ndarray else read_cells(X)


class SelfTuning(Persistent, FittedAttributes, Clocked, Decisions, Estimator):
    task_column: Any
    group_columns: Any
    group_slopes: Any
    monotone: Any
    shared_columns: Any
    time_column: Any
    season_length: Any
    missing: str
    nonlinear: bool
    max_components: int
    unknown_task: str
    auto_refine: bool | str
    keep_rows: bool
    n_jobs: int | None
    verbose: bool
    random_state: Any

    _works_aside = True
    _events: Events | None = None
    _background: Background | None = None
    _rows_stayed = False  # on Dask's workers, so the model goes on without them although `keep_rows` is True

    @locked  # or a reader could make events from the old value, and keep them
    def __setattr__(self, name: str, value: Any) -> None:
        self.__dict__.pop("_events", None)  # they hold for one state and one set of parameters
        super().__setattr__(name, value)
        if self._background and not name.startswith("_"):
            self._background.note_setting(name, value)
        elif name == "auto_refine" and isinstance(value, str):
            self._background = Background()

    def _family(self) -> Family:
        raise NotImplementedError

    def _find_classes(self, y: Any, weights: np.ndarray, rows: int, classes: Any) -> np.ndarray | None:
        return None

    def _with_new_classes(self, plan: DataPlan, y: Any, weights: np.ndarray, rows: int, classes: Any) -> DataPlan:
        return plan

    def _read_target(self, plan: DataPlan, y: Any, rows: int, weights: np.ndarray, classes: Any) -> np.ndarray:
        raise NotImplementedError

    def _fit_first(self, X: Any, y: np.ndarray, every_y: Any) -> None:
        """For a backtest, in which all of `every_y` will come."""
        self._learn(True, X, y, None, None, None, 1.0)

    def _foretell(self, X: Any, y: np.ndarray, coverage: float) -> dict[str, np.ndarray]:
        """A backtest's columns for one window."""
        raise NotImplementedError

    def _roles(self) -> Settings:
        settings = {role.setting: getattr(self, role.setting, None) for role in ROLES.values()}
        settings["group_slopes"], settings["monotone"] = self.group_slopes, self.monotone
        settings["missing"] = check_choice("missing", self.missing, ("error", "learn"))
        return settings

    def _options(self, delay: float = 0.0) -> Options:
        """Check the settings. A progress bar shows only once `delay` seconds have passed."""
        check_choice("unknown_task", self.unknown_task, _UNKNOWN_TASK)
        most = check_integer("max_components", self.max_components, 0)
        auto_refine, threads = check_auto_refine(self.auto_refine), count_threads(self.n_jobs)
        own: Any = weakref.proxy(self)  # options are kept with the events, and must not keep the model alive
        exclusively = functools.partial(under, self._lock)
        return Options(most, auto_refine, threads, lambda: own._progress(delay), exclusively, self._clock)

    @contextlib.contextmanager
    def _progress(self, delay: float) -> Iterator[Callable[[float], Any]]:
        if not self.verbose:
            yield lambda share: None
            return
        with IMPORTING:
            from tqdm.auto import tqdm

        shape = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
        with tqdm(total=1.0, desc="calibrating", delay=delay, bar_format=shape) as bar:
            yield lambda share: bar.update(min(share, 1.0 - bar.n))

    def _seed(self) -> int:
        return 0 if self.random_state is None else draw_seed(self.random_state)

    def _plan(self, schema: Schema, classes: np.ndarray | None) -> DataPlan:
        if (family := self._family()) is FAMILIES["logistic"] and classes is not None and len(classes) > 2:
            family = FAMILIES["softmax"]
        if schema.monotone and family.couples_classes:
            raise ValueError(
                "monotone needs classes in an order: two of them, or ordered=True. In a softmax, one class's chance "
                "falls wherever the others' rise"
            )
        if schema.exposure is not None and not family.takes_exposure:
            name = schema.name(schema.exposure)
            losses = " or ".join(f"loss={loss!r}" for loss, other in FAMILIES.items() if other.takes_exposure)
            raise ValueError(f"exposure_column={name!r} needs {losses}, not {family.name!r}")
        lengths = check_season_length(self.season_length)
        if lengths and schema.time is None:
            raise ValueError(f"season_length={self.season_length!r} needs a time_column")
        plan = DataPlan(
            schema,
            classes,
            family,
            check_flag("keep_rows", self.keep_rows),
            NO_CURVES if self._is_nonlinear() else None,
            None if schema.time is None else Clock(lengths),
        )
        check_plan(plan, 0)
        return plan

    def _is_nonlinear(self) -> bool:
        if check_flag("nonlinear", self.nonlinear):
            lightgbm()  # to fail now, also where these rows would be too few for trees
        return self.nonlinear

    def _check_unchanged(self, events: Events) -> None:
        """Once for a model and its settings."""
        plan, family = events.model.plan, self._family()
        same_plan = self.keep_rows == plan.keep_rows or (self.keep_rows is True and self._rows_stayed)
        same_plan &= self.nonlinear == (plan.curves is not None)
        same_plan &= plan.clock is None or plan.clock.given == check_season_length(self.season_length)
        if not (family.settings == plan.family.settings and same_plan and plan.schema.has_roles(self._roles())):
            first, *others = (role.setting for role in ROLES.values())
            raise ValueError(
                f"{'ordered' if family.of_classes else 'loss, power'}, keep_rows, missing, nonlinear, season_length, "
                f"monotone, group_slopes, {', '.join(others)} and {first} cannot change between calls to partial_fit: "
                "call fit"
            )
        events.step, events.may_learn = learn.bare_step(events.model), True

    def _read_table(self, model: MixedModel | None, schema: Schema, X: Any, task: Any, warns: bool) -> Table:
        if is_ready(X, schema):
            table = Table(X, task, [], NO_NUMBERS)
        else:
            centres = _centres(model) if model and schema is model.schema else None
            table = read_table(schema, X, task, type(self).__name__, warns, centres)
        if warns and model and schema.groups:
            for message in near_misses(model, table.groupings):
                warn(message)
        if table.task is not None:
            return table
        known = [] if model is None else model.store.index.ids
        if len(known) > 1:
            raise ValueError(f"the model knows {len(known):,} tasks, so it needs task= (or a task_column)")
        return table._replace(task=known[0] if known else 0)

    def _read_design(
        self, model: MixedModel | None, X: Any, y: Any, task: Any, sample_weight: Any, classes: Any
    ) -> tuple[DataPlan, Design]:
        """The rows of a training call, and a plan that can take them."""
        if model is None:
            check_listed_width(X, self._roles())
        X, ready = _cells(X), model is not None and is_ready(X, model.schema)
        rows = (ready and len(X)) or count_rows(X)
        weights = read_weights(sample_weight, rows)
        if model is None:
            plan = self._plan(first_schema(X, self._roles(), weights), self._find_classes(y, weights, rows, classes))
        else:
            plan = self._with_new_classes(model.plan, y, weights, rows, classes)
            if not ready and plan.schema.may_grow:
                schema = grown_schema(plan.schema, X, task, weights, type(self).__name__, _centres(model))
                if schema is not plan.schema:
                    check_plan(plan := plan.with_schema(schema), 0)
        table = self._read_table(model, plan.schema, X, task, warns=False)
        if y is not None and not (type(y) is np.ndarray and y.dtype is FLOAT and y.ndim == 1):
            y = as_array(y, "y")
        if y is not None and y.shape == (rows, 1):
            warn(
                "A column-vector y was passed when a 1d array was expected. It was read as y.ravel().",
                sklearn("exceptions").DataConversionWarning,
            )
        y = self._read_target(plan, y, rows, weights, classes)
        design = plan.design(table, y, weights)
        if len(weights):
            WeightSurvey.of(design._replace(weights=weights), plan.family.name).check(is_first=model is None)
        return plan, design

    def _read_candidate(self, model: MixedModel, X: Any, y: Any) -> Design:
        X = read_cells(X)
        has_ids = model.schema.task is not None and X.count == model.schema.count
        table = self._read_table(model, model.schema, X, None if has_ids else 0, warns=True)
        y = self._read_target(model.plan, y, count_rows(X), NO_NUMBERS, None)
        return model.plan.design(table._replace(task=0), y, NO_NUMBERS)

    @writing
    def _learn(
        self,
        anew: bool,
        X: Any,
        y: Any,
        task: Any,
        sample_weight: Any,
        classes: Any,
        decay: float,
        pace: Pace | None = None,
    ) -> Self:
        if self._background and not (pace or anew):
            self._background.learn(self, "_learn", anew, X, y, task, sample_weight, classes, decay)
            return self
        decay = 1.0 if decay == 1.0 else check_number("decay", decay, 1.0)
        if self._exclusively(self._standing) is None or anew:
            expect(EXPECTED)
            options = self._options(0.0 if anew else 1.0)
            plan, design = self._read_design(None, X, y, task, sample_weight, classes)
            warn_if_id_names_a_column(task, plan.schema)
            self._adopt(learn.fit(plan, self._seed(), design, options))
            self._rows_stayed = False
            return self
        events = self._events or self._exclusively(self._find_events)
        if not events.may_learn:
            self._check_unchanged(events)
        plan, design = self._read_design(events.model, X, y, task, sample_weight, classes)
        options = events.paced[pace] if pace else events.options
        return self._become(learn.partial_fit(events.model, plan, design, decay, options))

    def _become(self, model: MixedModel) -> Self:
        if model is not self._state:
            if model.schema.fills and model.scaling is not self._state.scaling and (moved := refilled(model)):
                model = learn.refine(moved, self._options(1.0))
            self._take_over(model)
        return self

    def _take_over(self, model: MixedModel) -> None:
        """`_adopt`, for a model that goes on from this one."""
        super()._adopt(model)

    @writing
    def _adopt(self, state: Any) -> None:
        if self._background:
            self._background.drop()
        self._take_over(state)

    def _caught_up(self) -> MixedModel:
        """The model, once no calibration runs beside it. Call with only the write lock held."""
        if self._background:
            self._background.wait(self)
        return self._exclusively(self._learned)

    def _after_fork(self) -> None:
        super()._after_fork()
        if self._background:
            self._background.drop()

    def _learn_one(self, row: Any, y: Any, task: Any, classes: Any, decay: float, pace: Pace | None = None) -> Self:
        """Call with the write lock held."""
        if self._background is not None and pace is None:
            self._background.learn(self, "_learn_one", row, y, task, classes, decay)
            return self
        events = self._events
        if events is None or events.store.undo is not None:
            events = self._exclusively(self._find_events) if self._state is not None else None
        if events is None or classes is not None or (design := events.design(row, y, task)) is None:
            if np.ndim(y):
                raise ValueError(f"y must be one value, but has shape {np.shape(y)}: for several rows call partial_fit")
            cells = row_cells(row, events.model.schema if events else None)
            return self._learn(False, cells, [y], task, None, classes, decay, pace)
        if not events.may_learn:
            self._check_unchanged(events)
        decay = 1.0 if decay == 1.0 else check_number("decay", decay, 1.0)
        model, options = events.model, events.options if pace is None else events.paced[pace]
        if events.step is None:
            return self._become(learn.partial_fit(model, model.plan, design, decay, options))
        try:
            with self._lock: model.store.atomically(events.step, model, design, decay, options)  # noqa: E701 # fmt: skip
            return self
        except CalibrationDue:
            pass
        return self._become(learn.with_calibration(model, model.plan, design, decay, options))

    def _find_events(self) -> Events:
        """Call with the lock held."""
        model = self._learned()
        events = self._events or Events(model, self._options(1.0), self.unknown_task)
        self._events = events
        return events

    def _expected_one(self, row: Any, task: Any) -> Any:
        """Call with the lock held."""
        events = self._events
        if events is None or events.store.undo is not None:
            events = self._find_events()
        expected = events.expected(row, task)
        if expected is None:
            scores, model = self._scores(row_cells(row, events.model.schema), task, in_full=False)
            return model.family.expected(scores)[0].tolist()
        return expected

    @writing
    def refine(self) -> Self:
        """Calibrate now: refit the scaling, the noise, k and the basis to all tasks."""
        return self._become(learn.refine(self._caught_up(), self._options()))

    @writing  # so that the model stands still, while readers go on
    def to_onnx(self) -> Any:
        """An `onnx.ModelProto` with one input a column, and the output `prediction`, or `label` and `probabilities`.

        It needs the extra `onnx`, and serving it only an ONNX runtime. A model with a `time_column` is refused.
        """
        self._caught_up()
        rule = check_choice("unknown_task", self.unknown_task, _UNKNOWN_TASK)
        return to_graph(self._exclusively(self._all_tasks), rule)

    def _forget(self, task: Any) -> None:
        model = self._caught_up()
        self._become(learn.forget(model, self._exclusively(model.store.index.slot_of, task), self._options(1.0)))

    @property
    @locked
    def recent_error_(self) -> float:
        """The error of a stream's last thousand rows or so, each predicted before it was learned.

        It is the root mean square, or for classes the log loss. It is NaN until a second call brings rows.
        """
        return track_record.recent_error(self._learned())

    def _read_query(self, X: Any, task: Any) -> tuple[MixedModel, Table, np.ndarray]:
        """Rows to predict, and their tasks' slots: one a row, or one for all. Call with the lock held."""
        model = self._learned()
        table = self._read_table(model, model.schema, _cells(X), task, warns=True)
        slots, unknown = model.store.index.find(table.task, len(table.features) or count_rows(X))
        if unknown and check_choice("unknown_task", self.unknown_task, _UNKNOWN_TASK) in ("warn", "error"):
            message = model.store.index.describe_unknown(unknown)
            if self.unknown_task == "error":
                raise UnknownTaskError(message)
            warn(f"{message}: using the population's model{_FALLS_SHORT * isinstance(model.family, LogLink)}")
        return model, table, slots

    @locked
    def _scores(self, X: Any, task: Any, in_full: bool) -> tuple[list[Posteriors], Any]:
        model, table, slots = self._read_query(X, task)
        return self._score_table(model, table, slots, in_full), model

    def _score_table(self, model: MixedModel, table: Table, slots: np.ndarray, in_full: bool) -> list[Posteriors]:
        scores = score_rows(model, table, slots, in_full, count_threads(self.n_jobs))
        return averaged(model, table, slots, scores) if self.unknown_task == "average" else scores

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "learn"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    def __repr__(self, *args: Any, **kwargs: Any) -> str:
        return super().__repr__(*args, **kwargs) + self._summary_of_state()

    def _not_fitted(self, message: str) -> Exception:
        return sklearn("exceptions").NotFittedError(message)

    def _first_call(self, X: Any, y: Any, task: Any) -> tuple[Any, dict[str, Any]]:
        if task is None:
            task = self._read_table(None, first_schema(X, self._roles()), X, None, warns=False).task
        classes = self._find_classes(y, NO_NUMBERS, len(y), None) if self._state is None else None
        return task, {} if classes is None else {"classes": classes}

    def _parameters(self) -> dict[str, Any]:
        return self.get_params(deep=False)

    def _from_parameters(self, parameters: dict[str, Any]) -> None:
        self.__init__(**parameters)  # type: ignore[misc]

    def _export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        if self._state is not None:
            self._caught_up()
        return super()._export()

    def _export_state(self, state: MixedModel) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        details, arrays = archive.export(state)
        return details if state.plan.keep_rows else details | {"rows_stayed": self._rows_stayed}, arrays

    def _restore_state(
        self, schema: Schema, classes: Any, index: Any, details: dict[str, Any], saved: Any
    ) -> MixedModel:
        model = archive.restore(schema, classes, index, details, saved)
        may_have = self.keep_rows is True and not model.plan.keep_rows and model.family.traits.is_quadratic
        self._rows_stayed = check_flag("rows_stayed", details.get("rows_stayed", may_have))  # older files do not say
        if model.family.of_classes != hasattr(self, "predict_proba"):
            raise ValueError("its kind does not match its loss")
        return model
