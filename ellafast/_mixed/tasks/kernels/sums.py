"""Moving tasks' summaries in and out of A and b."""

from ...._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from ...._jit.simd import LANES, Lanes, load_first, store_first
from ...._jit.workspace import take_matrix
from ...._linalg.dense import add_product, triangle
from ...._linalg.sums import Sums, has_lost_digits, note_subtraction
from ...layout import SCALARS, open_summary

_TASKS_AT_A_TIME = 32


@kernel
def add_tasks(summaries: Matrix, blocks: Matrix, b: Matrix, moments: Vector, work: Vector) -> None:
    """Add many tasks to A and b as matrix products, and their codes' packed second moments to `moments`."""
    rows, d = b.shape
    codes = SCALARS + d + triangle(d)
    own, work = take_matrix(work, _TASKS_AT_A_TIME, len(blocks))
    for first in range(0, len(summaries), _TASKS_AT_A_TIME):
        part = summaries[first : first + _TASKS_AT_A_TIME]
        for i in range(rows):
            for j in range(i + 1):
                pair, summed = triangle(i) + j, 0.0
                for t in range(len(part)):
                    own[t, pair] = part[t, codes + i] * part[t, codes + j] + part[t, codes + rows + pair]
                    summed += own[t, pair]
                moments[pair] += summed
        add_product(blocks, 1.0, own[: len(part)].T, part[:, SCALARS + d : codes], False)
        add_product(b, 1.0, part[:, codes : codes + rows].T, part[:, SCALARS : SCALARS + d], False)


@inline_kernel
def _swap(totals: Matrix, row: int, a: int, shares: tuple[float, float], old: Lanes, new: Lanes) -> None:
    count = totals.shape[1] - a
    summed = load_first(totals, (row, a), count) - shares[0] * old + shares[1] * new
    store_first(totals, (row, a), summed, count)


@kernel
def _exchange(totals: Matrix, shares: MatrixIn, old: VectorIn, new: VectorIn) -> None:
    """Each row loses its first share of `old`, and gains its second of `new`. Those stay in registers, in turns."""
    n = totals.shape[1]
    for a in range(0, n, 4 * LANES):
        b, c, e = a + LANES, a + 2 * LANES, a + 3 * LANES
        u0, v0 = load_first(old, a, n - a), load_first(new, a, n - a)
        u1, v1 = load_first(old, b, n - b), load_first(new, b, n - b)
        u2, v2 = load_first(old, c, n - c), load_first(new, c, n - c)
        u3, v3 = load_first(old, e, n - e), load_first(new, e, n - e)
        for row in range(len(totals)):
            own = shares[0, row], shares[1, row]
            _swap(totals, row, a, own, u0, v0)
            _swap(totals, row, b, own, u1, v1)
            if c < n:
                _swap(totals, row, c, own, u2, v2)
                _swap(totals, row, e, own, u3, v3)


@kernel
def exchange(sums: Sums, earlier: Vector, later: Vector, counts: bool, ridge: float, work: Vector) -> bool:
    """Put a task's later summary, if it `counts`, in place of its earlier one, which is zeros if that did not.

    Returns whether the sums have lost digits beside this ridge, and so must be taken afresh.
    """
    rows, d = sums.b.shape
    old, new = open_summary(earlier, d, rows - 1), open_summary(later, d, rows - 1)
    moments, work = take_matrix(work, 2, len(sums.blocks))
    codes, work = take_matrix(work, 2, rows)
    if old.code[0]:
        note_subtraction(sums)
    for i in range(rows):
        codes[0, i], codes[1, i] = old.code[i], new.code[i] if counts else 0.0
        for j in range(i + 1):
            pair = triangle(i) + j
            moments[0, pair] = old.code[i] * old.code[j] + old.spread[pair]
            moments[1, pair] = new.code[i] * new.code[j] + new.spread[pair] if counts else 0.0
    _exchange(sums.b, codes, old.g, new.g)
    _exchange(sums.blocks, moments, old.D, new.D)
    return old.code[0] != 0.0 and has_lost_digits(sums, ridge)
