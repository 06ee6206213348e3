"""From a task's likelihood to its summary, and from its summary to its posterior: for one task, or several abreast."""

from typing import NamedTuple

from ...._jit.kernel import Grid, GridIn, MatrixIn, Number, Numbers, NumbersIn, Vector, VectorIn, inline_kernel, kernel
from ...._jit.simd import root
from ...._jit.workspace import flat, take, take_matrix
from ...._linalg.dense import add_product, triangle
from ...._linalg.lanes import add_scaled, combine_rows, copy, dot, invert, multiply, multiply_vector, unpack
from ...layout import NOISE, TAU, Prior, open_summary
from .few_rows import integrate_few_rows
from .likelihood import Expansion

LEAST_PSI = 1e-8  # D would cancel to nothing under this, so it stands in for a ψ of zero there
_ROUNDING = 1e-15


class Posterior(NamedTuple):
    code: Numbers  # with a 1 in front
    code_covariance: Grid
    pull: Numbers  # g - D(m + Ls), which is ε over its prior variance
    theta: Numbers  # this and its covariance are on the standardised features, with any mixing undone
    covariance: Grid
    precision: Grid  # D; with the covariance, W, which has the code integrated out too: what the task tells of m
    projected: Grid  # the basis times D


@inline_kernel
def take_posterior(work: Numbers, d: int, k: int) -> tuple[Posterior, Numbers]:
    vectors, work = take_matrix(work, k + 3, d)
    code, work = take(work, k + 1)
    code_covariance, work = take_matrix(work, k, k)
    covariance, work = take_matrix(work, d, d)
    precision, work = take_matrix(work, d, d)
    return Posterior(code, code_covariance, vectors[0], vectors[1], covariance, precision, vectors[2:]), work


@kernel
def _turn(M: GridIn, symmetric: Grid, work: Numbers) -> None:
    """Overwrite a symmetric S with MSMᵀ."""
    half, work = take_matrix(work, len(M), len(M))
    multiply(M, symmetric, half)
    for a in range(len(M)):
        for b in range(a):
            half[a, b], half[b, a] = half[b, a], half[a, b]
    multiply(M, half, symmetric)


@kernel
def _lift_over_rounding(mixing: MatrixIn, H: NumbersIn, turned: Grid) -> None:
    """Mixing magnifies the rounding of H, enough to make that of a few precise rows indefinite."""
    for a in range(len(mixing)):
        squares = 0.0
        for b in range(len(mixing)):
            squares += mixing[a, b] * mixing[a, b] * H[triangle(b) + b]
        turned[a, a] += _ROUNDING * squares


@kernel
def integrate_private(
    expansion: Expansion, tilt: Number, rows: Number, prior: Prior, own: Numbers, work: Numbers
) -> None:
    """Set a summary's g and D from its noise and τ: the likelihood of m + Ls, with ε integrated out.

    With S² = τψ and B = I + SHS, D = S⁻¹(I - B⁻¹)S⁻¹. The usual H - HKH cancels when the noise is tiny.
    """
    d, mixing = len(expansion.h), prior.scaling.mixing
    summary = open_summary(own, d, 0)
    g, D = summary.g, summary.D
    roots, work = take(work, d)
    scaled, work = take(work, d)
    B, work = take_matrix(work, d, d)
    copy(expansion.h, scaled)
    add_scaled(tilt, expansion.H[triangle(d - 1) :], scaled)
    if len(mixing):
        copy(scaled, roots)
        unpack(expansion.H, B)
        _turn(mixing, B, work)
        _lift_over_rounding(mixing, expansion.H, B)
        multiply_vector(mixing, roots, scaled)
    for a in range(d):
        roots[a] = root(own[TAU] * (prior.psi[a] or LEAST_PSI))
    for a in range(d):
        factor, row = roots[a] / own[NOISE], B[a] if len(mixing) else expansion.H[triangle(a) :]
        scaled[a] *= factor
        for b in range(a + 1):
            B[a, b] = B[b, a] = row[b] * (factor * roots[b])
    if integrate_few_rows(B, scaled, roots, rows, summary, work):
        return
    for a in range(d):
        B[a, a] += 1.0
    invert(B, work)
    multiply_vector(B, scaled, g)
    for a in range(d):
        roots[a] = 1.0 / roots[a]
        g[a] *= roots[a]
        B[a, a] -= 1.0
        for b in range(a + 1):
            D[triangle(a) + b] = (0.0 - roots[a]) * B[a, b] * roots[b]


@kernel
def find_mean(own: Numbers, prior: Prior, post: Posterior, work: Numbers) -> None:
    """Encode a task's summary on the prior's basis. All is set but θ's covariance."""
    psi, basis, mixing = prior.psi, prior.basis, prior.scaling.mixing
    k, d, tau, L = len(basis) - 1, len(psi), own[TAU], basis[1:]
    summary = open_summary(own, d, 0)
    g, (code, C, pull, theta, _, D, projected) = summary.g, post
    target, work = take(work, max(k, d))
    unpack(summary.D, D)
    multiply(basis, D, projected)
    for a in range(d):
        pull[a] = g[a] - projected[0, a]
    multiply_vector(L, pull, target)
    for i in range(k):
        multiply_vector(L[: i + 1], projected[i + 1], C[i])
        for j in range(i):
            C[j, i] = C[i, j]
        C[i, i] += 1.0
    invert(C, work)
    code[0] = 1.0
    multiply_vector(C, target[:k], code[1:])
    combine_rows(code, projected, pull)
    combine_rows(code, basis, theta)
    for a in range(d):
        pull[a] = g[a] - pull[a]
        theta[a] += tau * psi[a] * pull[a]
    if len(mixing):
        copy(theta, target)
        combine_rows(target[:d], mixing, theta)


@kernel
def find_evidence(
    own: Numbers, prior: Prior, post: Posterior, doubts: bool, informed: Numbers, work: Numbers
) -> tuple[Number, Number]:
    """After `find_mean`, set the share of each ε's prior variance that the rows removed.

    Returns the degrees of freedom that θ takes from the rows, and the expectation of the squared pull.
    """
    (k, d), tau, psi = post.projected[1:].shape, own[TAU], prior.psi
    C, W, LD = post.code_covariance, post.precision, post.projected[1:]
    LW, work = take_matrix(work, k, d)
    multiply(C, LD, LW)
    used, expected = 0.0, 1e-300
    for a in range(d):
        informed[a] = W[a, a]
    for i in range(k):
        used += 1.0 - C[i, i]
        for a in range(d):
            informed[a] -= LD[i, a] * LW[i, a]
    for a in range(d):
        expected += max(informed[a], 0.0 - informed[a])
    if doubts and len(
        prior.basis_covariance
    ):  # as in REML: what was spent on m and L cannot also vouch for ψ or the noise
        product, work = take_matrix(work, d, d)
        seen, work = take_matrix(work, k, d)
        multiply(LD.T, LW, product)
        add_scaled(-1.0, flat(product), flat(W))
        multiply(W, prior.basis_covariance, product)
        multiply(prior.basis[1:], product, seen)
        used -= dot(flat(seen), flat(LW))
        for a in range(d):
            used += product[a, a]
            informed[a] -= dot(product[a], W[a])
    for a in range(d):
        used += tau * psi[a] * informed[a]
        informed[a] = max(tau * psi[a] * informed[a], 0.0)
    return used, expected


@kernel
def find_doubt(
    own: Vector, prior: Prior, post: Posterior, z: VectorIn, sway: Vector, work: Vector
) -> tuple[float, float]:
    """After `find_mean`: the variance of z·θ, and how far it follows the population's intercept.

    For a few rows, this is cheaper than θ's whole covariance. Unless it is empty, `sway` gets that covariance times z,
    with the basis taken as known.
    """
    (k, d), mixing = post.projected[1:].shape, prior.scaling.mixing
    long, work = take_matrix(work, 4, d)
    short, work = take_matrix(work, 2, k)
    v, private, follows, more, shared, spread = long[0], long[1], long[2], long[3], short[0], short[1]
    copy(z, v)
    if len(mixing):
        multiply_vector(mixing, z, v)
    for a in range(d):
        private[a] = own[TAU] * prior.psi[a] * v[a]
    multiply_vector(post.precision, private, follows)
    for a in range(d):
        follows[a] = v[a] - follows[a]
    multiply_vector(prior.basis[1:], follows, shared)
    multiply_vector(post.code_covariance, shared, spread)
    variance = dot(private, follows) + dot(shared, spread)
    combine_rows(spread, post.projected[1:], more)
    add_scaled(-1.0, more, follows)
    if len(sway):
        combine_rows(spread, prior.basis[1:], v)
        for a in range(d):
            sway[a] = v[a] = v[a] + own[TAU] * prior.psi[a] * follows[a]
        if len(mixing):
            combine_rows(v, mixing, sway)
    if len(prior.basis_covariance):
        multiply_vector(prior.basis_covariance, follows, more)
        variance += dot(follows, more)
    return max(variance, 0.0), follows[d - 1]


@kernel
def add_covariance(own: Vector, prior: Prior, post: Posterior, work: Vector) -> None:
    """After `find_mean`. θ follows m + Ls through J = I - τψD."""
    (k, d), tau, psi, L = post.projected[1:].shape, own[TAU], prior.psi, prior.basis[1:]
    C, covariance, D, LD = post.code_covariance, post.covariance, post.precision, post.projected[1:]
    JL, work = take_matrix(work, k, d)
    spread, work = take_matrix(work, k, d)
    for a in range(d):
        for i in range(k):
            JL[i, a] = L[i, a] - tau * psi[a] * LD[i, a]
        for b in range(d):
            covariance[a, b] = -tau * psi[a] * D[a, b] * (tau * psi[b])
        covariance[a, a] += tau * psi[a]
    multiply(C, JL, spread)
    add_product(covariance, 1.0, JL.T, spread, False)
    multiply(C, LD, spread)
    if len(prior.basis_covariance):
        follows, work = take_matrix(work, d, d)
        product, work = take_matrix(work, d, d)
        for a in range(d):
            for b in range(d):
                follows[a, b] = (1.0 if a == b else 0.0) - D[a, b] * tau * psi[b]
        add_product(follows, -1.0, spread.T, JL, False)
        multiply(prior.basis_covariance, follows, product)
        add_product(covariance, 1.0, follows.T, product, False)
    add_product(D, -1.0, LD.T, spread, False)
    if len(prior.scaling.mixing):
        _turn(prior.scaling.mixing.T, covariance, work)


@inline_kernel
def find_posterior(own: Vector, prior: Prior, post: Posterior, with_covariance: bool, work: Vector) -> None:
    find_mean(own, prior, post, work)
    if with_covariance:
        add_covariance(own, prior, post, work)


@kernel
def follow_intercept(own: Vector, prior: Prior, post: Posterior, out: Vector, work: Vector) -> None:
    """How a task's θ follows a rise in the population's intercept: e - (τψ + LLᵀ)We. `post` needs its covariance."""
    d = len(out)
    moved, work = take(work, d)
    for a in range(d):
        moved[a] = (1.0 if a == d - 1 else 0.0) - own[TAU] * prior.psi[a] * post.precision[d - 1, a]
    for i in range(1, len(prior.basis)):
        add_scaled(-dot(prior.basis[i], post.precision[d - 1]), prior.basis[i], moved)
    if len(prior.scaling.mixing):
        combine_rows(moved, prior.scaling.mixing, out)
    else:
        copy(moved, out)
