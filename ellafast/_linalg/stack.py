"""Many symmetric matrices in single precision, each times its own vector, with two matrices in each lane of a register.

A row of a *stack* holds `GROUP` packed matrices, entry by entry. Lanes never mix, so however short the
matrices' rows are, there is no ragged end and no sum across a register.
"""

from .._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from .._jit.shuffles import add_times, pair, transpose, unpair
from .._jit.simd import LANES, load, load_first, splat, store
from .._jit.workspace import cut_matrix, flat, take_matrix
from .dense import fill, triangle

GROUP = 2 * LANES


@inline_kernel
def pair_up(first: VectorIn, second: VectorIn, pairs: Vector) -> None:
    """`pairs` is padded to whole registers."""
    whole = len(first) & -LANES
    for at in range(0, whole, LANES):
        store(pairs, at, pair(load(first, at), load(second, at)))
    if whole < len(first):
        left = len(first) - whole
        store(pairs, whole, pair(load_first(first, whole, left), load_first(second, whole, left)))


@inline_kernel
def interleave(pairs: MatrixIn, count: int, stacked: Vector) -> None:
    """So many columns of `LANES` rows, as registers."""
    entries = cut_matrix(stacked, len(stacked) // LANES, LANES)[0]
    for at in range(0, count, LANES):
        transpose(pairs, (0, at), entries, (at, 0))


@inline_kernel
def _multiply_lanes(M: VectorIn, d: int, x: VectorIn, y: Vector) -> None:
    """y = M @ x in every lane. An entry is read once for both of its places, four rows at a time."""
    zero = splat(0.0)
    for a in range(d & 3):
        row, at, product = triangle(a) * LANES, a * LANES, zero
        for b in range(0, at, LANES):
            product = add_times(product, load(M, row + b), load(x, b))
            store(y, b, add_times(load(y, b), load(M, row + b), load(x, at)))
        store(y, at, add_times(product, load(M, row + at), load(x, at)))
    for a in range(d & 3, d, 4):
        r0, at = triangle(a) * LANES, a * LANES
        r1, r2, r3 = r0 + at + LANES, r0 + 2 * at + 3 * LANES, r0 + 3 * at + 6 * LANES
        x0, x1, x2, x3 = load(x, at), load(x, at + LANES), load(x, at + 2 * LANES), load(x, at + 3 * LANES)
        m0, m1, m2, m3 = load(M, r0 + at), load(M, r1 + at), load(M, r2 + at), load(M, r3 + at)
        p0 = add_times(add_times(add_times(add_times(zero, m0, x0), m1, x1), m2, x2), m3, x3)
        p1, p2, p3 = add_times(zero, m1, x0), add_times(zero, m2, x0), add_times(zero, m3, x0)
        m1, m2, m3 = load(M, r1 + at + LANES), load(M, r2 + at + LANES), load(M, r3 + at + LANES)
        p1 = add_times(add_times(add_times(p1, m1, x1), m2, x2), m3, x3)
        p2, p3 = add_times(p2, m2, x1), add_times(p3, m3, x1)
        m2, m3 = load(M, r2 + at + 2 * LANES), load(M, r3 + at + 2 * LANES)
        p2 = add_times(add_times(p2, m2, x2), m3, x3)
        p3 = add_times(add_times(p3, m3, x2), load(M, r3 + at + 3 * LANES), x3)
        for b in range(0, at, LANES):
            m0, m1, m2, m3, u = load(M, r0 + b), load(M, r1 + b), load(M, r2 + b), load(M, r3 + b), load(x, b)
            p0, p1, p2, p3 = add_times(p0, m0, u), add_times(p1, m1, u), add_times(p2, m2, u), add_times(p3, m3, u)
            store(y, b, add_times(add_times(add_times(add_times(load(y, b), m0, x0), m1, x1), m2, x2), m3, x3))
        store(y, at, p0)
        store(y, at + LANES, p1)
        store(y, at + 2 * LANES, p2)
        store(y, at + 3 * LANES, p3)


@kernel
def multiply_stack(stack: MatrixIn, d: int, vectors: Matrix, backward: bool, work: Vector) -> None:
    """Multiply each row of `vectors` by its matrix, in place. They are padded to whole groups and registers.

    Going `backward` every other time starts on the matrices that are still in the cache.
    """
    width = vectors.shape[1]
    pairs, work = take_matrix(work, LANES, width)
    x, work = take_matrix(work, width, LANES)
    y, work = take_matrix(work, width, LANES)
    fill(flat(y[d:]), 0.0)
    for turn in range(len(stack)):
        group = len(stack) - 1 - turn if backward else turn
        own = vectors[group * GROUP :]
        for lane in range(LANES):
            pair_up(own[2 * lane], own[2 * lane + 1], pairs[lane])
        interleave(pairs, width, flat(x))
        _multiply_lanes(stack[group], d, flat(x), flat(y))
        for b in range(0, width, LANES):
            transpose(y, (b, 0), pairs, (0, b))
            for lane in range(LANES):
                first, second = unpair(load(pairs, (lane, b)))
                store(own, (2 * lane, b), first)
                store(own, (2 * lane + 1, b), second)
