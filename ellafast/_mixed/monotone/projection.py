"""The nearest point to θ, in the metric of its covariance Σ, at which Gθ + offsets ≥ 0.

It is θ + ΣGᵀλ, where λ ≥ 0 minimises λᵀGΣGᵀλ / 2 + λ·(Gθ + offsets). Lawson and Hanson's active set finds that.
"""

from ..._jit.kernel import Integers, MatrixIn, Vector, VectorIn, kernel
from ..._jit.workspace import take, take_integers, take_matrix
from ..._linalg.dense import add_scaled, dot, fill, multiply_vector, padded, triangle
from ..._linalg.factor import factor_packed, solve_factored

_RIDGE = 1e-11  # a column's segments outnumber its coefficients, so their rows of G depend on each other
_TOLERANCE = 1e-9  # of the worst breach
_ROUNDS = 4  # for each constraint; one is usual


def projection_work(constraints: int, d: int) -> int:
    return (constraints + 16) * (3 * constraints + d + 32)


@kernel
def _solve_active(Q: MatrixIn, margins: VectorIn, active: Integers, out: Vector, work: Vector) -> None:
    """The multipliers at which the active constraints hold with nothing to spare."""
    n = len(active)
    packed, work = take(work, triangle(n))
    R, work = take_matrix(work, n, padded(n))
    for i in range(n):
        out[i] = -margins[active[i]]
        for j in range(i + 1):
            packed[triangle(i) + j] = Q[active[i], active[j]]
    factor_packed(packed, R)
    solve_factored(R, out[:n])


@kernel
def _find_multipliers(Q: MatrixIn, margins: VectorIn, multipliers: Vector, work: Vector) -> None:
    count, n, enough = len(margins), 0, 0.0
    active, work = take_integers(work, count)
    wanted, work = take(work, count)
    fill(multipliers, 0.0)
    for j in range(count):
        enough = min(enough, _TOLERANCE * margins[j])
    for _ in range(_ROUNDS * count):
        worst, least = -1, enough
        for j in range(count):
            margin = margins[j] + dot(multipliers, Q[j])
            if multipliers[j] == 0.0 and margin < least:
                worst, least = j, margin
        if worst < 0:
            return
        active[n], n, share = worst, n + 1, 0.0
        while n and share < 1.0:  # go as far as all multipliers stay positive, and drop the one that stops the way
            _solve_active(Q, margins, active[:n], wanted, work)
            share, stop, kept = 1.0, -1, 0
            for i in range(n):
                now = multipliers[active[i]]
                if wanted[i] < 0.0 and now < share * (now - wanted[i]):
                    share, stop = now / (now - wanted[i]), i
            for i in range(n):
                j = active[i]
                multipliers[j] += share * (wanted[i] - multipliers[j])
                if i == stop or not multipliers[j] > 0.0:
                    multipliers[j] = 0.0
                else:
                    active[kept], kept = j, kept + 1
            n = kept


@kernel
def is_breached(G: MatrixIn, offsets: VectorIn, theta: VectorIn) -> bool:
    breached = False
    for j in range(len(G)):
        breached |= dot(theta, G[j]) + offsets[j] < 0.0
    return breached


@kernel
def project(G: MatrixIn, offsets: VectorIn, covariance: MatrixIn, theta: Vector, work: Vector) -> None:
    """In place. A constraint along which θ has no variance is left as it is."""
    count = len(G)
    ways, work = take_matrix(work, count, len(theta))
    Q, work = take_matrix(work, count, count)
    vectors, work = take_matrix(work, 3, count)
    scales, margins, multipliers = vectors[0], vectors[1], vectors[2]
    for j in range(count):
        multiply_vector(covariance, G[j], ways[j])
        variance = dot(G[j], ways[j])
        scales[j] = variance**-0.5 if variance > 0.0 else 0.0
        margins[j] = scales[j] * (dot(theta, G[j]) + offsets[j])
        for i in range(j):
            Q[i, j] = Q[j, i] = dot(G[i], ways[j]) * scales[i] * scales[j]
        Q[j, j] = 1.0 + _RIDGE
    _find_multipliers(Q, margins, multipliers, work)
    for j in range(count):
        add_scaled(multipliers[j] * scales[j], ways[j], theta)
