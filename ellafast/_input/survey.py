"""Learning a schema: what the rows of a call, or of each partition, show of the columns, and what that changes."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from .._runtime.errors import InputTypeError
from .._runtime.limits import MAX_D, check_sizes
from .checks import NO_NUMBERS
from .columns import HOLDINGS, check_not_numbers, holding_of, read_levels, read_measures, sorted_levels, zone_of
from .design import is_ready
from .fills import Histogram, fill_of, histogram_of, merge_histograms
from .frames import Cells, listed_width, read_cells
from .libraries import frame_library
from .roles import Settings, placed
from .schema import Schema
from .stamps import find_kind
from .table import known_levels, locate

MOST_ENCODED = 100  # a category with more levels than this in the first call is wide


class Finding(NamedTuple):
    """Of one column. Rows of weight zero do not count."""

    holding: str | None  # None if no value is present
    has_gaps: bool = False
    levels: tuple[Any, ...] = ()
    is_declared: bool = False  # as categorical, so its text need not be told from numbers
    histogram: Histogram = histogram_of(NO_NUMBERS, NO_NUMBERS)
    zone: str | None = None


# The first call


def _check_features(features: int) -> None:
    if features >= MAX_D:
        check_sizes(features + 1, 1, 0, "max_components")


def check_listed_width(X: Any, settings: Settings) -> None:
    """Before a list of rows is converted."""
    if width := listed_width(X):
        _check_features(Schema(width, None, **placed(settings, None, width)).features)


@functools.lru_cache(16)
def _unnamed_schema(count: int, **roles: Any) -> Schema:
    """Kept, with all that it works out about itself."""
    return Schema(count, None, **roles)


def numeric_schema(X: Any, settings: Settings | None = None) -> Schema:
    """X's columns with their roles, and every feature taken for a plain number."""
    cells = read_cells(X)
    if cells.count == 0:
        raise ValueError(f"X has 0 feature(s) (shape={cells.data.shape}) while a minimum of 1 is required.")
    roles = placed(settings or {}, cells.names, cells.count)
    schema = _unnamed_schema(cells.count, **roles) if cells.names is None else Schema(cells.count, cells.names, **roles)
    schema.check_one_role_each()
    return schema


def first_schema(X: Any, settings: Settings, weights: np.ndarray = NO_NUMBERS) -> Schema:
    """`weights` may be empty for ones."""
    schema = numeric_schema(cells := read_cells(X), settings)
    if schema.features < MAX_D and is_ready(X, schema):
        return schema
    return _with(schema, first_findings(schema, cells, weights, is_partition=False), is_first=True)


def first_findings(schema: Schema, X: Any, weights: np.ndarray, is_partition: bool) -> dict[int, Finding]:
    """Of the features of X's `numeric_schema`."""
    cells = read_cells(X)
    _check_features(sum(map(cells.is_numeric, schema.encoding.columns)) if cells.names else schema.features)
    cells, findings = cells.unmasked(schema.learns_missing, advises=True), {}
    complete = set() if is_partition else _without_gaps(schema, cells, list(range(cells.count)))
    for c in [c for c in schema.encoding.columns if c not in complete]:
        place = schema.encoding.places[c]
        holding = "category" if cells.is_categorical(c) else "number" if cells.is_numeric(c) else None
        holding = holding or holding_of(cells, c, place)
        if holding == "category":
            findings[c] = _survey_levels(cells, c, place, weights, schema.learns_missing)
        elif schema.learns_missing:
            findings[c] = _survey_measures(cells, c, place, weights, holding, gaps_elsewhere=is_partition)
        else:
            if holding is None:
                read_measures(cells, c, place, "number", False)  # to name the first gap
            findings[c] = Finding(holding)
        if holding == "date":
            findings[c] = findings[c]._replace(zone=zone_of(cells, c, place))
    if schema.time is not None:
        kind, zone = find_kind(cells, schema.time, schema.encoding.places[schema.time])
        findings[schema.time] = Finding(kind, zone=zone)
    return findings


def merged_schema(schema: Schema, parts: list[dict[int, Finding]]) -> Schema:
    """The `first_schema` of all rows, from the `first_findings` of each partition."""
    findings = {c: _merged([part[c] for part in parts], schema.encoding.places[c]) for c in parts[0]}
    return _with(schema, findings, is_first=True)


def _merged(parts: list[Finding], place: str) -> Finding:
    holdings = list(dict.fromkeys(part.holding for part in parts if part.holding))
    if len(holdings) > 1:
        one, other = (HOLDINGS[holding] for holding in holdings[:2])
        raise InputTypeError(f"{place} holds {one} in one partition and {other} in another: give it one dtype")
    return Finding(
        holdings[0] if holdings else None,
        any(part.has_gaps for part in parts),
        tuple(dict.fromkeys(level for part in parts for level in part.levels)),
        any(part.is_declared for part in parts),
        merge_histograms([part.histogram for part in parts]),
        next((part.zone for part in parts if part.zone), None),
    )


# Later calls


def named_like(schema: Schema, X: Any) -> Schema:
    """For a model that began with arrays, its columns under the names of its first frame."""
    if schema.names is None and (isinstance(X, Cells) or frame_library(X)):
        names = read_cells(X).names
        if names is not None and len(names) == schema.count:
            return dataclasses.replace(schema, names=names)
    return schema


def grown_schema(
    schema: Schema, X: Any, task: Any, weights: np.ndarray, model: str, centres: np.ndarray | None = None
) -> Schema:
    """With the names, levels and gaps that are new in X's rows of positive weight. Itself if nothing is new.

    `centres`, one for each of today's features, are the preferred fills.
    """
    if not (schema.levels or schema.learns_missing):
        return named_like(schema, X)
    plan, cells, findings = schema.encoding, read_cells(X).unmasked(schema.learns_missing, advises=True), {}
    positions = locate(schema, cells, task, model)
    settled = schema.fills.keys() | _without_gaps(schema, cells, positions)
    settled |= {c for c, known in plan.categories.items() if known_levels(cells, positions[c], known)}
    for c in [c for c in (plan.columns if schema.learns_missing else schema.levels) if c not in settled]:
        place, position = plan.places[c], positions[c]
        holding: str | None = "category" if c in schema.levels else schema.clocks.get(c, "number")
        if c in plan.blanks:
            holding = holding_of(cells, position, place)
        if holding == "category":
            findings[c] = _survey_levels(cells, position, place, weights, schema.learns_missing)
        else:
            findings[c] = _survey_measures(cells, position, place, weights, holding, gaps_elsewhere=c in plan.blanks)
        if holding == "date" and c in plan.blanks:
            findings[c] = findings[c]._replace(zone=zone_of(cells, position, place))
    return named_like(_with(schema, findings, is_first=False, centres=centres) if findings else schema, cells)


# One column


def _without_gaps(schema: Schema, cells: Cells, positions: list[int]) -> set[int]:
    """The columns of plain numbers that one look at them all shows to be complete."""
    unfilled = [c for c in schema.encoding.numbers if c not in schema.fills] if schema.learns_missing else []
    block = cells.floats([positions[c] for c in unfilled]) if unfilled else None
    return set() if block is None else {c for c, has_gaps in zip(unfilled, np.isnan(block).any(axis=0)) if not has_gaps}


def _survey_levels(cells: Cells, position: int, place: str, weights: np.ndarray, learns_missing: bool) -> Finding:
    groups = read_levels(cells, position, place, learns_missing)
    found = groups.keys
    if len(weights) and not weights.all():
        totals = np.add.reduceat(weights[groups.order] if len(groups.order) else weights, groups.starts[:-1])
        found = [found[t] for t in np.flatnonzero(totals).tolist()]
    levels = tuple(level for level in found if level is not None)
    return Finding("category" if levels else None, len(levels) < len(found), levels, cells.is_categorical(position))


def _survey_measures(
    cells: Cells, position: int, place: str, weights: np.ndarray, holding: str | None, gaps_elsewhere: bool
) -> Finding:
    """Values with no gaps among them still fill the `gaps_elsewhere`, in earlier calls or other partitions."""
    values = read_measures(cells, position, place, holding or "number", learns_missing=True)
    if len(weights):
        values, weights = values[weights > 0], weights[weights > 0]
    gaps = np.isnan(values)
    found = Finding(None if gaps.all() else holding, bool(gaps.any()))
    return found._replace(histogram=histogram_of(values, weights)) if found.has_gaps or gaps_elsewhere else found


def _with(schema: Schema, findings: dict[int, Finding], is_first: bool, centres: np.ndarray | None = None) -> Schema:
    levels, clocks, fills, zones = dict(schema.levels), dict(schema.clocks), dict(schema.fills), dict(schema.zones)
    wide, blank = set(schema.wide), set(schema.blank)
    fields: dict[str, Any] = {}
    for c, found in findings.items():
        if c == schema.time:
            fields = {"time_kind": found.holding, "time_zone": found.zone}
            continue
        was_blank = c in blank
        if found.holding is None and schema.learns_missing and (is_first or was_blank):
            blank.add(c)
            continue
        blank.discard(c)
        if c in levels or found.holding == "category":
            if c not in levels and not found.is_declared:
                check_not_numbers(found.levels, schema.name(c))
            levels[c] = _more_levels(schema, c, [None] if was_blank else levels.get(c, []), found)
            if is_first and len(found.levels) > MOST_ENCODED:
                wide.add(c)
            continue
        if found.holding and found.holding != "number" and c not in clocks:
            clocks[c] = found.holding
            zones |= {c: found.zone} if found.zone else {}
        if centres is not None and found.has_gaps and not was_blank:
            fills[c] = float(centres[schema.encoding.measures[c].at])
        elif found.has_gaps or was_blank:
            fills[c] = fill_of(found.histogram)
    fields |= {"levels": levels, "clocks": clocks, "fills": fills, "zones": zones}
    fields |= {"wide": tuple(sorted(wide)), "blank": tuple(sorted(blank))}
    grown = schema if fields.items() <= vars(schema).items() else dataclasses.replace(schema, **fields)
    _check_features(grown.features)
    return grown


def _more_levels(schema: Schema, c: int, known: list[Any], found: Finding) -> list[Any]:
    plan = schema.encoding
    seen = plan.categories.get(c) or plan.groupings.get(c) or known
    new = [level for level in (*found.levels, *[None] * found.has_gaps) if level not in seen]
    if not new:
        return known
    present = [level for level in known if level is not None]
    is_text = {isinstance(level, str) for level in present}
    if present and (odd := [level for level in new if level is not None and isinstance(level, str) not in is_text]):
        raise InputTypeError(
            f"{plan.places[c]} holds {odd[0]!r}, but its levels so far are like {present[0]!r}: "
            "convert it to the same type"
        )
    if len(known) + len(new) > MAX_D:
        raise ValueError(
            f"{plan.places[c]} has {len(known) + len(new):,} levels, and a feature may have at most {MAX_D}: "
            "if it holds ids, name it in group_columns, make it the task_column or drop it"
        )
    return known + sorted_levels(new)
