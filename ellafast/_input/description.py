"""A schema as a file holds it: lists and plain values."""

import dataclasses
import math
from typing import Any

from .columns import CLOCKS
from .schema import Schema

_ALWAYS = ("count", "names", "task", "levels")  # any other field is left out while it has its default
_DEFAULTS = dataclasses.asdict(Schema(0, None))
_CONTAINERS: dict[str, Any] = {field: type(value) for field, value in _DEFAULTS.items() if value in ((), {})}


def describe_schema(schema: Schema) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        return list(value.items()) if type(value) is dict else list(value) if type(value) is tuple else value

    later = [field for field, default in _DEFAULTS.items() if getattr(schema, field) != default]
    return {field: plain(getattr(schema, field)) for field in (*_ALWAYS, *later)}


def restored_schema(description: dict[str, Any]) -> Schema:
    try:
        lists = {field: items for field, items in description.items() if field in _CONTAINERS}
        fields = description | {field: _CONTAINERS[field](items) for field, items in lists.items()}
        fields |= {pairs: tuple(map(tuple, fields.get(pairs, ()))) for pairs in ("slopes", "monotone")}
        is_whole = all(type(items) is list and len(items) == len(fields[field]) for field, items in lists.items())
        if is_whole and set(_ALWAYS) <= set(fields) and _is_valid(schema := Schema(**fields)):
            return schema
    except (TypeError, ValueError, AttributeError):
        pass
    raise ValueError("its columns are invalid")


def _are_distinct(items: Any) -> bool:
    return type(items) is list and len(set(items)) == len(items)


def _is_valid(schema: Schema) -> bool:
    levels, clocks, fills, assigned = schema.levels, schema.clocks, schema.fills, [c for c, _ in schema.assigned]
    special = [*schema.apart, *levels, *schema.blank, *clocks, *(c for c in fills if c not in clocks)]
    has_gaps = fills or schema.blank or any(None in own for own in levels.values())
    return (
        type(schema.count) is int
        and schema.count > 0
        and (schema.names is None or (_are_distinct(schema.names) and len(schema.names) == schema.count))
        and all(type(c) is int and 0 <= c < schema.count for c in (*special, *assigned, *schema.wide, *fills))
        and all(map(_are_distinct, (special, assigned, list(schema.wide), *levels.values())))
        and set(schema.wide) <= set(levels)
        and set(clocks.values()) <= set(CLOCKS.values())
        and all(clocks.get(c) == "date" and type(zone) is str for c, zone in schema.zones.items())
        and all(type(fill) is float and math.isfinite(fill) for fill in fills.values())
        and schema.time not in special
        and all(type(c) is int and 0 <= c < schema.count for pair in schema.slopes for c in pair)
        and all(g in schema.groups and c not in (*schema.apart, schema.time) for g, c in schema.slopes)
        and list(schema.slopes) == sorted(set(schema.slopes))
        and all(type(c) is type(sign) is int and sign in (-1, 1) for c, sign in schema.monotone)
        and all(0 <= c < schema.count and c not in (*schema.apart, schema.time) for c, _ in schema.monotone)
        and list(schema.monotone) == sorted(dict(schema.monotone).items())
        and schema.time_kind in ("number", *CLOCKS.values())
        and (schema.time_zone is None or (type(schema.time_zone) is str and schema.time_kind == "date"))
        and type(schema.learns_missing) is bool
        and (schema.learns_missing or not has_gaps)
    )
