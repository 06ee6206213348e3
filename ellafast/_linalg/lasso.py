"""The code of a task: minimise μ‖s‖₁ + ‖θ - Ls‖²_D.

With RᵀR = D this is the Lasso with design RL and target Rθ, whose Gram matrix is G = LᵀDL and whose
correlations are c = LᵀDθ. Neither needs R or θ itself.
"""

import math

from .._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, kernel
from .._jit.workspace import take, take_integers, take_matrix
from .dense import add_scaled, dot, fill, multiply, multiply_vector, padded, unpack
from .factor import JITTERS, cholesky, solve_upper

_ROUNDING = 4e-16


@kernel
def project(L: MatrixIn, D: VectorIn, g: VectorIn, G: Matrix, c: Vector, work: Vector) -> None:
    """The quadratic (D, g) seen through a basis with one component a row: G = LDLᵀ and c = Lg."""
    k, d = L.shape
    full, work = take_matrix(work, d, d)
    LD, work = take_matrix(work, k, d)
    unpack(D, full)
    multiply(L, full, LD)
    multiply_vector(L, g, c)
    for i in range(k):
        for j in range(i + 1):
            G[i, j] = G[j, i] = dot(LD[i], L[j])


@kernel
def _solve_active_set(G: MatrixIn, threshold: float, s: Vector, residual: Vector, work: Vector) -> None:
    """Move s to the minimum over its nonzero entries, dropping those that reach zero on the way."""
    k = len(s)
    active, work = take_integers(work, k)
    pull, work = take(work, k)
    step, work = take(work, k)
    M, work = take_matrix(work, k, padded(k + 1))
    for _ in range(2 * k + 2):
        m = 0
        for i in range(k):
            if s[i] != 0.0:
                active[m], pull[m] = i, residual[i] - math.copysign(threshold, s[i])
                m += 1
        # The jitter turns a direction of dependent columns into a long step, which drops one.
        factored = False
        for jitter in JITTERS[1:]:
            for u in range(m):
                for v in range(m):
                    M[u, v] = G[active[u], active[v]]
                M[u, u] *= 1.0 + jitter
                M[u, m] = pull[u]
            factored = cholesky(M, m, m + 1)
            if factored:
                break
        if not factored:
            return
        for u in range(m):
            step[u] = M[u, m]
        solve_upper(M, step[:m])
        length, first_to_cross, overshoot = 1.0, -1, 0.0
        for u in range(m):
            now = s[active[u]]
            if (now + step[u] < 0.0) != (now < 0.0):
                overshoot += abs(now + step[u])
                if -now / step[u] <= length:
                    length, first_to_cross = -now / step[u], active[u]
        # Stop at the first zero only if going on through it, with signs changed, gains less.
        stop = 4.0 * threshold * overshoot > (1.0 - length) ** 2 * dot(step[:m], pull)
        stop &= first_to_cross >= 0
        for u in range(m):
            change = length * step[u] if stop else step[u]
            s[active[u]] += change
            add_scaled(-change, G[active[u]], residual)
        if stop:
            s[first_to_cross] = 0.0
        if first_to_cross < 0:
            return


@kernel
def lasso(G: MatrixIn, c: VectorIn, mu: float, s: Vector, work: Vector) -> None:
    """Minimise sᵀGs - 2cᵀs + μ‖s‖₁, starting from s.

    A sweep of coordinate descent chooses the active set, and an exact solve finishes on it: sweeps
    alone crawl when μ is tiny and the columns nearly parallel. It stops on the optimality
    conditions, to 1e-9 of the threshold or to rounding.
    """
    k, threshold = len(c), 0.5 * mu
    residual, work = take(work, k)
    for _ in range(20 + 4 * k):
        optimal = True
        for i in range(k):
            fitted, size = 0.0, abs(c[i])
            for j in range(k):
                fitted += G[i, j] * s[j]
                size += abs(G[i, j] * s[j])
            residual[i] = c[i] - fitted
            excess = abs(residual[i] - math.copysign(threshold, s[i])) if s[i] else abs(residual[i]) - threshold
            optimal &= not excess > 1e-9 * threshold + (k + 2) * _ROUNDING * size
        if optimal:
            return
        for i in range(k):
            free = residual[i] + G[i, i] * s[i]
            moved = abs(free) > threshold and G[i, i] > 0.0
            new = (free - math.copysign(threshold, free)) / G[i, i] if moved else 0.0
            add_scaled(s[i] - new, G[i], residual)
            s[i] = new
        _solve_active_set(G, threshold, s, residual, work)


@kernel
def encode(L: MatrixIn, D: VectorIn, g: VectorIn, mu: float, s: Vector, work: Vector) -> float:
    """Set s to the code of the task (D, g = Dθ). Returns ‖θ - Ls‖²_D less its constant θᵀDθ."""
    k = len(L)
    G, work = take_matrix(work, k, k)
    c, work = take(work, k)
    project(L, D, g, G, c, work)
    fill(s, 0.0)
    lasso(G, c, mu, s, work)
    misfit = 0.0
    for i in range(k):
        misfit += s[i] * (dot(G[i], s) - 2.0 * c[i])
    return misfit
