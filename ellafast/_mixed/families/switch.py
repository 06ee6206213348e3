"""All families' kernels as one set, which takes a family's position first.

The loops that call them are large, and the families' own kernels small. This way those loops are compiled only once.
"""

import functools
import math
from collections.abc import Callable, Iterable

from ..._jit.kernel import Number, Vector, VectorIn, inline_kernel
from .family import Family, Setting, Spread

Switches = tuple[Callable[..., float], Callable[..., float], Callable[..., Spread]]


@inline_kernel
def _no_link(at: int, setting: Setting, scores: Vector, y: VectorIn, exposures: VectorIn, weights: Vector) -> float:
    return math.nan


@inline_kernel
def _no_level(at: int, slope: float, curvature: float) -> float:
    return math.nan


@inline_kernel
def _no_spread(
    at: int, setting: Setting, score: Number, exposure: Number, weight: Number, bend: Number, noise: float
) -> Spread:
    return math.nan, math.nan, math.nan


_NO_FAMILY: Switches = _no_link, _no_level, _no_spread


def _before(later: Switches, family: Family) -> Switches:
    (link, level, spread), (links, levels, spreads) = (family.link, family.first_level, family.row_spread), later

    @inline_kernel
    def any_link(at: int, setting: Setting, scores: Vector, y: VectorIn, exposures: VectorIn, weights: Vector) -> float:
        return (
            links(at - 1, setting, scores, y, exposures, weights)
            if at
            else link(setting, scores, y, exposures, weights)
        )

    @inline_kernel
    def any_level(at: int, slope: float, curvature: float) -> float:
        return levels(at - 1, slope, curvature) if at else level(slope, curvature)

    @inline_kernel
    def any_spread(
        at: int, setting: Setting, score: Number, exposure: Number, weight: Number, bend: Number, noise: float
    ) -> Spread:
        if at:
            return spreads(at - 1, setting, score, exposure, weight, bend, noise)
        return spread(setting, score, exposure, weight, bend, noise)

    return any_link, any_level, any_spread


def switches(families: Iterable[Family]) -> Switches:
    """For `link`, `first_level` and `row_spread`. Each family's traits are told its position."""
    for position, family in enumerate(families := list(families)):
        family.traits = family.traits._replace(position=position)
    return functools.reduce(_before, reversed(families), _NO_FAMILY)
