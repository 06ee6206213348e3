"""From a task's likelihood to its terms, and from its terms to its posterior."""

import math
from typing import NamedTuple

from ..._jit.kernel import Matrix, Vector, VectorIn, inline_kernel, kernel
from ..._jit.workspace import flat, take, take_matrix
from ..._linalg.dense import add_product, combine_rows, copy, dot, fill, multiply, multiply_vector, triangle, unpack
from ..._linalg.factor import invert
from .layout import TAU, Prior, open_terms


class Posterior(NamedTuple):
    code: Vector  # with a 1 in front
    code_covariance: Matrix
    pull: Vector  # g - D(m + Ls), which is ε over its prior variance
    theta: Vector
    covariance: Matrix
    informed: Vector  # the share of each ε's prior variance that the rows removed


@inline_kernel
def take_posterior(work: Vector, d: int, k: int) -> tuple[Posterior, Vector]:
    vectors, work = take_matrix(work, 3, d)
    code, work = take(work, k + 1)
    code_covariance, work = take_matrix(work, k, k)
    covariance, work = take_matrix(work, d, d)
    return Posterior(code, code_covariance, vectors[0], vectors[1], covariance, vectors[2]), work


@kernel
def integrate_private(H: VectorIn, h: VectorIn, noise: float, psi: VectorIn, terms: Vector, work: Vector) -> None:
    """Set the terms' g and D: the likelihood of m + Ls, with ε integrated out.

    With S² = τψ and B = I + SHS, D = S⁻¹(I - B⁻¹)S⁻¹. The usual H - HKH cancels when the noise is tiny.
    """
    d = len(h)
    g, D = open_terms(terms, d, 0)[:2]
    root, work = take(work, d)
    scaled, work = take(work, d)
    B, work = take_matrix(work, d, d)
    for a in range(d):
        root[a] = math.sqrt(terms[TAU] * psi[a])
        scaled[a] = root[a] * h[a] / noise
        factor = root[a] / noise
        for b in range(a + 1):
            B[a, b] = B[b, a] = factor * H[triangle(a) + b] * root[b]
        B[a, a] += 1.0
    invert(B, work)
    multiply_vector(B, scaled, g)
    for a in range(d):
        root[a] = 1.0 / root[a]
        g[a] *= root[a]
        B[a, a] -= 1.0
        for b in range(a + 1):
            D[triangle(a) + b] = -root[a] * B[a, b] * root[b]


@kernel
def find_posterior(terms: Vector, prior: Prior, post: Posterior, with_covariance: bool, work: Vector) -> None:
    """Encode a task on the prior's basis. The last two fields are set only `with_covariance`."""
    psi, basis, shared_covariance = prior[3], prior[4], prior[5]
    k, d, tau, L = len(basis) - 1, len(psi), terms[TAU], basis[1:]
    g, packed = open_terms(terms, d, 0)[:2]
    code, C, pull, theta, covariance, informed = post
    D, work = take_matrix(work, d, d)
    projected, work = take_matrix(work, k + 1, d)
    target, work = take(work, k)
    unpack(packed, D)
    multiply(basis, D, projected)
    LD = projected[1:]
    for i in range(k):
        target[i] = dot(L[i], g) - dot(L[i], projected[0])
        for j in range(i + 1):
            C[i, j] = C[j, i] = dot(LD[i], L[j])
        C[i, i] += 1.0
    invert(C, work)
    code[0] = 1.0
    multiply_vector(C, target, code[1:])
    combine_rows(code, projected, pull)
    combine_rows(code, basis, theta)
    for a in range(d):
        pull[a] = g[a] - pull[a]
        theta[a] += tau * psi[a] * pull[a]
    if not with_covariance:
        return

    # θ follows m + Ls through J = I - τψD. W is D with the code integrated out too.
    JL, work = take_matrix(work, k, d)
    spread, work = take_matrix(work, k, d)
    W, work = take_matrix(work, d, d)
    for a in range(d):
        for i in range(k):
            JL[i, a] = L[i, a] - tau * psi[a] * LD[i, a]
        for b in range(d):
            covariance[a, b] = -tau * psi[a] * D[a, b] * (tau * psi[b])
        covariance[a, a] += tau * psi[a]
    multiply(C, JL, spread)
    add_product(covariance, 1.0, JL.T, spread, False)
    multiply(C, LD, spread)
    copy(flat(D), flat(W))
    add_product(W, -1.0, LD.T, spread, False)
    for a in range(d):
        informed[a] = W[a, a]
    if len(shared_covariance):  # as in REML: what was spent on m and L cannot also vouch for ψ or the noise
        follows, work = take_matrix(work, d, d)
        product, work = take_matrix(work, d, d)
        multiply(W, shared_covariance, product)
        fill(flat(follows), 0.0)
        for a in range(d):
            informed[a] -= dot(product[a], W[a])
            for b in range(d):
                follows[a, b] = (1.0 if a == b else 0.0) - D[a, b] * tau * psi[b]
        add_product(follows, -1.0, spread.T, JL, False)
        multiply(shared_covariance, follows, product)
        add_product(covariance, 1.0, follows.T, product, False)
    for a in range(d):
        informed[a] = max(tau * psi[a] * informed[a], 0.0)
