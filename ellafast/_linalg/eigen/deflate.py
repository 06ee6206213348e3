"""Set aside the eigenpairs that a rank-one update leaves unchanged, to within rounding."""

import math

from ..._jit.kernel import Integers, Matrix, Vector, exact_kernel, inline_kernel
from ..._jit.simd import LANES, load_first, store_first

_TOLERANCE = 2.0**-51  # the largest entry that may be dropped from a matrix of norm about 1


@inline_kernel
def _rotate(x: Vector, y: Vector, cosine: float, sine: float) -> None:
    n = len(x)
    for i in range(0, n, LANES):
        a, b = load_first(x, i, n - i), load_first(y, i, n - i)
        store_first(x, i, cosine * a - sine * b, n - i)
        store_first(y, i, sine * a + cosine * b, n - i)


@exact_kernel
def deflate(vectors: Matrix, values: Vector, z: Vector, length: float, scale: float, rows: Integers) -> int:
    """List in `rows` the eigenpairs of scale·diag(values) + zzᵀ that must change, and count them.

    `length` is ‖z‖. Along the list, scale·values rises strictly and no entry of z is negligible.
    """
    # Updates keep the rows nearly sorted, which suits an insertion sort.
    candidates = 0
    for i in range(len(values)):
        row = i if scale > 0.0 else len(values) - 1 - i
        if abs(z[row]) * length > _TOLERANCE:
            at = candidates
            while at > 0 and scale * values[rows[at - 1]] > scale * values[row]:
                rows[at] = rows[at - 1]
                at -= 1
            rows[at] = row
            candidates += 1

    kept = min(candidates, 1)
    for i in range(1, candidates):
        previous, row = rows[kept - 1], rows[i]
        gap = values[row] - values[previous]
        square = z[previous] * z[previous] + z[row] * z[row]
        # Rotating all of z into one of two rows leaves gap·cosine·sine between them.
        if abs(scale * gap * z[previous] * z[row]) <= _TOLERANCE * square:
            radius = math.copysign(math.sqrt(square), z[row])
            cosine, sine = z[row] / radius, z[previous] / radius
            _rotate(vectors[previous], vectors[row], cosine, sine)
            values[previous] += sine * sine * gap
            values[row] -= sine * sine * gap
            z[row] = radius
            kept -= 1
        rows[kept] = row
        kept += 1
    return kept
