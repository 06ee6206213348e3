"""A quadratic in place of rows that are not kept. It keeps the units of its day, so no later scaling blurs it."""

import math

import numpy as np

from ...._jit.kernel import IntegersIn, Matrix, Number, Vector, abreast, kernel
from ...._jit.workspace import take
from ...._linalg.dense import copy, triangle
from ...layout import Scaling, open_stand_in
from .likelihood import Expansion


@kernel
def read_stand_in(row: Vector, scaling: Scaling, out: Expansion, work: Vector) -> None:
    """In today's features, each of which is `stretch` times the old one plus `shift`. The score stays the user's."""
    H, h = out
    p = len(h) - 1
    old = open_stand_in(row, p)
    stretch, work = take(work, p + 1)
    shift, work = take(work, p + 1)
    for a in range(p):
        stretch[a] = scaling.scale[a] / old.scale[a] if old.scale[a] else 0.0
        shift[a] = (old.centre[a] - scaling.centre[a]) * scaling.scale[a]
    stretch[p], shift[p] = 0.0, 1.0
    last = old.H[triangle(p) :]
    for a in range(p + 1):
        h[a] = stretch[a] * old.h[a] + shift[a] * old.h[p]
        for b in range(a + 1):
            with_b = stretch[a] * old.H[triangle(a) + b] + shift[a] * last[b]
            H[triangle(a) + b] = stretch[b] * with_b + shift[b] * (stretch[a] * last[a] + shift[a] * last[p])


@kernel
def _write(expansion: Expansion, pearson: float, scaling: Scaling, table: Matrix, t: int) -> None:
    p, factor = len(expansion.h) - 1, scaling.noise_unit / scaling.unit
    new = open_stand_in(table[t], p)
    new.pearson[0] = pearson * scaling.noise_unit
    copy(scaling.centre[:p], new.centre)
    copy(scaling.scale[:p], new.scale)
    for a in range(len(expansion.H)):
        new.H[a] = expansion.H[a] * factor / scaling.unit
    for a in range(p + 1):
        new.h[a] = expansion.h[a] * factor + scaling.origin * new.H[triangle(p) + a]


@abreast(_write, inline=True)
def write_stand_in(expansion: Expansion, pearson: Number, scaling: Scaling, table: Matrix, t: int) -> None:
    """Tasks abreast have only moments, which need none."""


def shift_stand_ins(stand_ins: np.ndarray, shifts: np.ndarray) -> None:
    """For rows whose offsets have all risen by their task's shift."""
    d = (math.isqrt(8 * stand_ins.shape[1] + 57) - 7) // 2  # the inverse of `stand_in_width`
    stand_ins[:, 2 * d - 1 : 3 * d - 1] -= shifts[:, None] * stand_ins[:, -d:]


@kernel
def fade_stand_ins(table: Matrix, slots: IntegersIn, features: int, decay: float) -> None:
    for t in range(len(slots) if decay != 1.0 else 0):
        own = open_stand_in(table[slots[t]], features)
        own.pearson[0] *= decay
        for a in range(features + 1):
            own.h[a] *= decay
        for a in range(triangle(features + 1)):
            own.H[a] *= decay
