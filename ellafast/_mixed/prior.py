"""Making and changing a `Prior`, whose fields are described with the kernels' other arguments."""

import math

import numpy as np

from .._linalg import cholesky
from .._linalg.solvers import fastest_solver, find_solver
from .._runtime.memory import scratch
from .families import Family
from .kernels.layout import Prior, Scaling
from .scaling import NOTHING

MAX_TRUST = 30.0  # most rows' worth of trust in the typical noise


def with_basis(prior: Prior, basis: np.ndarray, ridges: np.ndarray) -> Prior:
    """`ridges` has one for each row of the basis."""
    ridge = np.repeat(ridges[:, None], len(prior.psi), axis=1)
    ridge[0, -1] = prior.traits.intercept_ridge
    return prior._replace(basis=np.ascontiguousarray(basis), ridge=ridge)


def first_prior(family: Family, label: float, scaling: Scaling, noise: float, shared: np.ndarray) -> Prior:
    """A ψ of zero marks a `shared` feature, which has no part in L either."""
    d = len(scaling.centre)
    psi = np.append(~shared / d, 0.5)
    prior = Prior(
        family.traits, scaling, label, NOTHING, NOTHING, psi, NOTHING, noise, MAX_TRUST, family.first_coupling, 0.0
    )
    return with_basis(prior, np.zeros((1, d)), np.array([float(d)]))


def as_certain(prior: Prior) -> Prior:
    """With the basis taken as known."""
    return prior._replace(basis_covariance=NOTHING) if len(prior.basis_covariance) else prior


def solve_basis(
    prior: Prior, blocks: np.ndarray, b: np.ndarray, basis: np.ndarray, memory: np.ndarray, work: np.ndarray
) -> None:
    """Set `basis`, which is also where conjugate gradients start."""
    (rows, d), varies = basis.shape, prior.psi > 0
    if rows == 1 or varies.all():
        solved = find_solver(fastest_solver(d, rows)).solve(blocks, b, prior.ridge, basis, memory, work)
    else:  # a block against m is then no longer symmetric, so the free entries get a system of their own
        A, free = (
            np.zeros((rows * d, rows * d)),
            np.flatnonzero(np.vstack([np.ones(d, bool), np.tile(varies, (rows - 1, 1))])),
        )
        cholesky.assemble(blocks, rows, d, A)
        A = A[np.ix_(free, free)]
        A.flat[:: len(A) + 1] += prior.ridge.flat[free]
        packed, solution = A.T[np.tril_indices(len(A))][None], np.empty((1, len(A)))
        scratch_space = scratch(cholesky.work_size(len(A), 1))
        solved = cholesky.solve_cholesky(
            packed, b.flat[free][None], np.zeros_like(solution), solution, memory, scratch_space
        )
        basis[:] = 0.0
        basis.flat[free] = solution
    if not (solved and math.isfinite(basis.sum())):
        raise ValueError("the basis overflows: rescale the data or the weights")
