"""The columns that a model was trained on, and the features that they become.

`survey` learns a schema, `table` and `one_row` read X by its `encoding`, and `description` saves it.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from .._runtime.errors import warn
from .ids import Groups
from .roles import Roles

_GAP = "(missing)"


class Source(NamedTuple):
    """Where a feature comes from. A gap is of the kind "gap" in every column, a categorical one too."""

    column: int
    level: Any
    kind: str  # "number", "level", "gap" or "time"


class Table(NamedTuple):
    """X, taken apart by role."""

    features: np.ndarray
    task: Any
    groupings: list[Groups]  # the groupings, then the wide categories
    exposures: np.ndarray  # empty if there are none


class Measure(NamedTuple):
    """How a column of numbers or times becomes a feature."""

    at: int
    holding: str  # "number", "date" or "duration"
    fill: float | None  # None until a gap is learned
    gap_at: int  # the feature that marks a gap, if there is a fill


class Encoding(NamedTuple):
    """The one plan by which rows are read, many or one. Its keys are positions of columns."""

    sources: list[Source]
    columns: list[int]  # all that hold features, wide ones too
    measures: dict[int, Measure]
    numbers: dict[int, int]  # the feature of each measure that is no time
    categories: dict[int, dict[Any, int]]  # each level's feature
    blanks: dict[int, int]  # the feature that marks their gaps
    groupings: dict[int, set[Any] | None]  # the groupings, which take any level, then the wide categories with theirs
    places: list[str]  # what to call each column in an error


@dataclasses.dataclass(frozen=True)
class Schema(Roles):
    """Columns go by position. One with no role and no entry below is a feature of plain numbers.

    The time column's stamps travel as a last feature, which gets no slope and is never shown.
    """

    levels: dict[int, list[Any]] = dataclasses.field(default_factory=dict)  # None is the level of gaps
    wide: tuple[int, ...] = ()  # categories whose levels are not features
    clocks: dict[int, str] = dataclasses.field(default_factory=dict)  # "date" or "duration"
    fills: dict[int, float] = dataclasses.field(default_factory=dict)  # of the numbers and times that had gaps
    blank: tuple[int, ...] = ()  # all gaps so far, so each has only its indicator
    zones: dict[int, str] = dataclasses.field(default_factory=dict)  # of the dates that first came with one
    time_kind: str = "number"  # or "date" or "duration"
    time_zone: str | None = None

    def __post_init__(self) -> None:
        for g, c in self.slopes:
            if c in self.levels:
                raise ValueError(
                    f"{self.slope_place(g, c)} holds categories, which have no one slope: give a column of 0 and 1 for "
                    f"each contrast, or add a column of its pairs with {self.name(g)!r} to group_columns"
                )
        for c, _ in self.monotone:
            if c in self.levels:
                raise ValueError(
                    f"monotone: {self.name(c)!r} holds categories, which have no slope: give their ranks as numbers"
                )

    @functools.cached_property
    def features(self) -> int:
        """Without the `encoding`, so that too many are refused at once."""
        levels = sum(len(levels) for c, levels in self.levels.items() if c not in self.wide)
        return self.count - len(self.apart) - len(self.levels) + levels + len(self.fills)

    @property
    def shown(self) -> int:
        """The features that have a slope."""
        return self.features - (self.time is not None)

    @property
    def dates(self) -> list[int]:
        """The columns that hold them."""
        kinds = self.clocks if self.time is None else self.clocks | {self.time: self.time_kind}
        return [c for c, kind in kinds.items() if kind == "date"]

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether X is the features as they are."""
        return not (self.apart or self.levels or self.clocks or self.fills or self.blank or self.time is not None)

    @functools.cached_property
    def may_grow(self) -> bool:
        """Whether later rows may bring names, levels or gaps."""
        return self.names is None or bool(self.levels) or self.learns_missing

    @functools.cached_property
    def encoding(self) -> Encoding:
        columns = [c for c in range(self.count) if c not in self.apart and c != self.time]
        groupings = dict.fromkeys(self.groups) | {c: set(self.levels[c]) for c in self.wide}
        places = [f"X, column {self.name(c)!r}" for c in range(self.count)]
        plan = Encoding([], columns, {}, {}, {}, {}, groupings, places)
        for c in columns:
            at = len(plan.sources)
            if c in self.blank:
                plan.blanks[c] = at
                plan.sources.append(Source(c, None, "gap"))
            elif c not in self.levels:
                plan.measures[c] = Measure(at, self.clocks.get(c, "number"), self.fills.get(c), at + 1)
                plan.sources.extend(Source(c, None, kind) for kind in ("number", "gap")[: 1 + (c in self.fills)])
                if c not in self.clocks:
                    plan.numbers[c] = at
            elif c not in self.wide:
                plan.categories[c] = {level: at + j for j, level in enumerate(self.levels[c])}
                plan.sources.extend(Source(c, level, "gap" if level is None else "level") for level in self.levels[c])
        if self.time is not None:
            plan.sources.append(Source(self.time, None, "time"))
        return plan

    def sources(self) -> list[Source]:
        """One for each feature. A grown schema has the old ones in the same order."""
        return list(self.encoding.sources)

    def source_names(self) -> list[Any]:
        """For each feature, what to call its column in an error."""
        return [self.name(source.column) for source in self.encoding.sources]

    def feature_names(self) -> list[str]:
        def name(c: int, level: Any, kind: str) -> str:
            stem = f"x{c}" if self.names is None else str(self.names[c])
            if kind != "level":
                return stem if kind == "number" else f"{stem}={_GAP}"
            return f"{stem}={level!r}" if self.learns_missing and level == _GAP else f"{stem}={level}"

        return [name(*source) for source in self.encoding.sources[: self.shown]]


def warn_if_id_names_a_column(task: Any, columns: Schema) -> None:
    if isinstance(task, str) and task in (columns.names or ()):
        warn(
            f"task={task!r} puts all rows in one task of that name, and the column {task!r} is a feature. If that "
            f"column holds the ids, drop it from X and pass it as task, or give an estimator task_column={task!r}"
        )
