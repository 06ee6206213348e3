"""The sums A = Σ E[ssᵀ] ⊗ D and b = Σ s ⊗ g, with no Kronecker product.

A is held as `blocks`: row `triangle(i) + j` is the packed symmetric block (i, j). That is a quarter
of the full matrix, and a task adds an outer product to it. b and the basis have one component a row.
"""

import math
from typing import NamedTuple

from .._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from .._jit.simd import LANES, Lanes, load_first, store_first
from .._jit.workspace import cut, cut_matrix, flat
from .dense import add_scaled, fill, largest, triangle

# How far the rounding left behind by earlier, larger sums may exceed that of a fresh sum.
_TOLERATED_LOSS = 1e5


class Sums(NamedTuple):
    blocks: Matrix
    b: Matrix
    peaks: Matrix  # before any subtraction, the largest that A's diagonal and, in the last column, b have been
    subtractions: Vector  # one number: how many there were since the sums were last taken afresh


def sums_shapes(d: int, k: int) -> dict[str, tuple[int, ...]]:
    """In the order of `Sums`, under the names that they have in a file."""
    return {"A": (k * (k + 1) // 2, d * (d + 1) // 2), "b": (k, d), "peaks": (k, d + 1), "subtractions": (1,)}


@inline_kernel
def cut_sums(stored: Vector, d: int, k: int) -> tuple[Sums, Vector]:
    blocks, stored = cut_matrix(stored, triangle(k), triangle(d))
    b, stored = cut_matrix(stored, k, d)
    peaks, stored = cut_matrix(stored, k, d + 1)
    subtractions, stored = cut(stored, 1)
    return Sums(blocks, b, peaks, subtractions), stored


@inline_kernel
def _add_to(blocks: Matrix, pair: int, a: int, share: float, entries: Lanes) -> None:
    count = blocks.shape[1] - a
    store_first(blocks, (pair, a), load_first(blocks, (pair, a), count) + share * entries, count)


@kernel
def accumulate(blocks: Matrix, b: Matrix, s: VectorIn, D: VectorIn, g: VectorIn, sign: float) -> None:
    """Add one task, or with sign -1 remove it."""
    n = blocks.shape[1]
    for i in range(len(s)):
        if s[i] == 0.0:
            continue
        add_scaled(sign * s[i], g, b[i])
        for a in range(0, n, 4 * LANES):  # so much of D stays in registers
            u0, u1 = load_first(D, a, n - a), load_first(D, a + LANES, n - a - LANES)
            u2, u3 = load_first(D, a + 2 * LANES, n - a - 2 * LANES), load_first(D, a + 3 * LANES, n - a - 3 * LANES)
            for j in range(i + 1):
                pair, share = triangle(i) + j, sign * (s[i] * s[j])
                if share != 0.0:
                    _add_to(blocks, pair, a, share, u0)
                    _add_to(blocks, pair, a + LANES, share, u1)
                    _add_to(blocks, pair, a + 2 * LANES, share, u2)
                    _add_to(blocks, pair, a + 3 * LANES, share, u3)


@inline_kernel
def add_task(sums: Sums, s: VectorIn, D: VectorIn, g: VectorIn) -> None:
    accumulate(sums.blocks, sums.b, s, D, g, 1.0)


@kernel
def note_subtraction(sums: Sums) -> None:
    """Before it is made."""
    k, d = sums.b.shape
    for i in range(k):
        for a in range(d):
            sums.peaks[i, a] = max(sums.peaks[i, a], sums.blocks[triangle(i) + i, triangle(a) + a])
        sums.peaks[i, d] = max(sums.peaks[i, d], largest(sums.b[i]))
    sums.subtractions[0] += 1.0


@inline_kernel
def withdraw_task(sums: Sums, s: VectorIn, D: VectorIn, g: VectorIn) -> None:
    note_subtraction(sums)
    accumulate(sums.blocks, sums.b, s, D, g, -1.0)


@inline_kernel
def clear_sums(sums: Sums) -> None:
    for numbers in (flat(sums.blocks), flat(sums.b), flat(sums.peaks), sums.subtractions):
        fill(numbers, 0.0)


@kernel
def has_lost_digits(sums: Sums, ridge: float) -> bool:
    """Whether A and b should be summed afresh. Rounding errors add up like a random walk."""
    k, d = sums.b.shape
    allowed = _TOLERATED_LOSS / math.sqrt(1.0 + sums.subtractions[0])
    lost = False
    for i in range(k):
        for a in range(d):
            lost |= sums.peaks[i, a] > allowed * (sums.blocks[triangle(i) + i, triangle(a) + a] + ridge)
        lost |= sums.peaks[i, d] > allowed * largest(sums.b[i])
    return lost


@kernel
def is_finite(blocks: MatrixIn, b: Vector, k: int, d: int) -> bool:
    """For a semidefinite A the diagonal decides. The margin leaves room for the solvers' products."""
    size = 0.0
    for i in range(k):
        for a in range(d):
            size += abs(blocks[triangle(i) + i, triangle(a) + a]) + abs(b[i * d + a])
    return size < 1e305
