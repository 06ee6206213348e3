"""What a fitted estimator shows of itself."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._facade.inspection import Inspectable
from .._facade.model import locked
from .._input.checks import check_number
from .._mixed import population
from .._mixed.report import MixedReport


def check_coverage(coverage: Any) -> float:
    if not 0 < check_number("coverage", coverage, most=1.0) < 1:
        raise ValueError(f"coverage must be strictly between 0 and 1, not {coverage!r}")
    return float(coverage)


class FittedAttributes(Inspectable):
    _view = MixedReport

    @locked
    def _per_class(self, read: Callable[[MixedReport, int], Any], axis: int | None = None) -> Any:
        """`read(report, h)` of the one linear model, or of each class's: a list, or an array stacked along `axis`."""
        model = self._learned()
        values = [read(MixedReport(model), h) for h in range(len(model.effects))]
        return values[0] if len(values) == 1 else values if axis is None else np.stack(values, axis)

    def _head(self, label: Any) -> int:
        classes = self._learned().classes
        if classes is None or len(classes) == 2:
            return 0
        if label not in (labels := classes.tolist()):
            raise ValueError(f"label must be one of the classes {labels}, not {label!r}")
        return labels.index(label)

    @locked
    def population_table(self, *, coverage: float = 0.95, label: Any = None) -> dict[str, Any]:
        """The population's coefficients and the spread around them, as a dict of columns.

        The columns are `term`, `estimate`, `se`, `lower`, `upper` and `sd`. The terms are "intercept", each of
        `feature_names_`, "group[COLUMN]" for each grouping, and "noise". `sd` is the spread between tasks, between
        levels, or of the noise. A cell with no meaning is NaN. Past two classes, `label` picks one.
        """
        return population.population_table(self._learned(), self._head(label), check_coverage(coverage))

    @locked
    def group_table(self, column: Any, *, coverage: float = 0.95, label: Any = None) -> dict[str, Any]:
        """The levels of one of `group_columns`, as the columns `level`, `rows`, `effect`, `se`, `lower` and `upper`."""
        schema = self._learned().schema
        names = [schema.name(c) for c in schema.groups]
        if column not in names and isinstance(column, int | np.integer) and -schema.count <= column < schema.count:
            column = schema.name(int(column) % schema.count)
        if column not in names:
            raise ValueError(f"column must be one of the group_columns {names}, not {column!r}")
        return population.group_table(self._learned(), names.index(column), self._head(label), check_coverage(coverage))

    @property
    def feature_names_(self) -> list[str]:
        """What each column of `coef_` stands for. A level of a categorical column reads "column=level"."""
        return self._look(lambda learned: learned.feature_names())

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
        return self._per_class(MixedReport.codes)

    @property
    def coef_(self) -> np.ndarray:
        """Each task's coefficients, as (tasks, features), or (tasks, classes, features) past two classes."""
        return self._per_class(lambda report, h: report.thetas(h)[:, :-1], axis=1)

    @property
    def intercept_(self) -> np.ndarray:
        """Each task's intercept."""
        return self._per_class(lambda report, h: report.thetas(h)[:, -1], axis=1)

    @property
    def population_coef_(self) -> np.ndarray:
        """The coefficients of a task never seen."""
        return self._per_class(lambda report, h: report.population(h)[:-1], axis=0)

    @property
    def population_intercept_(self) -> Any:
        """The intercept of a task never seen."""
        return self._per_class(lambda report, h: float(report.population(h)[-1]), axis=0)

    @property
    @locked
    def feature_importances_(self) -> np.ndarray:
        """For each column of X, how far it typically moves a score. An id or an exposure counts as the largest.

        Unlike `coef_` it lines up with X, so pass `importance_getter="feature_importances_"` to `SelectFromModel`.
        """
        return MixedReport(self._learned()).importances()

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
