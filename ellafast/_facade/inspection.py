"""Looking inside a model: a table of its tasks, and which tasks are alike."""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any, ClassVar, TypeVar

import numpy as np

from .._input.checks import check_integer, check_number
from .learned import CoefficientReport, Learned
from .model import Model, locked

Result = TypeVar("Result")

_ODD_FROM = 5.0  # robust standard deviations


def check_coverage(coverage: Any) -> float:
    if not 0 < check_number("coverage", coverage, most=1.0) < 1:
        raise ValueError(f"coverage must be strictly between 0 and 1, not {coverage!r}")
    return float(coverage)


def _odd(misfits: np.ndarray) -> np.ndarray:
    roots = np.cbrt(misfits)  # the cube root of a chi-squared number is nearly normal
    middle = np.median(roots) if len(roots) else 0.0
    spread = 1.4826 * np.median(np.abs(roots - middle)) if len(roots) else 0.0
    return roots > middle + _ODD_FROM * max(spread, 0.1 * middle)


class Inspectable(Model):
    _view: ClassVar[type[Learned]]

    @locked
    def _look(self, read: Callable[[Learned], Result]) -> Result:
        return read(self._view(self._all_tasks()))

    @locked
    def _coefficients(self) -> tuple[list[Any], list[str], list[CoefficientReport]]:
        """The tasks, the coefficients' names, and a report on each linear model."""
        learned = self._view(self._all_tasks())
        reports = learned.coefficients()
        return learned.tasks(), [*learned.feature_names(), "(intercept)"][: reports[0].thetas.shape[1]], reports

    @locked
    def task_table(self, *, coverage: float | None = None) -> dict[str, Any]:
        """One row a task, as a dict of columns that pandas and Polars take.

        The columns are `task`, `rows`, `coef[name]` for each feature and the intercept, `se[name]` on
        the estimators, `code[i]`, `misfit` and `odd`. `misfit` says how badly the basis explains the
        task, and `odd` marks those far above the rest. With more than two classes, the names of the
        coefficients and codes end in the class, and the misfit is summed.

        The estimators add `recent_error`, the task's own `recent_error_`, and `drifting` where that is well above
        what the model expects. A `coverage` such as 0.95 adds `lower[name]` and `upper[name]`.
        """
        (tasks, names, models), rows = self._coefficients(), self._look(Learned.rows_seen)
        table: dict[str, Any] = {"task": tasks, "rows": rows}
        for report in models:
            suffix = "" if report.label is None else f"[{report.label}]"
            lower = upper = None
            if coverage is not None:
                if report.errors is None:
                    raise ValueError("coverage needs standard errors, which only ELLARegressor and ELLAClassifier have")
                reach = -NormalDist().inv_cdf((1 - check_coverage(coverage)) / 2) * report.errors
                lower, upper = report.thetas - reach, report.thetas + reach
            for prefix, keys, values in [
                ("coef", names, report.thetas),
                ("se", names, report.errors),
                ("lower", names, lower),
                ("upper", names, upper),
                ("code", range(report.codes.shape[1]), report.codes),
            ]:
                for key, column in zip(keys, () if values is None else np.ascontiguousarray(values.T)):
                    name = f"{prefix}[{key}]{suffix}"
                    while name in table:  # such as the columns 1 and "1"
                        name += "'"
                    table[name] = column
        misfits = np.sum([report.misfits for report in models], axis=0)
        table |= {"misfit": misfits, "odd": _odd(misfits) | self._look(lambda learned: learned.flagged())}
        return table | self._look(lambda learned: learned.more_columns())

    @locked
    def similar_tasks(self, task: Any, n: int = 5) -> dict[Any, float]:
        """The `n` other tasks whose models are nearest to this one's, nearest first.

        The distance is the root mean square difference of two models' scores on typical rows.
        """
        check_integer("n", n, 1)
        state = self._all_tasks()
        index = state.store.index
        slot = index.slot_of(task)
        distances = np.sqrt(np.maximum(self._view(state).score_gaps(slot), 0))
        nearest = [other for other in np.argsort(distances, kind="stable")[: n + 1].tolist() if other != slot]
        return {index.ids[other]: float(distances[other]) for other in nearest[:n]}
