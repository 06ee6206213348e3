"""A times a vector, reading each packed block once for all four places where it stands in A."""

from .dense import fill, triangle
from .jit import Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from .simd import LANES, broadcast, load, load_first, store, total
from .workspace import flat, take_matrix


@kernel
def gather_diagonals(blocks: MatrixIn, d: int, diagonals: Matrix) -> None:
    """The diagonal of each block, in rows padded with zeros to whole registers."""
    for pair in range(len(blocks)):
        for a in range(diagonals.shape[1]):
            diagonals[pair, a] = blocks[pair, triangle(a) + a] if a < d else 0.0


@inline_kernel
def apply_block(B: VectorIn, diagonal: VectorIn, d: int, x: Matrix, i: int, j: int, y: Matrix, dots: Matrix) -> None:
    """y[i] += B @ x[j] and y[j] += B @ x[i], four rows of B at a time.

    For a block on A's diagonal the second product goes to the spare last row of y.
    Each stored entry acts below the diagonal, where a row's products are left unsummed in a
    register's worth of `dots`, and above it, where it is added to y directly.
    """
    mirror = j if j != i else len(y) - 1
    for a in range(0, d, 4):
        # Past the last row, repeat it: x is zero there.
        r0, r1 = triangle(a), triangle(min(a + 1, d - 1))
        r2, r3 = triangle(min(a + 2, d - 1)), triangle(min(a + 3, d - 1))
        u0, u1 = broadcast(x, (j, a)), broadcast(x, (j, a + 1))
        u2, u3 = broadcast(x, (j, a + 2)), broadcast(x, (j, a + 3))
        v0, v1 = broadcast(x, (i, a)), broadcast(x, (i, a + 1))
        v2, v3 = broadcast(x, (i, a + 2)), broadcast(x, (i, a + 3))
        at = a * LANES
        p0, p1 = load(dots, (i, at)), load(dots, (i, at + LANES))
        p2, p3 = load(dots, (i, at + 2 * LANES)), load(dots, (i, at + 3 * LANES))
        q0, q1 = load(dots, (mirror, at)), load(dots, (mirror, at + LANES))
        q2, q3 = load(dots, (mirror, at + 2 * LANES)), load(dots, (mirror, at + 3 * LANES))
        whole = a & -LANES
        for b in range(0, whole + 1, LANES):
            if b < whole:
                m0, m1, m2, m3 = load(B, r0 + b), load(B, r1 + b), load(B, r2 + b), load(B, r3 + b)
            else:
                m0, m1 = load_first(B, r0 + b, a - b), load_first(B, r1 + b, min(a + 1, d) - b)
                m2, m3 = load_first(B, r2 + b, min(a + 2, d) - b), load_first(B, r3 + b, min(a + 3, d) - b)
            u, v = load(x, (j, b)), load(x, (i, b))
            p0, p1, p2, p3 = p0 + m0 * u, p1 + m1 * u, p2 + m2 * u, p3 + m3 * u
            q0, q1, q2, q3 = q0 + m0 * v, q1 + m1 * v, q2 + m2 * v, q3 + m3 * v
            store(y, (i, b), load(y, (i, b)) + m0 * u0 + m1 * u1 + m2 * u2 + m3 * u3)
            store(y, (mirror, b), load(y, (mirror, b)) + m0 * v0 + m1 * v1 + m2 * v2 + m3 * v3)
        for row, sums in ((i, (p0, p1, p2, p3)), (mirror, (q0, q1, q2, q3))):
            store(dots, (row, at), sums[0])
            store(dots, (row, at + LANES), sums[1])
            store(dots, (row, at + 2 * LANES), sums[2])
            store(dots, (row, at + 3 * LANES), sums[3])
    for b in range(0, d, LANES):
        store(y, (i, b), load(y, (i, b)) + load(diagonal, b) * load(x, (j, b)))
        store(y, (mirror, b), load(y, (mirror, b)) + load(diagonal, b) * load(x, (i, b)))


@kernel
def multiply_blocks(blocks: MatrixIn, diagonals: MatrixIn, d: int, x: Matrix, y: Matrix, work: Vector) -> None:
    """y = A @ x. Both have rows padded like `diagonals`, and y has one more row, for scratch."""
    k, width = x.shape
    dots, work = take_matrix(work, k + 1, width * LANES)
    fill(flat(dots), 0.0)
    fill(flat(y), 0.0)
    for i in range(k):
        for j in range(i + 1):
            apply_block(blocks[triangle(i) + j], diagonals[triangle(i) + j], d, x, i, j, y, dots)
    for i in range(k):
        for a in range(d):
            y[i, a] += total(load(dots, (i, a * LANES)))
