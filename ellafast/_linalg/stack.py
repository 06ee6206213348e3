"""Many symmetric matrices, each times its own vector, with one matrix in each lane of a register.

A row of a *stack* holds `LANES` packed matrices, entry by entry. Lanes never mix, so however short the
matrices' rows are, there is no ragged end and no sum across a register. A *rough* stack holds them in
single precision, for products that would wait for memory.
"""

from .._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from .._jit.simd import LANES, Lanes, load, load_singles, prefetch, splat, store, store_singles, transpose
from .._jit.workspace import cut_matrix, flat, take_matrix
from .dense import fill, triangle


@kernel
def interleave(matrices: MatrixIn, stacked: Vector) -> None:
    """Up to `LANES` packed matrices as one row of a stack, which is padded with zeros."""
    (count, size), entries = matrices.shape, cut_matrix(stacked, len(stacked) // LANES, LANES)[0]
    whole = size & -LANES if count == LANES else 0
    for at in range(0, whole, LANES):
        transpose(matrices, (0, at), entries, (at, 0))
    fill(flat(entries[whole:]), 0.0)
    for lane in range(count):
        for at in range(whole, size):
            entries[at, lane] = matrices[lane, at]


@kernel
def roughen(stacked: VectorIn, rough: Vector) -> None:
    for at in range(0, len(stacked), LANES):
        store_singles(rough, at, load(stacked, at))


@inline_kernel
def _entry(M: VectorIn, at: int, rough: bool) -> Lanes:
    return load_singles(M, at) if rough else load(M, at)


@inline_kernel
def _multiply_lanes(M: VectorIn, d: int, x: VectorIn, y: Vector, rough: bool) -> None:
    """y = M @ x in every lane. An entry is read once for both of its places, four rows at a time.

    `rough` must be a constant, for which the loops are then specialised.
    """
    for a in range(d & 3):
        row, at, product = triangle(a) * LANES, a * LANES, splat(0.0)
        for b in range(0, at, LANES):
            product += _entry(M, row + b, rough) * load(x, b)
            store(y, b, load(y, b) + _entry(M, row + b, rough) * load(x, at))
        store(y, at, product + _entry(M, row + at, rough) * load(x, at))
    for a in range(d & 3, d, 4):
        r0, at = triangle(a) * LANES, a * LANES
        r1, r2, r3 = r0 + at + LANES, r0 + 2 * at + 3 * LANES, r0 + 3 * at + 6 * LANES
        x0, x1, x2, x3 = load(x, at), load(x, at + LANES), load(x, at + 2 * LANES), load(x, at + 3 * LANES)
        m10, m20, m21 = _entry(M, r1 + at, rough), _entry(M, r2 + at, rough), _entry(M, r2 + at + LANES, rough)
        m30, m31, m32 = (
            _entry(M, r3 + at, rough),
            _entry(M, r3 + at + LANES, rough),
            _entry(M, r3 + at + 2 * LANES, rough),
        )
        p0 = _entry(M, r0 + at, rough) * x0 + m10 * x1 + m20 * x2 + m30 * x3
        p1 = m10 * x0 + _entry(M, r1 + at + LANES, rough) * x1 + m21 * x2 + m31 * x3
        p2 = m20 * x0 + m21 * x1 + _entry(M, r2 + at + 2 * LANES, rough) * x2 + m32 * x3
        p3 = m30 * x0 + m31 * x1 + m32 * x2 + _entry(M, r3 + at + 3 * LANES, rough) * x3
        following = r3 + at + 4 * LANES
        for b in range(0, at, LANES):
            for line in range(0, 4 * LANES >> rough, 8):  # the next four rows: the processor foresees one stream only
                prefetch(M, (following + 4 * b >> rough) + line)
            m0, m1, m2, m3, u = (
                _entry(M, r0 + b, rough),
                _entry(M, r1 + b, rough),
                _entry(M, r2 + b, rough),
                _entry(M, r3 + b, rough),
                load(x, b),
            )
            p0, p1, p2, p3 = p0 + m0 * u, p1 + m1 * u, p2 + m2 * u, p3 + m3 * u
            store(y, b, load(y, b) + m0 * x0 + m1 * x1 + m2 * x2 + m3 * x3)
        store(y, at, p0)
        store(y, at + LANES, p1)
        store(y, at + 2 * LANES, p2)
        store(y, at + 3 * LANES, p3)


@kernel
def multiply_stack(stack: MatrixIn, d: int, vectors: Matrix, backward: bool, rough: bool, work: Vector) -> None:
    """Multiply each row of `vectors` by its matrix, in place. Rows and columns are padded to whole registers.

    Going `backward` every other time starts on the matrices that are still in the cache.
    """
    width = vectors.shape[1]
    x, work = take_matrix(work, width, LANES)
    y, work = take_matrix(work, width, LANES)
    fill(flat(y), 0.0)
    for turn in range(len(stack)):
        group = len(stack) - 1 - turn if backward else turn
        for b in range(0, width, LANES):
            transpose(vectors, (group * LANES, b), x, (b, 0))
        if rough:
            _multiply_lanes(stack[group], d, flat(x), flat(y), True)
        else:
            _multiply_lanes(stack[group], d, flat(x), flat(y), False)
        for b in range(0, width, LANES):
            transpose(y, (b, 0), vectors, (group * LANES, b))
