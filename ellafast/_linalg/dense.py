"""Dense linear algebra at the sizes where BLAS spends its time on packing and on waking threads.

A symmetric matrix is *packed* as the rows of its lower triangle: (a, b) with b <= a is at
`triangle(a) + b`.
"""

from .._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, Window, WindowIn, inline_kernel, kernel
from .._jit.shuffles import peak, totals
from .._jit.simd import LANES, Lanes, broadcast, load, load_first, prefetch, splat, store, store_first, total

BLOCK = 128  # rows of data that are handled at a time
_DEPTH_BLOCK = 128  # rows of B that stay in the first-level cache under a strip of C


@inline_kernel
def triangle(n: int) -> int:
    return (n * (n + 1)) >> 1


@inline_kernel
def fill(x: Vector, value: float) -> None:
    for i in range(len(x)):
        x[i] = value


@inline_kernel
def copy(source: VectorIn, target: Vector) -> None:
    n = len(source)
    whole = n & -LANES
    for i in range(0, whole, LANES):
        store(target, i, load(source, i))
    store_first(target, whole, load_first(source, whole, n - whole), n - whole)


@inline_kernel
def dot(x: VectorIn, y: VectorIn) -> float:
    """Over the length of x."""
    n = len(x)
    whole = n & -LANES
    partial = load_first(x, whole, n - whole) * load_first(y, whole, n - whole)
    for i in range(0, whole, LANES):
        partial += load(x, i) * load(y, i)
    return total(partial)


@inline_kernel
def sum_of(x: VectorIn) -> float:
    partial = splat(0.0)
    for i in range(0, len(x), LANES):
        partial += load_first(x, i, len(x) - i)
    return total(partial)


@inline_kernel
def add_scaled(scale: float, x: VectorIn, y: Vector) -> None:
    """y += scale * x, over the length of x."""
    n = len(x)
    whole = n & -LANES
    for i in range(0, whole, LANES):
        store(y, i, load(y, i) + scale * load(x, i))
    store_first(y, whole, load_first(y, whole, n - whole) + scale * load_first(x, whole, n - whole), n - whole)


@kernel
def multiply_vector(M: MatrixIn, x: VectorIn, out: Vector) -> None:
    """out = M @ x, over the length of x. Four rows share each load of x; past the last row, it is repeated."""
    n, last = len(x), len(M) - 1
    whole = n & -LANES
    for a0 in range(0, len(M), 4):
        a1, a2, a3 = min(a0 + 1, last), min(a0 + 2, last), min(a0 + 3, last)
        u = load_first(x, whole, n - whole)
        p0, p1 = u * load_first(M, (a0, whole), n - whole), u * load_first(M, (a1, whole), n - whole)
        p2, p3 = u * load_first(M, (a2, whole), n - whole), u * load_first(M, (a3, whole), n - whole)
        for b in range(0, whole, LANES):
            u = load(x, b)
            p0, p1 = p0 + u * load(M, (a0, b)), p1 + u * load(M, (a1, b))
            p2, p3 = p2 + u * load(M, (a2, b)), p3 + u * load(M, (a3, b))
        store_first(out, a0, totals(p0, p1, p2, p3), a3 + 1 - a0)


@kernel
def combine_rows(weights: VectorIn, M: MatrixIn, out: Vector) -> None:
    """out = weights @ M, over the lengths of `weights` and `out`."""
    n, rows = len(out), len(weights)
    for b in range(0, n, 2 * LANES):
        left, right = n - b, n - b - LANES
        p0 = p1 = q0 = q1 = splat(0.0)  # even and odd rows apart, so that no sum waits for the one before
        for a in range(0, rows - 1, 2):
            even, odd = broadcast(weights, a), broadcast(weights, a + 1)
            p0, q0 = p0 + even * load_first(M, (a, b), left), q0 + even * load_first(M, (a, b + LANES), right)
            p1, q1 = p1 + odd * load_first(M, (a + 1, b), left), q1 + odd * load_first(M, (a + 1, b + LANES), right)
        if rows & 1:
            p0 += broadcast(weights, rows - 1) * load_first(M, (rows - 1, b), left)
            q0 += broadcast(weights, rows - 1) * load_first(M, (rows - 1, b + LANES), right)
        store_first(out, b, p0 + p1, left)
        store_first(out, b + LANES, q0 + q1, right)


@kernel
def _product(C: Window, adds: bool, scale: float, A: WindowIn, B: WindowIn, lower: bool) -> None:
    """Each tile of 4 rows by 2 registers is summed in registers."""
    rows, columns = C.shape
    depth = A.shape[1]
    for first in range(0, max(depth, 1), _DEPTH_BLOCK):
        last = min(first + _DEPTH_BLOCK, depth)
        for j in range(0, columns, 2 * LANES):
            left, right = columns - j, columns - j - LANES
            for i0 in range(j if lower else 0, rows, 4):
                # Past the last row, repeat it and store nothing.
                i1, i2, i3 = min(i0 + 1, rows - 1), min(i0 + 2, rows - 1), min(i0 + 3, rows - 1)
                p0 = p1 = p2 = p3 = q0 = q1 = q2 = q3 = splat(0.0)
                for r in range(first, last):
                    u, v = load_first(B, (r, j), left), load_first(B, (r, j + LANES), right)
                    a0, a1 = broadcast(A, (i0, r)), broadcast(A, (i1, r))
                    a2, a3 = broadcast(A, (i2, r)), broadcast(A, (i3, r))
                    p0, p1, p2, p3 = p0 + a0 * u, p1 + a1 * u, p2 + a2 * u, p3 + a3 * u
                    q0, q1, q2, q3 = q0 + a0 * v, q1 + a1 * v, q2 + a2 * v, q3 + a3 * v
                for i in range(i0, i3 + 1):
                    if adds or first:
                        p0 = load_first(C, (i, j), left) + scale * p0
                        q0 = load_first(C, (i, j + LANES), right) + scale * q0
                    store_first(C, (i, j), p0, left)
                    store_first(C, (i, j + LANES), q0, right)
                    p0, p1, p2, q0, q1, q2 = p1, p2, p3, q1, q2, q3


@kernel
def add_product(C: Window, scale: float, A: WindowIn, B: WindowIn, lower: bool) -> None:
    """C += scale * A @ B. The rows of B and C must be contiguous; A may have any strides.

    With `lower`, tiles wholly above the diagonal are skipped.
    """
    _product(C, True, scale, A, B, lower)


@kernel
def multiply(A: WindowIn, B: WindowIn, C: Matrix) -> None:
    """C = A @ B."""
    _product(C, False, 1.0, A, B, False)


@kernel
def unpack(packed: VectorIn, full: Window) -> None:
    at = 0
    for a in range(len(full)):
        for b in range(a + 1):
            full[a, b] = full[b, a] = packed[at + b]
        at += a + 1


@kernel
def pack(full: MatrixIn, scale: float, packed: Vector) -> None:
    """The lower triangle, times `scale`."""
    for a in range(len(full)):
        at = triangle(a)
        for b in range(0, a + 1, LANES):
            store_first(packed, at + b, scale * load_first(full, (a, b), a + 1 - b), a + 1 - b)


@inline_kernel
def _row_end(packed: VectorIn, a: int, first: int) -> Lanes:
    return load_first(packed, triangle(a) + first, a + 1 - first)


@kernel
def multiply_packed(packed: VectorIn, x: VectorIn, out: Vector) -> None:
    """out = M @ x over the length of `out`, for a packed symmetric M."""
    n = len(out)
    for a0 in range(0, n, 4):  # what lies on and under the diagonal; past the last row, it is repeated
        a1, a2, a3, whole = min(a0 + 1, n - 1), min(a0 + 2, n - 1), min(a0 + 3, n - 1), a0 & -LANES
        r0, r1, r2, r3, u = triangle(a0), triangle(a1), triangle(a2), triangle(a3), load_first(x, whole, n - whole)
        p0, p1 = u * _row_end(packed, a0, whole), u * _row_end(packed, a1, whole)
        p2, p3 = u * _row_end(packed, a2, whole), u * _row_end(packed, a3, whole)
        for b in range(0, whole, LANES):
            u = load(x, b)
            p0, p1 = p0 + u * load(packed, r0 + b), p1 + u * load(packed, r1 + b)
            p2, p3 = p2 + u * load(packed, r2 + b), p3 + u * load(packed, r3 + b)
        store_first(out, a0, totals(p0, p1, p2, p3), a3 + 1 - a0)
    for b in range(0, n - 1, LANES):
        one = other = splat(0.0)  # they take turns, so that no sum waits for the one before
        at, full = triangle(b + 1) + b, min(b + LANES, n)
        for a in range(b + 1, full):
            one, other, at = other, one + broadcast(x, a) * load_first(packed, at, a - b), at + a + 1
        for a in range(full, n):
            one, other, at = other, one + broadcast(x, a) * load(packed, at), at + a + 1
        store_first(out, b, load_first(out, b, n - b) + (one + other), n - b)


@inline_kernel
def largest(x: VectorIn) -> float:
    """The largest magnitude, or NaN if there is one."""
    top = summed = splat(0.0)
    for i in range(0, len(x), LANES):
        size = max(load_first(x, i, len(x) - i), 0.0 - load_first(x, i, len(x) - i))
        top, summed = max(top, size), summed + size
    return peak(top) if total(summed) == total(summed) else total(summed)


@inline_kernel
def fetch(x: VectorIn) -> None:
    """Start bringing it into the cache."""
    for i in range(0, len(x), 8):
        prefetch(x, i)


@inline_kernel
def padded(n: int) -> int:
    """n rounded up to whole registers."""
    return (n + LANES - 1) & -LANES
