"""What a fitted estimator shows of itself."""

import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from .._facade.inspection import Inspectable, check_coverage
from .._facade.model import locked
from .._input.checks import NO_NUMBERS, count_threads
from .._input.frames import read_cells
from .._input.libraries import take_rows
from .._input.lookup import position_of
from .._mixed.explain.importances import importances
from .._mixed.report import effect, population
from .._mixed.report.summary import MixedReport
from .._mixed.report.task_fit import TaskFit, task_fit
from ._notebook import summary_html
from ._sklearn import sklearn

__all__ = ["FittedAttributes", "check_coverage"]

_MOST_CLASSES = 10  # in a notebook's summary


def _is_selecting() -> bool:
    """A selector has no other way to learn which columns must stay, and programs rely on it keeping them."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(None))
    return any(module.startswith("sklearn.feature_selection") for module in modules)


class FittedAttributes(Inspectable):
    _view = MixedReport
    n_jobs: int | None

    @locked
    def _per_class(
        self, read: Callable[[MixedReport, int], Any], axis: int | None = None, of_tasks: bool = False
    ) -> Any:
        """`read(report, h)` of the one linear model, or of each class's: a list, or an array stacked along `axis`."""
        model = self._all_tasks() if of_tasks else self._learned()
        values = [read(MixedReport(model), h) for h in range(len(model.effects))]
        return values[0] if len(values) == 1 else values if axis is None else np.stack(values, axis)

    def _head(self, label: Any) -> int:
        return self._class_position(label) if len(self._learned().effects) > 1 else 0

    @locked
    def population_table(self, *, coverage: float = 0.95, label: Any = None) -> dict[str, Any]:
        """The population's coefficients and the spread around them, as a dict of columns.

        The columns are `term`, `estimate`, `se`, `lower`, `upper` and `sd`. The terms are "intercept", each of
        `feature_names_`, "group[COLUMN]" for each grouping with "group[COLUMN][FEATURE]" for each of its slopes, and
        "noise". `sd` is the spread between tasks, between levels, or of the noise. A loss's own figures follow:
        "dispersion", "power", "theta" or "threshold[A|B]". A cell with no meaning is NaN. For a softmax, `label`
        picks a class.
        """
        return population.population_table(self._all_tasks(), self._head(label), check_coverage(coverage))

    @locked
    def group_table(self, column: Any, *, coverage: float = 0.95, label: Any = None) -> dict[str, Any]:
        """The levels of one of `group_columns`, as the columns `level`, `rows`, `effect`, `se`, `lower` and `upper`.

        Each of its `group_slopes` adds `coef[FEATURE]`, by which a level's slope exceeds the population's, and
        `se[FEATURE]`. The effect is then the one where those features are zero.
        """
        schema = self._learned().schema
        names = [schema.name(c) for c in schema.groups]
        if column not in names and isinstance(column, int | np.integer) and -schema.count <= column < schema.count:
            column = schema.name(int(column) % schema.count)
        if column not in names:
            raise ValueError(f"column must be one of the group_columns {names}, not {column!r}")
        return population.group_table(self._learned(), names.index(column), self._head(label), check_coverage(coverage))

    def _class_position(self, label: Any) -> int:
        """Of two classes, the second unless `label` says otherwise."""
        classes = self._learned().classes
        if classes is None and label is not None:
            raise ValueError(f"label={label!r} picks a class, but a regressor has none")
        if classes is None or (len(classes) == 2 and label is None):
            return 1
        if label not in (labels := classes.tolist()):
            raise ValueError(f"label must be one of the classes {labels}, not {label!r}")
        return labels.index(label)

    @locked
    def _effects(self, column: Any, tasks: list[Any], label: Any) -> tuple[str, Any, np.ndarray]:
        """A column's name and values, and a row of predictions for each task. None is the population."""
        model = self._all_tasks()
        c, position = position_of(model.schema, column), self._class_position(label)
        slots = [-1 if task is None else model.store.index.slot_of(task) for task in tasks]
        name = f"x{c}" if model.schema.names is None else str(model.schema.names[c])
        return name, *effect.effects(model, c, slots, position, count_threads(self.n_jobs))

    @locked
    def _meaning(self, label: Any, target: Any = "prediction", per_unit: bool = False) -> str:
        """What to call a prediction on an axis."""
        model = self._learned()
        if model.classes is not None:
            return f"probability of {model.classes[self._class_position(label)]}"
        exposure = model.schema.exposure if per_unit else None
        return str(target) if exposure is None else f"{target} per unit of {model.schema.name(exposure)}"

    @locked
    def _task_fit(self: Any, task: Any, X: Any, y: Any, column: Any, label: Any, coverage: float) -> TaskFit:
        model = self._all_tasks()
        schema, index, cells = model.schema, model.store.index, read_cells(X)
        slot, position = index.slot_of(task), self._class_position(label)
        c = None if column is None else position_of(schema, column)
        has_ids = schema.task is not None and cells.count == schema.count
        table = self._read_table(model, schema, cells, None if has_ids else task, warns=not has_ids)
        y = self._read_target(model.plan, y, cells.rows, NO_NUMBERS, None)
        if has_ids:
            rows = np.flatnonzero(index.find(table.task, cells.rows)[0] == slot)
            if len(rows):
                table = self._read_table(model, schema, take_rows(X, rows), None, warns=True)
            y = y[rows]
        if not len(y):
            raise ValueError(f"X has no rows of task {task!r}")
        return task_fit(model, table, y, slot, c, position, coverage)

    def effect(self, column: Any, task: Any = None, *, label: Any = None) -> dict[str, Any]:
        """The prediction along one column of X, as the columns `value` and `prediction`.

        It is a task's, or with none the population's, averaged over one fixed sample of the other columns. Numbers
        and dates get up to 50 values, and a category each of its levels. With an exposure, the prediction is per
        unit. A classifier's is the probability of `label`, which of two classes is by default the second.
        """
        _, values, predictions = self._effects(column, [task], label)
        return {"value": values, "prediction": predictions[0]}

    @locked
    def _summary_html(self) -> str:
        report = MixedReport(model := self._all_tasks())
        labels = [None] if len(model.effects) == 1 else model.classes.tolist()
        tables = {label: self.population_table(label=label) for label in labels[:_MOST_CLASSES]}
        facts: dict[str, Any] = {"tasks": f"{len(model.store):,}", "rows": f"{report.rows_seen().sum():,}"}
        facts |= {} if len(labels) == 1 else {"classes": len(labels)}
        facts["k"] = ", ".join(str(report.components(h)) for h in range(len(tables)))
        first, title = tables[labels[0]], " ".join(repr(self).removesuffix(self._summary_of_state()).split())
        if model.family.has_noise:
            facts["noise"] = float(dict(zip(first["term"], first["sd"]))["noise"])
        return summary_html(title, facts, tables, len(first["term"]) - len(report.feature_names()) - 1)

    @locked
    def _has_summary(self) -> bool:
        return self._state is not None and len(self._state.store) > 0 and sklearn().get_config()["display"] == "diagram"

    @property
    def _repr_html_(self) -> Callable[[], str]:
        """A property, as in scikit-learn, so that `set_config(display="text")` takes it away."""
        return self._summary_html if self._has_summary() else super()._repr_html_  # type: ignore[misc]

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if self._has_summary():
            return {"text/plain": repr(self), "text/html": self._summary_html()}
        return super()._repr_mimebundle_(**options)  # type: ignore[misc]

    @property
    @locked
    def feature_names_(self) -> list[str]:
        """What each column of `coef_` stands for. A level of a categorical column reads "column=level"."""
        return MixedReport(self._learned()).feature_names()

    @property
    def n_components_(self) -> Any:
        """The k that the data chose."""
        return self._per_class(MixedReport.components)

    @property
    def basis_(self) -> Any:
        """L in the user's units, as (features + 1, k). The intercept is the last row."""
        return self._per_class(MixedReport.basis)

    @property
    def codes_(self) -> Any:
        """Each task's code on today's basis, as (tasks, k)."""
        return self._per_class(MixedReport.codes, of_tasks=True)

    @property
    def coef_(self) -> np.ndarray:
        """Each task's coefficients, as (tasks, features), or for a softmax (tasks, classes, features)."""
        return self._per_class(lambda report, h: report.thetas(h)[:, :-1], axis=1, of_tasks=True)

    @property
    def intercept_(self) -> np.ndarray:
        """Each task's intercept."""
        return self._per_class(lambda report, h: report.thetas(h)[:, -1], axis=1, of_tasks=True)

    @property
    def population_coef_(self) -> np.ndarray:
        """The coefficients of a task never seen."""
        return self._per_class(lambda report, h: report.population(h)[:-1], axis=0)

    @property
    def population_intercept_(self) -> Any:
        """The intercept of a task never seen."""
        return self._per_class(lambda report, h: float(report.population(h)[-1]), axis=0)

    @property
    def task_covariance_(self) -> np.ndarray:
        """How the tasks' intercept and coefficients vary together: the intercept first, and then `feature_names_`.

        Its diagonal is the square of `sd` in `population_table`. A softmax has one for each class, on a first axis.
        """
        return self._per_class(lambda report, h: population.task_covariance(report.model, h), axis=0, of_tasks=True)

    @property
    @locked
    def feature_importances_(self) -> np.ndarray:
        """For each column of X, how far it typically moves a score: about the spread of its part in `explain`.

        Unlike `coef_` it lines up with X, so pass `importance_getter="feature_importances_"` to `SelectFromModel`. To
        scikit-learn's selectors alone, an id, the time or an exposure counts as the largest: the model needs them.
        """
        sizes, schema = importances(self._all_tasks()), self._learned().schema
        if _is_selecting():
            needed = [c for c in range(schema.count) if c not in schema.encoding.columns]
            sizes[needed] = sizes[schema.encoding.columns].max(initial=0.0)
        return sizes

    @property
    @locked
    def n_features_in_(self) -> int:
        """The columns of X, the task's included."""
        return self._learned().schema.count

    @property
    @locked
    def feature_names_in_(self) -> np.ndarray:
        """The names of X's columns, if they are all text."""
        names = self._learned().schema.names
        if names is None or not all(isinstance(name, str) for name in names):
            raise AttributeError("feature_names_in_ needs a frame whose columns are named by text")
        return np.array(names, dtype=object)
