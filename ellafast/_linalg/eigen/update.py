"""Change the decomposition by a rank-one term, or by one task's ssᵀ ⊗ D.

After a failure or an interrupt, `vectors` and `values` are partly updated and must be rebuilt.
"""

import math

from ..._jit.interrupt import CHECK_EVERY, check_interrupt
from ..._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, exact_kernel, kernel
from ..._jit.simd import LANES, load_first, splat, total
from ..._jit.workspace import ALIGNMENT, take, take_integers, take_matrix
from ..dense import add_scaled, copy, dot, triangle, unpack
from .deflate import deflate
from .product import dense_product, multipole_product, product_size
from .secular import SECULAR_COST, Cauchy, solve_secular

MULTIPOLE_FROM = 256  # eigenvalues left after deflation
_EPSILON = 2.0**-52
_NEGLIGIBLE = 1e-300  # a smaller ‖v‖² is lost to underflow
_FAILED = -1


def work_size(d: int, k: int) -> int:
    """Enough scratch for any kernel of this package."""
    n = d * k
    update = d * d + 10 * (n + ALIGNMENT) + max(product_size(n), d * d + d + 2 * ALIGNMENT)
    return max(update, 2 * n * n + 12 * n + 4 * ALIGNMENT)  # the second is for `decompose`


@kernel
def _project(vectors: MatrixIn, v: VectorIn, z: Vector, work: Vector) -> None:
    """z = vectors @ v, without reading the columns where a sparse code leaves v zero."""
    n, count = len(v), 0
    starts, work = take_integers(work, n)
    for j in range(n):
        if v[j] != 0.0 and (count == 0 or j >= starts[count - 1] + LANES):
            starts[count] = j
            count += 1
    for row in range(n):
        partial = splat(0.0)
        for j in starts[:count]:
            partial += load_first(vectors, (row, j), n - j) * load_first(v, j, n - j)
        z[row] = total(partial)


@exact_kernel
def counted_update(vectors: Matrix, values: Vector, v: VectorIn, sign: float, multipole_from: int, work: Vector) -> int:
    """`rank_one_update`, returning its cost in multiply-adds, or a negative number on failure."""
    size = len(values)
    z, work = take(work, size)
    _project(vectors, v, z, work)
    norm = square = dot(z, z)
    for value in values:
        if not math.isfinite(abs(value) + square):
            return _FAILED
        norm = max(norm, abs(value))
    if square < _NEGLIGIBLE:
        return size * size

    # Powers of two bring the norm near 1 without rounding. A downdate updates the negated spectrum.
    root_scale = math.ldexp(1.0, -(math.frexp(norm)[1] >> 1))
    scale = sign * root_scale * root_scale
    for row in range(size):
        z[row] *= root_scale
    rows, work = take_integers(work, size)
    n = deflate(vectors, values, z, math.sqrt(square) * root_scale, scale, rows)
    if n == 0:
        return size * size

    fields, work = take_matrix(work, 5, n)
    cauchy = Cauchy(fields[0], fields[1], fields[2], fields[3], fields[4])
    for i in range(n):
        cauchy.poles[i], cauchy.z[i] = scale * values[rows[i]], z[rows[i]]
    if not solve_secular(cauchy, work):
        return _FAILED
    for i in range(n):
        values[rows[i]] = (cauchy.origins[i] + cauchy.offsets[i]) / scale
    if n >= multipole_from:
        cost = multipole_product(vectors, rows[:n], cauchy, work)
    else:
        cost = dense_product(vectors, rows[:n], cauchy, work)
    return cost + SECULAR_COST * n * n + size * size


@kernel
def rank_one_update(
    vectors: Matrix, values: Vector, v: VectorIn, sign: float, multipole_from: int, work: Vector
) -> bool:
    """A += sign·vvᵀ, with sign ±1. False if a number is not finite or a root was not found.

    The fast multipole product is used when deflation leaves `multipole_from` eigenvalues or more.
    """
    return counted_update(vectors, values, v, sign, multipole_from, work) != _FAILED


@kernel
def _square_root(packed: VectorIn, R: Matrix, work: Vector) -> int:
    """Pivoted Cholesky of a semidefinite D: fill the first rows of R so that RᵀR = D, and count them.

    A pivot is judged against its own diagonal entry of D, so the rank does not depend on the features' units.
    """
    d = len(R)
    remainder, work = take_matrix(work, d, d)
    unpack(packed, remainder)
    for rank in range(d):
        pivot, best = -1, 2.0 * (d + 2) * _EPSILON
        for a in range(d):
            diagonal = packed[triangle(a) + a]
            if diagonal > 0.0 and remainder[a, a] / diagonal > best:
                pivot, best = a, remainder[a, a] / diagonal
        if pivot < 0:
            return rank
        row, root = R[rank], math.sqrt(remainder[pivot, pivot])
        copy(remainder[pivot], row)
        for a in range(d):
            row[a] /= root
        for a in range(d):
            add_scaled(-row[a], row, remainder[a])
            remainder[a, pivot] = 0.0
    return d


@kernel
def update_task(
    vectors: Matrix, values: Vector, code: VectorIn, packed_D: VectorIn, sign: float, multipole_from: int, work: Vector
) -> bool:
    """A += sign·(ssᵀ ⊗ D), as one rank-one update for each row of a square root of D."""
    for entry in packed_D:
        if not math.isfinite(entry):
            return False
    k = len(code)
    d = len(values) // k
    R, work = take_matrix(work, d, d)
    v, work = take(work, k * d)
    unchecked = 0
    for r in range(_square_root(packed_D, R, work)):
        for i in range(k):
            for a in range(d):
                v[i * d + a] = code[i] * R[r, a]
        cost = counted_update(vectors, values, v, sign, multipole_from, work)
        if cost == _FAILED:
            return False
        unchecked += cost
        if unchecked >= CHECK_EVERY:
            check_interrupt()
            unchecked = 0
    return True
