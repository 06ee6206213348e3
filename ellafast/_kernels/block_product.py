"""A times a vector, reading each packed block once for all four places where it stands in A."""

from .dense import add_scaled, dot, fill, multiply, triangle
from .jit import Matrix, MatrixIn, Vector, inline_kernel, kernel
from .simd import LANES, broadcast, load, load_first, prefetch, splat, store, total
from .workspace import flat, take_matrix

# The codes and packed curvatures of all the tasks that A is the sum of, or two empty matrices.
Terms = tuple[MatrixIn, MatrixIn]


@kernel
def gather_diagonals(blocks: MatrixIn, d: int, diagonals: Matrix) -> None:
    """The diagonal of each block, in rows padded with zeros to whole registers."""
    for pair in range(len(blocks)):
        for a in range(diagonals.shape[1]):
            diagonals[pair, a] = blocks[pair, triangle(a) + a] if a < d else 0.0


@inline_kernel
def _apply_panel(blocks: MatrixIn, i: int, a: int, x: Matrix, y: Matrix, dots: Matrix) -> None:
    """Rows a to a + 3, left of the diagonal, of each block B = (i, j): y[i] += B @ x[j] and y[j] += B @ x[i].

    Each stored entry acts above the diagonal, where it is added to y directly, and below it, where a row's
    products are left unsummed in a register's worth of `dots`. For j = i the second product goes to the spare row.
    """
    r0 = triangle(a)
    r1, r2, r3, whole, at = r0 + a + 1, r0 + 2 * a + 3, r0 + 3 * a + 6, a & -LANES, a * LANES
    xi, yi = x[i], y[i]
    v0, v1, v2, v3 = broadcast(xi, a), broadcast(xi, a + 1), broadcast(xi, a + 2), broadcast(xi, a + 3)
    p0 = p1 = p2 = p3 = splat(0.0)
    for j in range(i + 1):
        mirror = j if j < i else len(x)
        B, xj, yj, sums = blocks[triangle(i) + j], x[j], y[mirror], dots[mirror]
        u0, u1, u2, u3 = broadcast(xj, a), broadcast(xj, a + 1), broadcast(xj, a + 2), broadcast(xj, a + 3)
        q0, q1 = load(sums, at), load(sums, at + LANES)
        q2, q3 = load(sums, at + 2 * LANES), load(sums, at + 3 * LANES)
        b, rest = whole, a - whole
        m0, m1 = load_first(B, r0 + b, rest), load_first(B, r1 + b, rest + 1)
        m2, m3 = load_first(B, r2 + b, rest + 2), load_first(B, r3 + b, rest + 3)
        following = 0
        while True:  # the ragged end first, and then the whole registers
            ahead = len(B) + r0 + 4 * b  # this panel of the next block, a jump that the processor cannot foresee
            prefetch(B, ahead)
            prefetch(B, ahead + LANES)
            prefetch(B, ahead + 2 * LANES)
            prefetch(B, ahead + 3 * LANES)
            u, v = load(xj, b), load(xi, b)
            p0, p1, p2, p3 = p0 + m0 * u, p1 + m1 * u, p2 + m2 * u, p3 + m3 * u
            q0, q1, q2, q3 = q0 + m0 * v, q1 + m1 * v, q2 + m2 * v, q3 + m3 * v
            store(yi, b, load(yi, b) + m0 * u0 + m1 * u1 + m2 * u2 + m3 * u3)
            store(yj, b, load(yj, b) + m0 * v0 + m1 * v1 + m2 * v2 + m3 * v3)
            if following == whole:
                break
            b, following = following, following + LANES
            m0, m1, m2, m3 = load(B, r0 + b), load(B, r1 + b), load(B, r2 + b), load(B, r3 + b)
        store(sums, at, q0)
        store(sums, at + LANES, q1)
        store(sums, at + 2 * LANES, q2)
        store(sums, at + 3 * LANES, q3)
    # No later i has added to this row of `dots` yet.
    store(dots, (i, at), p0)
    store(dots, (i, at + LANES), p1)
    store(dots, (i, at + 2 * LANES), p2)
    store(dots, (i, at + 3 * LANES), p3)


@kernel
def multiply_blocks(blocks: MatrixIn, diagonals: MatrixIn, d: int, x: Matrix, y: Matrix, work: Vector) -> None:
    """y = A @ x. Both have rows padded like `diagonals`, and y has one more row, for scratch."""
    k, width = x.shape
    panelled = d & -4
    dots, work = take_matrix(work, k + 1, width * LANES)
    fill(dots[k], 0.0)
    fill(flat(y), 0.0)
    for i in range(k):
        for a in range(0, panelled, 4):
            _apply_panel(blocks, i, a, x, y, dots)
        for j in range(i + 1):
            pair, mirror = triangle(i) + j, j if j < i else k
            for b in range(0, d, LANES):
                store(y, (i, b), load(y, (i, b)) + load(diagonals, (pair, b)) * load(x, (j, b)))
                store(y, (mirror, b), load(y, (mirror, b)) + load(diagonals, (pair, b)) * load(x, (i, b)))
            for a in range(panelled, d):
                row = blocks[pair, triangle(a) : triangle(a) + a]
                y[i, a] += dot(row, x[j])
                y[mirror, a] += dot(row, x[i])
                add_scaled(x[j, a], row, y[i])
                add_scaled(x[i, a], row, y[mirror])
    for i in range(k):
        for a in range(panelled):
            y[i, a] += total(load(dots, (i, a * LANES)))


@kernel
def multiply_terms(terms: Terms, diagonals: MatrixIn, d: int, x: Matrix, y: Matrix, work: Vector) -> None:
    """y = A @ x as Σ s ⊗ D(xᵀs), which reads less than the blocks do while the tasks are few."""
    codes, curvatures = terms
    count, width = len(codes), x.shape[1]
    thetas, work = take_matrix(work, count, width)
    pulls, work = take_matrix(work, count + 1, width)
    multiply(codes, x, thetas)
    for t in range(count):
        multiply_blocks(curvatures[t : t + 1], diagonals[t : t + 1], d, thetas[t : t + 1], pulls[t : t + 2], work)
    multiply(codes.T, pulls[:count], y[: len(x)])
