"""Finding the features that are nearly, but not quite, sums of others."""

import math

from .._jit.interrupt import check_interrupt
from .._jit.kernel import Matrix, MatrixIn, Vector, kernel
from .dense import add_scaled, dot

_ROUNDING = 1e-11  # of a feature's variance; with less left over, it is exactly such a sum
_PER_WEIGHT = 2e-13  # pooled correlations can be off by 1e-14, which the part's squared weights multiply


@kernel
def own_parts(correlations: MatrixIn, parts: Matrix, variances: Vector) -> None:
    """Gram-Schmidt. Row a of the zeroed `parts` becomes the weights of feature a's part that no earlier one has.

    That part has unit variance, and `variances[a]` is its share of the feature's. Both stay zero where it has none.
    """
    for a in range(len(variances)):
        left, part = correlations[a, a], parts[a, : a + 1]
        for b in range(a):
            overlap = dot(parts[b, : b + 1], correlations[a])
            add_scaled(-overlap, parts[b, : b + 1], part)
            left -= overlap * overlap
        part[a] = 1.0
        is_own = left > _ROUNDING + _PER_WEIGHT * dot(part, part)
        variances[a], factor = left if is_own else 0.0, 1.0 / math.sqrt(left) if is_own else 0.0
        for b in range(a + 1):
            part[b] *= factor
        if a > 1000:
            check_interrupt()
