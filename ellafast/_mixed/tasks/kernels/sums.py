"""Moving tasks' summaries in and out of A and b."""

from ...._jit.kernel import Matrix, Vector, VectorIn, inline_kernel, kernel
from ...._jit.simd import LANES, load, load_first, store, store_first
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
def _exchange(total: Vector, old_share: float, old: VectorIn, new_share: float, new: VectorIn) -> None:
    whole = len(total) & -LANES
    for a in range(0, whole, LANES):
        store(total, a, load(total, a) - old_share * load(old, a) + new_share * load(new, a))
    left = len(total) - whole
    rest = load_first(total, whole, left) - old_share * load_first(old, whole, left)
    store_first(total, whole, rest + new_share * load_first(new, whole, left), left)


@kernel
def exchange(sums: Sums, earlier: Vector, later: Vector, counts: bool, ridge: float) -> bool:
    """Put a task's later summary, if it `counts`, in place of its earlier one, which is zeros if that did not.

    Returns whether the sums have lost digits beside this ridge, and so must be taken afresh.
    """
    rows, d = sums.b.shape
    old, new = open_summary(earlier, d, rows - 1), open_summary(later, d, rows - 1)
    if old.code[0]:
        note_subtraction(sums)
    for i in range(rows):
        _exchange(sums.b[i], old.code[i], old.g, new.code[i] if counts else 0.0, new.g)
        for j in range(i + 1):
            pair = triangle(i) + j
            moment = new.code[i] * new.code[j] + new.spread[pair] if counts else 0.0
            _exchange(sums.blocks[pair], old.code[i] * old.code[j] + old.spread[pair], old.D, moment, new.D)
    return old.code[0] != 0.0 and has_lost_digits(sums, ridge)
