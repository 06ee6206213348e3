"""Replace the eigenvectors listed in `rows` by their product with the Cauchy matrix, in place.

Both ways copy a strip of columns at a time, and return the number of multiply-adds done.
"""

from ..._jit.interrupt import CHECK_EVERY, check_interrupt
from ..._jit.kernel import IntegersIn, Matrix, MatrixIn, Vector, VectorIn, exact_kernel, kernel
from ..._jit.lapack import call
from ..._jit.simd import LANES, broadcast, load, load_first, prefetch, splat, store, store_first
from ..._jit.workspace import ALIGNMENT, take_integers, take_matrix
from ..dense import copy
from .multipole import GATHER, OUTPUT, make_plan, plan_size
from .secular import Cauchy

_DENSE_STRIP = 512
_PANEL = 3 * LANES  # columns: all that a step reads of one panel fits the first-level cache
_PANELS = 4  # to a strip: they share each step's matrix, which comes from far down the caches
_ROWS_AHEAD = 4  # the processor cannot foresee the jump from one eigenvector to the next


def product_size(n: int) -> int:
    """The scratch that either product needs, for n eigenvectors."""
    scratch, buffer_rows = plan_size(n)
    dense = n * (n + 2 * min(n, _DENSE_STRIP))
    return max(dense, scratch + buffer_rows * (_PANELS * _PANEL + 1)) + 4 * ALIGNMENT


@exact_kernel
def dense_product(vectors: Matrix, rows: IntegersIn, cauchy: Cauchy, work: Vector) -> int:
    n, columns = len(rows), vectors.shape[1]
    matrix, work = take_matrix(work, n, n)
    for i in range(n):
        origin, offset, scale = cauchy.origins[i], cauchy.offsets[i], cauchy.scales[i]
        for j in range(0, n, LANES):
            distance = (load_first(cauchy.poles, j, n - j) - origin) - offset
            store_first(matrix, (i, j), scale * load_first(cauchy.z, j, n - j) / distance, n - j)
    for first in range(0, columns, _DENSE_STRIP):
        width = min(_DENSE_STRIP, columns - first)
        old, rest = take_matrix(work, n, width)
        new, rest = take_matrix(rest, n, width)
        for i in range(n):
            copy(vectors[rows[i]][first : first + width], old[i])
        call("dgemm", "N", "N", width, n, n, 1.0, old, width, matrix, n, 0.0, new, width)
        for i in range(n):
            copy(new[i], vectors[rows[i]][first:])
        if n * n * width >= CHECK_EVERY:
            check_interrupt()
    return n * n * columns


@kernel
def _gather(vectors: MatrixIn, rows: IntegersIn, start: int, count: int, first: int, buffer: Matrix) -> None:
    """Copy one strip of rows[start : start + count] into the panels, padded with zeros."""
    columns, panel_rows = vectors.shape[1], len(buffer) // _PANELS
    for i in range(start, start + count):
        row, later = rows[i], rows[min(i + _ROWS_AHEAD, len(rows) - 1)]
        for panel in range(_PANELS):
            for lane in range(0, _PANEL, LANES):
                j = first + panel * _PANEL + lane
                prefetch(vectors, (later, j))
                store(buffer, (panel * panel_rows + i, lane), load_first(vectors, (row, j), columns - j))


@kernel
def _combine(
    matrix: VectorIn, sources: IntegersIn, panel: MatrixIn, out: Matrix, rows: IntegersIn, first: int, ahead: int
) -> None:
    """out[rows, first:] = matrix @ panel[sources], in tiles of 4 rows by 3 registers.

    Meanwhile a quarter as many numbers as the matrix has are prefetched, from matrix[ahead] on.
    """
    height, depth, left = len(rows), len(sources), out.shape[1] - first
    for i in range(0, height, 4):
        # Past the last row, repeat it and store nothing.
        at0, at1 = i * depth, min(i + 1, height - 1) * depth
        at2, at3 = min(i + 2, height - 1) * depth, min(i + 3, height - 1) * depth
        p0 = p1 = p2 = p3 = q0 = q1 = q2 = q3 = r0 = r1 = r2 = r3 = splat(0.0)
        for j, source in enumerate(sources):
            prefetch(matrix, ahead + j)
            u, v, w = load(panel, (source, 0)), load(panel, (source, LANES)), load(panel, (source, 2 * LANES))
            a = broadcast(matrix, at0 + j)
            p0, q0, r0 = p0 + a * u, q0 + a * v, r0 + a * w
            a = broadcast(matrix, at1 + j)
            p1, q1, r1 = p1 + a * u, q1 + a * v, r1 + a * w
            a = broadcast(matrix, at2 + j)
            p2, q2, r2 = p2 + a * u, q2 + a * v, r2 + a * w
            a = broadcast(matrix, at3 + j)
            p3, q3, r3 = p3 + a * u, q3 + a * v, r3 + a * w
        ahead += depth
        for row in rows[i : i + 4]:
            store_first(out, (row, first), p0, left)
            store_first(out, (row, first + LANES), q0, left - LANES)
            store_first(out, (row, first + 2 * LANES), r0, left - 2 * LANES)
            p0, p1, p2, q0, q1, q2, r0, r1, r2 = p1, p2, p3, q1, q2, q3, r1, r2, r3


@kernel
def multipole_product(vectors: Matrix, rows: IntegersIn, cauchy: Cauchy, work: Vector) -> int:
    columns = vectors.shape[1]
    plan, panel_rows, work = make_plan(cauchy, work)
    in_order, work = take_integers(work, panel_rows)
    for row in range(panel_rows):
        in_order[row] = row
    # A load that straddles two cache lines costs double.
    work = work[-(int(work.ctypes.data) >> 3) & (ALIGNMENT - 1) :]
    buffer, work = take_matrix(work, _PANELS * panel_rows, _PANEL)
    unchecked = 0
    for first in range(0, columns, _PANELS * _PANEL):
        panels = min(_PANELS, (columns - first + _PANEL - 1) // _PANEL)
        sources, coefficients = plan.sources, plan.coefficients
        for at in range(0, len(plan.steps), 4):
            kind, start, height, depth = plan.steps[at], plan.steps[at + 1], plan.steps[at + 2], plan.steps[at + 3]
            if kind == GATHER:
                _gather(vectors, rows, start, height, first, buffer)
                continue
            size, read = height * depth, sources[:depth]
            for p in range(panels):
                panel, ahead = buffer[p * panel_rows : (p + 1) * panel_rows], size + p * size // _PANELS
                if kind == OUTPUT:
                    _combine(
                        coefficients, read, panel, vectors, rows[start : start + height], first + p * _PANEL, ahead
                    )
                else:
                    _combine(coefficients, read, panel, panel, in_order[start : start + height], 0, ahead)
            sources, coefficients = sources[depth:], coefficients[size:]
        unchecked += len(plan.coefficients) * panels * _PANEL
        if unchecked >= CHECK_EVERY:
            check_interrupt()
            unchecked = 0
    return len(plan.coefficients) * columns
