"""From the settings that name columns to the columns' positions."""

import numbers
from collections.abc import Iterable, Set
from typing import Any, NamedTuple


class Roles(NamedTuple):
    """The settings that give columns their roles, as the user gave them: by name or by position."""

    task: Any = None
    groups: Any = ()
    shared: Any = ()
    exposure: Any = None
    learns_missing: bool = False


NO_ROLES = Roles()


def _position(setting: str, column: Any, names: list[Any] | None, count: int) -> int:
    if names is not None and type(column).__hash__ is not None and column in names:
        return names.index(column)
    if isinstance(column, numbers.Integral) and not isinstance(column, bool) and -count <= int(column) < count:
        return int(column) % count
    has = f"{count} columns without names" if names is None else f"the columns {names[:20]}"
    given = f"{setting}: {column!r}" if setting.endswith("s") else f"{setting}={column!r}"
    raise ValueError(f"{given} is not a column of X, which has {has}")


def _positions(setting: str, columns: Any, names: list[Any] | None, count: int) -> tuple[int, ...]:
    if columns is None or (type(columns) is tuple and not columns):
        return ()
    is_name = isinstance(columns, str | bytes) or (isinstance(columns, tuple) and columns in (names or ()))
    listed = [columns] if is_name or not isinstance(columns, Iterable) else columns
    positions = [_position(setting, column, names, count) for column in listed]
    return tuple(sorted(positions) if isinstance(columns, Set) else positions)


def placed(roles: Roles, names: list[Any] | None, count: int) -> Roles:
    """The same roles by position."""
    return Roles(
        None if roles.task is None else _position("task_column", roles.task, names, count),
        _positions("group_columns", roles.groups, names, count),
        tuple(sorted(_positions("shared_columns", roles.shared, names, count))),
        None if roles.exposure is None else _position("exposure_column", roles.exposure, names, count),
        bool(roles.learns_missing),
    )


def check_one_role_each(roles: Roles, names: list[Any] | None) -> None:
    """`roles` are by position."""
    settings = {
        "task_column": [roles.task],
        "group_columns": roles.groups,
        "shared_columns": roles.shared,
        "exposure_column": [roles.exposure],
    }
    taken: dict[int, str] = {}
    for setting, positions in settings.items():
        for c in positions:
            if c in taken:
                name = c if names is None else names[c]
                if taken[c] == setting:
                    raise ValueError(f"{setting} lists the column {name!r} twice")
                raise ValueError(f"the column {name!r} is in both {taken[c]} and {setting}, but can have only one role")
            if c is not None:
                taken[c] = setting
