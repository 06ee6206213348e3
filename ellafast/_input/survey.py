"""What the rows of a training call, or of one partition, show of a feature's column."""

from typing import Any, NamedTuple

import numpy as np

from .._runtime.errors import InputTypeError
from .checks import NO_NUMBERS
from .columns import HOLDINGS, read_levels, read_measures, zone_of
from .fills import Histogram, histogram_of, merge_histograms
from .frames import Cells


class Finding(NamedTuple):
    """Rows of weight zero do not count."""

    holding: str | None  # None if no value is present
    has_gaps: bool = False
    levels: tuple[Any, ...] = ()
    is_declared: bool = False  # as categorical, so its text need not be told from numbers
    histogram: Histogram = histogram_of(NO_NUMBERS, NO_NUMBERS)
    zone: str | None = None


def survey_levels(cells: Cells, position: int, name: str, weights: np.ndarray, learns_missing: bool) -> Finding:
    groups = read_levels(cells, position, name, learns_missing)
    found = groups.keys
    if len(weights) and not weights.all():
        totals = np.add.reduceat(weights[groups.order] if len(groups.order) else weights, groups.starts[:-1])
        found = [found[t] for t in np.flatnonzero(totals).tolist()]
    levels = tuple(level for level in found if level is not None)
    return Finding("category" if levels else None, len(levels) < len(found), levels, cells.is_categorical(position))


def survey_measures(
    cells: Cells, position: int, name: str, weights: np.ndarray, holding: str, gaps_elsewhere: bool
) -> Finding:
    """Values with no gaps among them still fill the `gaps_elsewhere`, in earlier calls or other partitions."""
    values = read_measures(cells, position, name, holding, learns_missing=True)
    if len(weights):
        values, weights = values[weights > 0], weights[weights > 0]
    gaps = np.isnan(values)
    found = Finding(None if gaps.all() else holding, bool(gaps.any()))
    if found.holding == "date":
        found = found._replace(zone=zone_of(cells, position, name))
    return found._replace(histogram=histogram_of(values, weights)) if found.has_gaps or gaps_elsewhere else found


def merge_findings(parts: list[Finding], name: str) -> Finding:
    holdings = list(dict.fromkeys(part.holding for part in parts if part.holding))
    if len(holdings) > 1:
        one, other = (HOLDINGS[holding] for holding in holdings[:2])
        raise InputTypeError(f"{name} holds {one} in one partition and {other} in another: give it one dtype")
    return Finding(
        holdings[0] if holdings else None,
        any(part.has_gaps for part in parts),
        tuple(dict.fromkeys(level for part in parts for level in part.levels)),
        any(part.is_declared for part in parts),
        merge_histograms([part.histogram for part in parts]),
        next((part.zone for part in parts if part.zone), None),
    )
