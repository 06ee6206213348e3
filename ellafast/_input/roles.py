"""The roles that settings give to columns. A new role is a line in `Roles`: its checks and its saving follow."""

import dataclasses
import functools
import numbers
from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

from .._runtime.errors import InputTypeError

Settings = Mapping[str, Any]  # an estimator's, as the user gave them. One that is left out is not in use.


class Role(NamedTuple):
    setting: str  # which names the columns, or gives their positions
    is_list: bool
    stays_feature: bool  # else the column is set apart from the features


def _role(setting: str, is_list: bool = False, stays_feature: bool = False) -> Any:
    return dataclasses.field(default=() if is_list else None, metadata={"role": Role(setting, is_list, stays_feature)})


@dataclasses.dataclass(frozen=True)
class Roles:
    """The columns of X, and the positions of those in each role."""

    count: int
    names: list[Any] | None
    task: int | None = _role("task_column")
    groups: tuple[int, ...] = _role("group_columns", is_list=True)
    shared: tuple[int, ...] = _role("shared_columns", is_list=True, stays_feature=True)
    exposure: int | None = _role("exposure_column")
    time: int | None = _role("time_column", stays_feature=True)
    learns_missing: bool = False
    slopes: tuple[tuple[int, int], ...] = ()  # `group_slopes`, as rising pairs of a grouping and a feature
    monotone: tuple[tuple[int, int], ...] = ()  # rising pairs of a column and its sign, which is never 0

    def name(self, position: int) -> Any:
        return position if self.names is None else self.names[position]

    @functools.cached_property
    def assigned(self) -> list[tuple[int, Role]]:
        """Each column that has a role, with it."""
        given = ((getattr(self, field), role) for field, role in ROLES.items())
        return [(c, role) for own, role in given if own is not None for c in (own if role.is_list else [own])]

    @functools.cached_property
    def apart(self) -> set[int]:
        """The columns that hold no feature."""
        return {c for c, role in self.assigned if not role.stays_feature}

    @functools.cached_property
    def sloped(self) -> list[int]:
        """The columns in which some grouping's levels have slopes."""
        return sorted({c for _, c in self.slopes})

    def has_roles(self, settings: Settings) -> bool:
        return placed(settings, self.names, self.count).items() <= vars(self).items()

    def check_one_role_each(self) -> None:
        taken: dict[int, str] = {}
        for c, (setting, *_) in self.assigned:
            if taken.get(c) == setting:
                raise ValueError(f"{setting} lists the column {self.name(c)!r} twice")
            if c in taken:
                raise ValueError(
                    f"the column {self.name(c)!r} is in both {taken[c]} and {setting}, but can have only one role"
                )
            taken[c] = setting
        for g, c in self.slopes:
            if g not in self.groups:
                listed = [self.name(own) for own in self.groups]
                advice = "; tasks have every slope already" if g == self.task else ": add it there"
                raise ValueError(f"group_slopes: {self.name(g)!r} is not in group_columns, which has {listed}{advice}")
            if c in self.apart or c == self.time:
                trend = ", and every level has a trend in it already" if c == self.time else ", so it is no feature"
                raise ValueError(f"{self.slope_place(g, c)} is in {taken[c]}{trend}")
        for c, _ in self.monotone:
            if c in self.apart or c == self.time:
                raise ValueError(f"monotone: {self.name(c)!r} is in {taken[c]}, so it has no slope to constrain")

    def slope_place(self, g: int, c: int) -> str:
        """What to call a slope in an error."""
        return f"group_slopes[{self.name(g)!r}]: {self.name(c)!r}"


ROLES: dict[str, Role] = {field.name: field.metadata["role"] for field in dataclasses.fields(Roles) if field.metadata}


def find_column(column: Any, names: list[Any] | None, count: int) -> int | None:
    """The position of one that is given by name, or else by position."""
    if names is not None and type(column).__hash__ is not None and column in names:
        return names.index(column)
    if isinstance(column, numbers.Integral) and not isinstance(column, bool) and -count <= int(column) < count:
        return int(column) % count
    return None


def _position(role: Role, column: Any, names: list[Any] | None, count: int) -> int:
    if (position := find_column(column, names, count)) is not None:
        return position
    has = f"{count} columns without names" if names is None else f"the columns {names[:20]}"
    given = f"{role.setting}: {column!r}" if role.is_list else f"{role.setting}={column!r}"
    raise ValueError(f"{given} is not a column of X, which has {has}")


def _positions(role: Role, columns: Any, names: list[Any] | None, count: int) -> tuple[int, ...]:
    is_name = isinstance(columns, str | bytes) or (isinstance(columns, tuple) and columns in (names or ()))
    listed = [columns] if is_name or not isinstance(columns, Iterable) else columns
    positions = [_position(role, column, names, count) for column in listed]
    return tuple(sorted(positions) if role.stays_feature or isinstance(columns, Set) else positions)


def _slopes(given: Any, names: list[Any] | None, count: int) -> tuple[tuple[int, int], ...]:
    if not isinstance(given, Mapping):
        raise InputTypeError(
            f"group_slopes must be a dict from a grouping to columns, such as {{'brand': ['price']}}, not {given!r}"
        )
    pairs = []
    for grouping, columns in given.items():
        g = _position(Role("group_slopes", True, False), grouping, names, count)
        for c in _positions(Role(f"group_slopes[{grouping!r}]", True, True), columns, names, count):
            if (g, c) in pairs:
                raise ValueError(
                    f"group_slopes[{grouping!r}] lists the column {c if names is None else names[c]!r} twice"
                )
            pairs.append((g, c))
    return tuple(sorted(pairs))


def _signs(given: Any, names: list[Any] | None, count: int) -> tuple[tuple[int, int], ...]:
    if not isinstance(given, Mapping):
        raise InputTypeError(
            f"monotone must be a dict from a column to its sign, such as {{'price': -1}}, not {given!r}"
        )
    signs: dict[int, int] = {}
    for column, sign in given.items():
        if (c := _position(Role("monotone", True, True), column, names, count)) in signs:
            raise ValueError(f"monotone lists the column {c if names is None else names[c]!r} twice")
        if not isinstance(sign, numbers.Real) or isinstance(sign, bool) or sign not in (-1, 0, 1):
            raise ValueError(
                f"monotone[{column!r}] must be -1 (never rises), 1 (never falls) or 0 (free), not {sign!r}"
            )
        signs[c] = round(float(sign))
    return tuple(sorted((c, sign) for c, sign in signs.items() if sign))


def placed(settings: Settings, names: list[Any] | None, count: int) -> dict[str, Any]:
    """The fields of `Roles` that settings decide."""
    fields: dict[str, Any] = {"learns_missing": settings.get("missing") == "learn"}
    for field, role in ROLES.items():
        if (given := settings.get(role.setting)) is None:
            fields[field] = () if role.is_list else None
        else:
            fields[field] = (_positions if role.is_list else _position)(role, given, names, count)
    fields["slopes"] = () if (given := settings.get("group_slopes")) is None else _slopes(given, names, count)
    fields["monotone"] = () if (given := settings.get("monotone")) is None else _signs(given, names, count)
    return fields
