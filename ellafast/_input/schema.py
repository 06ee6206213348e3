"""The columns that a model was trained on: their roles, their features, and how X is read by them."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from .._runtime.errors import InputTypeError, warn
from .._runtime.limits import MAX_D, check_sizes
from .checks import FLOAT, NO_NUMBERS, as_floats, check_finite, check_room
from .columns import (
    CLOCKS,
    check_not_numbers,
    holding_of,
    read_exposures,
    read_groups,
    read_levels,
    read_measures,
    read_plain_numbers,
    sorted_levels,
    values_of,
    zone_of,
)
from .fills import fill_of
from .frames import Cells, count_rows, listed_width, read_cells
from .ids import Groups
from .libraries import frame_library, take_rows
from .roles import NO_ROLES, Roles, check_one_role_each, placed
from .survey import Finding, merge_findings, survey_levels, survey_measures

__all__ = ["Cells", "Roles", "Schema", "Source", "Table", "count_rows", "read_cells", "take_rows"]

MOST_ENCODED = 100  # a category with more levels than this in the first call is wide
_GAP = "(missing)"


class Source(NamedTuple):
    """Where a feature comes from. A gap is of the kind "gap" in every column, a categorical one too."""

    column: int
    level: Any
    kind: str  # "number", "level" or "gap"


class Table(NamedTuple):
    """X, taken apart by role."""

    features: np.ndarray
    task: Any
    groupings: list[Groups]  # the groupings, then the wide categories
    exposures: np.ndarray  # empty if there are none


class _Plan(NamedTuple):
    """The features, laid out once for all calls."""

    sources: list[Source]
    columns: list[int]  # all that hold features, wide ones too
    numbers: list[int]  # those of plain numbers
    at: dict[int, int]  # the feature of each column of numbers or times
    gap_at: dict[int, int]
    level_at: dict[int, dict[Any, int]]  # -1 in a wide column
    is_plain: bool  # X is the features as they are


def warn_if_id_names_a_column(task: Any, columns: "Schema") -> None:
    if isinstance(task, str) and task in (columns.names or ()):
        warn(
            f"task={task!r} puts all rows in one task of that name, and the column {task!r} is a feature. If that "
            f"column holds the ids, drop it from X and pass it as task, or give an estimator task_column={task!r}"
        )


def _check_features(features: int) -> None:
    if features >= MAX_D:
        check_sizes(features + 1, 1, 0, "max_components")


@dataclasses.dataclass(frozen=True)
class Schema:
    """Columns go by position. One with no role and no entry below is a feature of plain numbers."""

    count: int
    names: list[Any] | None
    task: int | None = None
    levels: dict[int, list[Any]] = dataclasses.field(default_factory=dict)  # None is the level of gaps
    groups: tuple[int, ...] = ()
    shared: tuple[int, ...] = ()
    exposure: int | None = None
    learns_missing: bool = False
    wide: tuple[int, ...] = ()  # categories whose levels are not features
    clocks: dict[int, str] = dataclasses.field(default_factory=dict)  # "date" or "duration"
    fills: dict[int, float] = dataclasses.field(default_factory=dict)  # of the numbers and times that had gaps
    blank: tuple[int, ...] = ()  # all gaps so far, so each has only its indicator
    zones: dict[int, str] = dataclasses.field(default_factory=dict)  # of the dates that first came with one

    # Between `first` and the first `grown_by` or `merged`. Never saved.
    is_fresh: bool = dataclasses.field(default=False, compare=False, repr=False)
    findings: dict[int, Finding] | None = dataclasses.field(default=None, compare=False, repr=False)  # of a partition

    # What the columns are

    def name(self, position: int) -> Any:
        return position if self.names is None else self.names[position]

    def _place(self, position: int) -> str:
        return f"X, column {self.name(position)!r}"

    def _holding(self, position: int) -> str | None:
        if position in self.blank:
            return None
        return "category" if position in self.levels else self.clocks.get(position, "number")

    def _sources_of(self, c: int) -> list[Source]:
        if c in self.levels:
            levels = [] if c in self.wide else self.levels[c]
            return [Source(c, level, "gap" if level is None else "level") for level in levels]
        kinds = ["gap"] if c in self.blank else ["number", "gap"] if c in self.fills else ["number"]
        return [Source(c, None, kind) for kind in kinds]

    @functools.cached_property
    def _plan(self) -> _Plan:
        others = {self.task, self.exposure, *self.groups}
        columns = [c for c in range(self.count) if c not in others]
        sources = [source for c in columns for source in self._sources_of(c)]
        at, gap_at = ({s.column: f for f, s in enumerate(sources) if s.kind == kind} for kind in ("number", "gap"))
        level_at = {c: dict.fromkeys(levels, -1) for c, levels in self.levels.items()}
        for f, source in enumerate(sources):
            if source.column in level_at:
                level_at[source.column][source.level] = f
        numbers = [c for c in at if c not in self.clocks]
        return _Plan(sources, columns, numbers, at, gap_at, level_at, len(numbers) == len(sources) == self.count)

    @functools.cached_property
    def features(self) -> int:
        others = (self.task is not None) + (self.exposure is not None) + len(self.groups) + len(self.levels)
        levels = sum(len(levels) for c, levels in self.levels.items() if c not in self.wide)
        return self.count - others + levels + len(self.fills)

    @property
    def is_plain(self) -> bool:
        """Whether X is the features as they are."""
        return self._plan.is_plain

    def sources(self) -> list[Source]:
        """One for each feature. A grown schema has the old ones in the same order."""
        return list(self._plan.sources)

    def source_names(self) -> list[Any]:
        """For each feature, what to call its column in an error."""
        return [self.name(source.column) for source in self._plan.sources]

    def feature_names(self) -> list[str]:
        def name(c: int, level: Any, kind: str) -> str:
            stem = f"x{c}" if self.names is None else str(self.names[c])
            if kind != "level":
                return stem if kind == "number" else f"{stem}={_GAP}"
            return f"{stem}={level!r}" if self.learns_missing and level == _GAP else f"{stem}={level}"

        return [name(*source) for source in self._plan.sources]

    def shared_features(self) -> np.ndarray:
        return np.array([source.column in self.shared for source in self._plan.sources], bool)

    @functools.cached_property
    def _roles(self) -> Roles:
        return Roles(self.task, self.groups, self.shared, self.exposure, self.learns_missing)

    def has_roles(self, roles: Roles) -> bool:
        return placed(roles, self.names, self.count) == self._roles

    # Learning them

    @classmethod
    def _of_numbers(cls, count: int, names: list[Any] | None, roles: Roles) -> "Schema":
        roles = placed(roles, names, count)
        check_one_role_each(roles, names)
        return cls(count, names, **roles._asdict())

    @classmethod
    def first(cls, X: Any, roles: Roles = NO_ROLES, categories: bool = False, whole: bool = True) -> "Schema":
        """The columns of a first X, or unless `whole` of a partition. Levels and gaps come from `grown_by`.

        Without `categories`, every feature is a plain number.
        """
        is_array = type(X) is np.ndarray and X.dtype is FLOAT and X.ndim == 2 and 0 < X.shape[1] < MAX_D
        if is_array and whole and _plays_no_role(roles):
            return _plain_schema(X.shape[1])
        if categories and (width := listed_width(X)):
            _check_features(cls._of_numbers(width, None, roles).features)
        cells = read_cells(X)
        if cells.count == 0:
            raise ValueError(f"X has 0 feature(s) (shape={cells.data.shape}) while a minimum of 1 is required.")
        schema = cls._of_numbers(cells.count, cells.names, roles)
        if not categories:
            return schema
        holdings: dict[int, str | None] = {}
        columns = sorted(set(range(cells.count)) - {schema.task, schema.exposure, *schema.groups})
        _check_features(sum(map(cells.is_numeric, columns)) if cells.names else len(columns))
        cells = cells.unmasked(roles.learns_missing, advises=True)
        for c in columns:
            if cells.is_categorical(c):
                holdings[c] = "category"
            elif not cells.is_numeric(c):
                holdings[c] = holding_of(cells, c, schema._place(c))
                if holdings[c] is None and not roles.learns_missing:
                    read_measures(cells, c, schema._place(c), "number", False)  # to name the first gap
                if whole and holdings[c] == "category":
                    texts = read_groups(cells.ids(c), cells.rows, schema._place(c), True, levels=True).keys
                    check_not_numbers(texts, schema.name(c))
        levels: dict[int, list[Any]] = {c: [] for c, holding in holdings.items() if holding == "category"}
        zones = {c: zone_of(cells, c, schema._place(c)) for c, holding in holdings.items() if holding == "date"}
        return dataclasses.replace(
            schema,
            zones={c: zone for c, zone in zones.items() if zone},
            levels=levels,
            clocks={c: holding for c, holding in holdings.items() if holding and holding in CLOCKS.values()},
            blank=tuple(c for c, holding in holdings.items() if holding is None and roles.learns_missing),
            is_fresh=bool(levels) or schema.learns_missing,
            findings=None if whole else {},
        )

    def named_like(self, X: Any) -> "Schema":
        """For a model that began with arrays, these columns under the names of its first frame."""
        if self.names is None and (isinstance(X, Cells) or frame_library(X)):
            names = read_cells(X).names
            if names is not None and len(names) == self.count:
                return dataclasses.replace(self, names=names)
        return self

    def grown_by(
        self, X: Any, task: Any, weights: np.ndarray, model_name: str, centres: np.ndarray | None = None
    ) -> "Schema":
        """With the levels and gaps that are new in X's rows of positive weight. Itself if nothing is new.

        `weights` may be empty for ones. `centres`, one for each of today's features, are the preferred fills.
        """
        if not (self.levels or self.learns_missing):
            return self if type(X) is np.ndarray else self.named_like(X)
        if self._plan.is_plain and not self.is_fresh and self._is_plain_array(X) and not _has_nan(X):
            return self
        cells = read_cells(X).unmasked(self.learns_missing, advises=True)
        findings = self._survey(cells, self._locate(cells, task, model_name), weights)
        grown = self._with(findings, centres)
        return (grown if self.findings is None else dataclasses.replace(grown, findings=findings)).named_like(cells)

    def _survey(self, cells: Cells, positions: list[int], weights: np.ndarray) -> dict[int, Finding]:
        """Of the columns that may bring something new."""
        columns, findings = list(self.levels), {}
        if self.learns_missing:
            settled = set(self.fills)
            if self.findings is None:  # a partition's numbers also fill the gaps of other partitions
                unfilled = [c for c in self._plan.numbers if c not in settled]
                if (block := cells.floats([positions[c] for c in unfilled])) is not None:
                    settled.update(c for c, has_gaps in zip(unfilled, np.isnan(block).any(axis=0)) if not has_gaps)
            columns = [c for c in self._plan.columns if c not in settled]
        for c in columns:
            place = self._place(c)
            holding = self._holding(c) or holding_of(cells, positions[c], place)
            if holding == "category":
                findings[c] = survey_levels(cells, positions[c], place, weights, self.learns_missing)
            else:
                elsewhere = self.findings is not None or c in self.blank
                findings[c] = survey_measures(cells, positions[c], place, weights, holding or "number", elsewhere)
        return findings

    def _with(self, findings: dict[int, Finding], centres: np.ndarray | None = None) -> "Schema":
        levels, clocks, fills = dict(self.levels), dict(self.clocks), dict(self.fills)
        zones = dict(self.zones)
        wide, blank, is_whole = set(self.wide), set(self.blank), self.findings is None
        for c, found in findings.items():
            if found.holding is None and self.learns_missing and (self.is_fresh or c in blank):
                blank.add(c)
                levels.pop(c, None)
                clocks.pop(c, None)
                zones.pop(c, None)
                continue
            had_gaps = c in blank and not self.is_fresh
            blank.discard(c)
            if c in levels or found.holding == "category":
                if had_gaps and not found.is_declared:
                    check_not_numbers(found.levels, self.name(c))
                levels[c] = self._more_levels(c, [None] if had_gaps else levels.get(c, []), found)
                if self.is_fresh and is_whole and len(found.levels) > MOST_ENCODED:
                    wide.add(c)
                continue
            if found.zone and c not in clocks:
                zones[c] = found.zone
            if found.holding and found.holding != "number":
                clocks[c] = found.holding
            if found.has_gaps or had_gaps:
                centre = None if self.is_fresh else self._centre(c, centres)
                fills[c] = fill_of(found.histogram) if centre is None else centre
        fields: dict[str, Any] = {"levels": levels, "clocks": clocks, "fills": fills, "is_fresh": False}
        fields |= {"wide": tuple(sorted(wide)), "blank": tuple(sorted(blank)), "zones": zones}
        if all(getattr(self, field) == value for field, value in fields.items()):
            return self
        grown = dataclasses.replace(self, **fields)
        if is_whole:
            _check_features(grown.features)
        return grown

    def _more_levels(self, c: int, known: list[Any], found: Finding) -> list[Any]:
        seen = self._plan.level_at.get(c, known)
        new = [level for level in (*found.levels, *[None] * found.has_gaps) if level not in seen]
        if not new:
            return known
        present = [level for level in known if level is not None]
        is_text = {isinstance(level, str) for level in present}
        if present and (odd := [level for level in new if level is not None and isinstance(level, str) not in is_text]):
            raise InputTypeError(
                f"{self._place(c)} holds {odd[0]!r}, but its levels so far are like {present[0]!r}: "
                "convert it to the same type"
            )
        if len(known) + len(new) > MAX_D:
            raise ValueError(
                f"{self._place(c)} has {len(known) + len(new):,} levels, and a feature may have at most {MAX_D}: "
                "if it holds ids, name it in group_columns, make it the task_column or drop it"
            )
        return known + sorted_levels(new)

    def _centre(self, c: int, centres: np.ndarray | None) -> float | None:
        if centres is None or c not in self._plan.at:
            return None
        if len(centres) != self.features:
            raise ValueError(f"there are {len(centres)} centres for {self.features} features")
        return float(centres[self._plan.at[c]])

    @classmethod
    def merged(cls, parts: list["Schema"]) -> "Schema":
        """The schema of all rows, from each partition's `first(whole=False)` and then `grown_by`."""
        one, findings = parts[0], {}
        for c in one._plan.columns:
            each = [(part.findings or {}).get(c) or Finding(part._holding(c), zone=part.zones.get(c)) for part in parts]
            findings[c] = found = merge_findings(each, one._place(c))
            if not found.is_declared:
                check_not_numbers(found.levels, one.name(c))
        return cls(one.count, one.names, **one._roles._asdict(), is_fresh=True)._with(findings)

    # Reading X

    def _is_plain_array(self, X: Any) -> bool:
        return type(X) is np.ndarray and X.dtype is FLOAT and X.ndim == 2 and X.shape[1] == self.count

    def _locate(self, cells: Cells, task: Any, model: str) -> list[int]:
        """Where each of these columns stands in X, which lacks the task's column if `task` is given."""
        if self.task is None or task is None:
            return _positions(self.names, self.count, cells, model)
        if cells.count == self.count:
            raise ValueError("the ids come both from task= and from task_column: leave out task= or that column")
        names = self.names and [name for c, name in enumerate(self.names) if c != self.task]
        positions = _positions(names, self.count - 1, cells, model)
        return [*positions[: self.task], -1, *positions[self.task :]]

    def read(self, X: Any, model: str) -> np.ndarray:
        """The features of X, for the models that take only plain numbers."""
        is_array = type(X) is np.ndarray and X.dtype is FLOAT and X.ndim == 2
        if is_array and X.shape[1] == self.count and X.flags.carray and self._plan.is_plain:
            return X
        if not self._plan.is_plain:
            return self.read_table(X, None, model).features
        cells = read_cells(X).unmasked(False, advises=False)
        positions = _positions(self.names, self.count, cells, model)
        features = as_floats(cells.data, "X") if cells.names is None else cells.floats(positions)
        if features is None:
            check_room(cells.rows * self.count, "X")
            features = np.empty((cells.rows, self.count))
            for c, position in enumerate(positions):
                features[:, c] = read_plain_numbers(cells, position, self._place(c))
        return features

    def read_table(
        self, X: Any, task: Any, model_name: str, warns: bool = True, centres: np.ndarray | None = None
    ) -> Table:
        """X by role. Infinity, and NaN unless gaps are learned, pass through for the kernels to find.

        A level that is not known contributes nothing. A gap in a column with no fill of its own gets its
        feature's entry in `centres`, or zero.
        """
        is_array = type(X) is np.ndarray and X.dtype is FLOAT and X.ndim == 2
        is_ready = is_array and X.shape[1] == self.count and X.flags.carray and self._plan.is_plain
        if is_ready and not (self.learns_missing and _has_nan(X)):
            return Table(X, task, [], NO_NUMBERS)
        cells = read_cells(X).unmasked(self.learns_missing, advises=True)
        positions = self._locate(cells, task, model_name)
        if task is None and self.task is not None:
            task = cells.ids(positions[self.task])
        groupings = [
            read_groups(cells.ids(positions[c]), cells.rows, self._place(c), self.learns_missing) for c in self.groups
        ]
        groupings += [self._read_levels(cells, positions[c], c, warns) for c in self.wide]
        exposures = NO_NUMBERS
        if self.exposure is not None:
            exposures = read_exposures(cells, positions[self.exposure], self._place(self.exposure))
        return Table(self._encode(cells, positions, warns, centres), task, groupings, exposures)

    def _encode(self, cells: Cells, positions: list[int], warns: bool, centres: np.ndarray | None) -> np.ndarray:
        plan = self._plan
        block = cells.floats([positions[c] for c in plan.numbers])
        if block is None and plan.is_plain and cells.names is None and not self.learns_missing:
            return as_floats(cells.data, "X", advice=True)
        has_gaps = self.learns_missing and (block is None or _has_nan(block))
        if block is not None and len(plan.numbers) == self.features and not has_gaps:
            return block
        check_room(cells.rows * self.features, "X with its categories encoded" if self.levels else "X")
        X = np.zeros((cells.rows, self.features))
        if block is not None:
            X[:, [plan.at[c] for c in plan.numbers]] = block
        for c in plan.at if block is None else self.clocks:
            holding = self.clocks.get(c, "number")
            X[:, plan.at[c]] = read_measures(cells, positions[c], self._place(c), holding, self.learns_missing)
        for c in self.levels:
            if c not in self.wide:
                self._mark_levels(cells, positions[c], c, X, warns)
        for c in self.blank:  # nothing is known of its values, so they count as gaps
            values = values_of(cells.column(positions[c]), self._place(c))
            if values.dtype.kind == "f":
                check_finite(np.where(np.isnan(values), 0.0, values.astype(FLOAT)), self._place(c))
            X[:, plan.gap_at[c]] = 1.0
        if self.learns_missing and _has_nan(X):
            self._fill_gaps(X, centres)
        return X

    def _fill_gaps(self, X: np.ndarray, centres: np.ndarray | None) -> None:
        gaps = np.isnan(X)
        for f in np.flatnonzero(gaps.any(axis=0)).tolist():
            c = self._plan.sources[f].column
            if c in self.fills:
                X[:, self._plan.gap_at[c]] = gaps[:, f]
            X[gaps[:, f], f] = self.fills[c] if c in self.fills else self._centre(c, centres) or 0.0

    def _read_levels(self, cells: Cells, position: int, c: int, warns: bool) -> Groups:
        groups = read_levels(cells, position, self._place(c), self.learns_missing)
        known = self._plan.level_at[c]
        if warns and (unseen := [level for level in groups.keys if level not in known and level is not None]):
            warn(f"{self._place(c)}: the levels {unseen[:5]} were not seen in training and contribute nothing")
        return groups

    def _mark_levels(self, cells: Cells, position: int, c: int, X: np.ndarray, warns: bool) -> None:
        known = self._plan.level_at[c]
        if type(ids := cells.ids(position)) is list and known.keys() >= set(ids):
            X[np.arange(len(ids)), [known[level] for level in ids]] = 1.0
            return
        groups = self._read_levels(cells, position, c, warns)
        features = groups.spread(np.array([known.get(level, -1) for level in groups.keys], np.int64))
        rows = np.flatnonzero(features >= 0)
        X[rows, features[rows]] = 1.0

    # In a file

    def describe(self) -> dict[str, Any]:
        """Lists and plain values. Past the first four, a field is left out while it has its default."""
        later = {
            "groups": list(self.groups),
            "shared": list(self.shared),
            "exposure": self.exposure,
            "learns_missing": self.learns_missing or None,
            "wide": list(self.wide),
            "clocks": list(self.clocks.items()),
            "fills": list(self.fills.items()),
            "blank": list(self.blank),
            "zones": list(self.zones.items()),
        }
        description = {"count": self.count, "names": self.names, "task": self.task, "levels": list(self.levels.items())}
        return description | {field: value for field, value in later.items() if value not in (None, [])}

    @classmethod
    def restored(cls, description: dict[str, Any]) -> "Schema":
        forms: dict[str, Any] = dict.fromkeys(("levels", "clocks", "fills", "zones"), dict)
        forms |= dict.fromkeys(("groups", "shared", "wide", "blank"), tuple)
        try:
            fields = {field: forms[field](value) if field in forms else value for field, value in description.items()}
            schema = cls(**fields, is_fresh=False, findings=None)
            lists = {field: description[field] for field in forms if field in description}
            is_whole = all(type(items) is list and len(items) == len(fields[field]) for field, items in lists.items())
            if is_whole and {"task", "levels"} <= set(fields) and schema._is_valid():
                return schema
        except (TypeError, ValueError, AttributeError):
            pass
        raise ValueError("its columns are invalid")

    def _is_valid(self) -> bool:
        def are_distinct(items: Any) -> bool:
            return type(items) is list and len(set(items)) == len(items)

        others = [*(c for c in (self.task, self.exposure) if c is not None), *self.groups]
        apart = [*others, *self.levels, *self.blank, *self.clocks, *(c for c in self.fills if c not in self.clocks)]
        has_gaps = self.fills or self.blank or any(None in levels for levels in self.levels.values())
        return (
            type(self.count) is int
            and self.count > 0
            and (self.names is None or (are_distinct(self.names) and len(self.names) == self.count))
            and all(type(c) is int and 0 <= c < self.count for c in (*apart, *self.shared, *self.wide, *self.fills))
            and all(map(are_distinct, (apart, [*others, *self.shared], list(self.wide), *self.levels.values())))
            and set(self.wide) <= set(self.levels)
            and set(self.clocks.values()) <= set(CLOCKS.values())
            and all(self.clocks.get(c) == "date" and type(zone) is str for c, zone in self.zones.items())
            and all(type(fill) is float and math.isfinite(fill) for fill in self.fills.values())
            and type(self.learns_missing) is bool
            and (self.learns_missing or not has_gaps)
        )


def _plays_no_role(roles: Roles) -> bool:
    are_none = roles.task is None and roles.exposure is None and not roles.learns_missing
    return are_none and all(type(columns) is tuple and not columns for columns in (roles.groups, roles.shared))


@functools.lru_cache(16)
def _plain_schema(count: int) -> Schema:
    """Kept, with all that it works out about itself."""
    return Schema(count, None)


def _has_nan(array: np.ndarray) -> bool:
    return array.size > 0 and math.isnan(array.min())


def _positions(names: list[Any] | None, count: int, cells: Cells, model: str) -> list[int]:
    if names is not None and cells.names is not None and cells.names != names:
        found, known = dict(zip(cells.names, range(cells.count))), set(names)
        missing = [name for name in names if name not in found]
        extra = [name for name in cells.names if name not in known]
        if missing or extra:
            faults = [f"{kind} {names}" for kind, names in (("missing", missing), ("extra", extra)) if names]
            raise ValueError(f"X's columns differ from those that the model learned: {', '.join(faults)}")
        return [found[name] for name in names]
    if cells.count != count:
        raise ValueError(f"X has {cells.count} features, but {model} is expecting {count} features as input")
    return list(range(count))
