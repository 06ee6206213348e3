"""What an estimator with a clock shows of it, and its forecasts."""

from typing import Any, NamedTuple

import numpy as np

from .._facade.inspection import check_coverage
from .._facade.model import locked
from .._input.checks import check_integer
from .._input.frames import FrameCells, read_cells
from .._input.schema import Table
from .._mixed.model import MixedModel
from .._mixed.predict import ahead
from .._mixed.predict.rows import score_rows
from .._mixed.stream import track_record


class Course(NamedTuple):
    """One task's kept rows and their fit, for a plot."""

    times: np.ndarray
    y: np.ndarray
    fitted: np.ndarray


def _whole(number: float) -> Any:
    return int(number) if number % 1 == 0 else number


class Clocked:
    _learned: Any

    @property
    @locked
    def time_step_(self) -> Any:
        """The commonest gap between a task's times: a NumPy duration, or for numbers a number. None with no clock."""
        model = self._learned()
        if (clock := model.plan.clock) is None or model.schema.time_kind == "number":
            return clock and _whole(clock.step)
        if clock.by_month:
            return np.timedelta64(int(clock.step), "M")
        step = np.timedelta64(round(clock.step * 86_400e3), "ms")
        return next(own for unit in ("D", "h", "m", "s", "ms") if (own := step.astype(f"m8[{unit}]")) == step)

    @property
    @locked
    def season_lengths_(self) -> tuple[Any, ...]:
        """In steps. A season counts once the rows span a quarter more than its length."""
        clock = self._learned().plan.clock
        return tuple(map(_whole, clock.lengths)) if clock else ()


class Forecaster:
    _all_tasks: Any
    _read_table: Any
    _score_table: Any

    def forecast(self, horizon: int, X: Any = None, *, coverage: float = 0.9) -> dict[str, Any]:
        """Each task at each of the `horizon` steps after the latest time learned, as a dict of columns.

        The columns are `task`, `time`, `prediction`, `lower` and `upper`. A model with features or an exposure needs
        their future values in X, whose rows are matched by task and time. X may leave out the groupings, and any task
        that has no row at the latest time.
        """
        return self._forecast(horizon, X, coverage)

    def _rows_ahead(self, model: MixedModel, wanted: ahead.Ahead, X: Any) -> tuple[ahead.Ahead, Table]:
        schema, absent = model.schema, []
        if X is None:
            if unknowns := ahead.unknowns(model):
                raise ValueError(
                    f"a forecast needs the future values of the columns {unknowns[:20]}: pass X, with a row for each "
                    "task and step"
                )
            return wanted, ahead.bare_rows(model, wanted)
        if schema.task is None and len(model.store) > 1:
            raise ValueError(
                "a forecast matches the rows of X by task and time, so the model needs a task_column. With task=, "
                "call predict or predict_interval on the future rows"
            )
        if isinstance(cells := read_cells(X), FrameCells) and schema.names:
            absent = [g for g, c in enumerate(schema.groups) if schema.name(c) not in (cells.names or ())]
            cells = cells.padded([schema.name(schema.groups[g]) for g in absent])
        table = self._read_table(model, schema, cells, None, warns=True)
        owners = np.broadcast_to(model.store.index.find(table.task, cells.rows)[0], cells.rows)
        return ahead.matched_rows(model, wanted, table, owners, absent)

    @locked
    def _forecast(self, horizon: int, X: Any, coverage: float, tasks: list[Any] | None = None) -> dict[str, Any]:
        horizon, coverage, model = check_integer("horizon", horizon, 1), check_coverage(coverage), self._all_tasks()
        if not model.paths:
            raise ValueError("a forecast needs a model with a time_column")
        index = model.store.index
        slots = np.array(range(len(index.ids)) if tasks is None else list(map(index.slot_of, tasks)), np.int64)
        (slots, steps), table = self._rows_ahead(model, ahead.Ahead.of(model, slots, horizon), X)
        (scores,) = self._score_table(model, table, slots.repeat(horizon), True)
        lower, upper = model.family.interval(track_record.widened(model, scores, coverage), coverage).T.copy()
        times = np.tile(ahead.times_at(model, model.paths.clock.stamps(steps)), len(slots))
        ids = [index.ids[slot] for slot in slots.tolist() for _ in range(horizon)]
        return {
            "task": ids,
            "time": times,
            "prediction": model.family.expected([scores]),
            "lower": lower,
            "upper": upper,
        }

    @locked
    def _courses(self, tasks: list[Any]) -> tuple[str, list[Course]]:
        """With the name of the time column."""
        model, courses = self._all_tasks(), []
        for slot in map(model.store.index.slot_of, tasks):
            table, y = ahead.kept_rows(model, slot)
            fitted = (
                model.family.expected(score_rows(model, table, np.array([slot], np.int64), False, 1)) if len(y) else y
            )
            courses.append(Course(ahead.times_at(model, table.features[:, -1]), y, fitted))
        return str(model.schema.name(model.schema.time)) if model.schema.names else "time", courses
