"""The levels in the step of a single row, for one linear model.

With one new row, the Newton step of `stream.follow` needs no search: the row's whole score has a mode, at which the
row has a pull, and each of its levels moves by that pull times its own doubt.
"""

from typing import NamedTuple

from ...._jit.kernel import IntegersIn, Matrix, MatrixIn, Vector, inline_kernel, kernel
from ...._jit.workspace import cut_matrix, flat, take, take_matrix
from ...._linalg.dense import add_scaled, fill, triangle
from ...layout import Prior, open_stand_in
from ...tasks.kernels.read import RowScores
from .home_kernels import find_absorbed, find_tilts, follow_homes
from .table_kernels import (
    ROWS,
    WEIGHT,
    add_home_effects,
    add_sloped_levels,
    effects_at,
    invert_block,
    loading,
    renew_homes,
)


class LevelView(NamedTuple):
    """With no groupings, all is empty."""

    table: Matrix
    homes: Matrix
    precisions: MatrixIn
    frame: MatrixIn
    rises: MatrixIn
    at: int  # in a stored row
    h: int


class Site(NamedTuple):
    """A row's loss as a quadratic in its score, in the user's units."""

    pull: float
    firmness: float  # the curvature that is left when its task has followed
    faded: float  # as in `News`


@inline_kernel
def key_of(levels: LevelView, rows: MatrixIn, g: int) -> int:
    """Of the last row. It is negative for a gap."""
    return int(rows[len(rows) - 1, levels.at + g]) * len(levels.precisions) + g


@inline_kernel
def _moving_key(levels: LevelView, rows: MatrixIn, slot: int, g: int) -> int:
    """One more row at home tells of the task, and not of the level."""
    return -1 if levels.homes[slot, g] == rows[len(rows) - 1, levels.at + g] + 1.0 else key_of(levels, rows, g)


@kernel
def _find_risen(levels: LevelView, slot: int, risen: Matrix) -> None:
    """As `risen_at_home`."""
    count, width = len(levels.precisions), risen.shape[1]
    for q in range(width):
        risen[0, q] = -levels.homes[slot, count + levels.h * width + q]
    add_home_effects(levels.table, levels.homes[slot : slot + 1], count, levels.h, risen)


@kernel
def foresee_levels(
    levels: LevelView,
    row: MatrixIn,
    slots: IntegersIn,
    summaries: Matrix,
    prior: Prior,
    theta: Vector,
    out: RowScores,
    work: Vector,
) -> None:
    """Add them to the forecast of a row as it will be stored, and have its task's θ follow its homes."""
    count, width, unit, slot = len(levels.precisions), len(levels.rises), prior.scaling.unit, slots[0]
    absorbed, work = take_matrix(work, 1, width)
    risen, work = take_matrix(work, 1, width)
    fill(flat(absorbed), 0.0)
    X = cut_matrix(row[0], 1, len(theta) - 1)[0]
    find_absorbed(X, (slots, slots[:0]), (levels.homes, count), summaries, prior, levels.rises, absorbed, work)
    rows = row, cut_matrix(row[0, levels.at :], 1, count)[0], absorbed
    given = levels.precisions, levels.frame
    add_sloped_levels(levels.table, rows, slots, levels.homes, levels.h, given, unit, out, work)
    _find_risen(levels, slot, risen)
    for q in range(width):
        risen[0, q] /= unit
    follow_homes(summaries[slot : slot + 1], prior, levels.rises, risen, cut_matrix(theta, 1, len(theta))[0], work)


@kernel
def shift_stand_in(levels: LevelView, slot: int, features: int, stand_in: Matrix, work: Vector) -> None:
    """By how far its task's homes have risen since it was made."""
    risen, work = take_matrix(work, 1, len(levels.rises))
    tilts, work = take_matrix(work, 1, features + 1)
    _find_risen(levels, slot, risen)
    fill(flat(tilts), 0.0)
    find_tilts(stand_in, levels.frame, risen, tilts)
    own = open_stand_in(stand_in[0], features)
    add_scaled(risen[0, 0], own.H[triangle(features) : triangle(features + 1)], tilts[0])
    add_scaled(-1.0, tilts[0], own.h)


@inline_kernel
def _kept_share(had: float, site: Site) -> float:
    return max(1.0 - site.faded * site.firmness / had, 0.0) if had > 0.0 else 0.0


@kernel
def find_sways(levels: LevelView, rows: MatrixIn, slot: int, site: Site, sways: Matrix, work: Vector) -> float:
    """By grouping, how the effects of the last row's level follow its pull. Returns how its score does."""
    width, variance = len(levels.rises), 0.0
    room_at = effects_at(levels.h, width) + width
    doubt, work = take(work, width * width)
    for g in range(len(sways)):
        key = _moving_key(levels, rows, slot, g)
        if key < 0:
            continue
        share = _kept_share(levels.table[key, room_at], site)
        for i in range(len(doubt)):
            doubt[i] = share * levels.table[key, room_at + i] + levels.precisions[g, i]
        invert_block(doubt, width)
        for a in range(width):
            sways[g, a] = 0.0
            for b in range(width):
                sways[g, a] += doubt[a * width + b] * loading(rows, len(rows) - 1, levels.frame, b)
            variance += sways[g, a] * loading(rows, len(rows) - 1, levels.frame, a)
    return variance


@kernel
def move_levels(levels: LevelView, rows: MatrixIn, slot: int, site: Site, sways: MatrixIn) -> None:
    width, r = len(levels.rises), len(rows) - 1
    at, weight = effects_at(levels.h, width), rows[r, rows.shape[1] - 1]
    for g in range(len(sways)):
        key = _moving_key(levels, rows, slot, g)
        if key < 0:
            continue
        own = levels.table[key]
        share = _kept_share(own[at + width], site)
        if not levels.h:
            own[WEIGHT] = max(own[WEIGHT] - site.faded * weight, 0.0) + weight
        for a in range(width):
            own[at + a] += site.pull * sways[g, a]
            for b in range(width):
                gained = site.firmness * loading(rows, r, levels.frame, a) * loading(rows, r, levels.frame, b)
                own[at + width * (a + 1) + b] = share * own[at + width * (a + 1) + b] + gained


@kernel
def count_row(levels: LevelView, rows: MatrixIn) -> None:
    for g in range(len(levels.precisions)):
        if key_of(levels, rows, g) >= 0:
            levels.table[key_of(levels, rows, g), ROWS] += 1.0


@kernel
def note_homes(levels: LevelView, rows: MatrixIn, bounds: IntegersIn, slot: int, has_all_rows: bool) -> None:
    """The task's summaries have just been made under the levels as they are."""
    count, width, homes = len(levels.precisions), len(levels.rises), levels.homes[slot : slot + 1]
    renew_homes(rows, bounds, levels.at, count, has_all_rows, homes)
    fill(homes[0, count:], 0.0)
    for h in range((homes.shape[1] - count) // width):
        add_home_effects(levels.table, homes, count, h, cut_matrix(homes[0, count + h * width :], 1, width)[0])
