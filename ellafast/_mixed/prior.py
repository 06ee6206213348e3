"""Making and changing a `Prior`, whose fields are described with the kernels' other arguments."""

import functools
import math
from collections.abc import Callable

import numpy as np

from .._jit.kernel import unchecked
from .._linalg import cholesky
from .._linalg.solvers import fastest_solver, find_solver, task_work_size
from .._runtime.memory import scratch
from .families import Family
from .kernels.layout import Prior, Scaling, Skew
from .kernels.noise import MAX_TRUST
from .scaling import NOTHING

_RARE_RIDGE = 100.0  # a priori, a rare feature moves the score of its rows by a fifth of a unit


def with_components(prior: Prior, L: np.ndarray, ridges: np.ndarray) -> Prior:
    """With this L beside its m. `ridges` has one for each component."""
    basis, ridge = np.empty((2, len(L) + 1, len(prior.psi)))
    basis[0], basis[1:], ridge[0], ridge[1:] = prior.basis[0], L, prior.ridge[0], ridges[:, None]
    return prior._replace(basis=basis, ridge=ridge)


def first_prior(
    family: Family, label: float, scaling: Scaling, noise: float, skew: Skew, shared: np.ndarray, rare: np.ndarray
) -> Prior:
    """A ψ of zero marks a `shared` feature, which has no part in L either. A ridge over d marks a `rare` one."""
    d = len(scaling.centre)
    psi, ridge = np.array([*(~shared / d).tolist(), 0.5]), np.array([[d] * (d - 1) + [family.traits.intercept_ridge]])
    ridge += _RARE_RIDGE * rare
    mean, coupling = np.zeros((1, d)), family.first_coupling
    return Prior(family.traits, scaling, label, mean, ridge, psi, NOTHING, noise, MAX_TRUST, coupling, 0.0, skew)


def with_rare_held(prior: Prior, first: Prior) -> Prior:
    """A few rows must not set a rare feature's m for all tasks. The ridge gives way to a large effect, as a t would."""
    if not len(rare := (first.ridge[0, :-1] > len(first.psi)).nonzero()[0]):
        return prior
    ridge = prior.ridge.copy()
    ridge[0, rare] = np.maximum(ridge[0, rare], 1 / (1 / _RARE_RIDGE + prior.basis[0, rare] ** 2))
    return prior._replace(ridge=ridge)


def as_certain(prior: Prior) -> Prior:
    """With the basis taken as known."""
    return prior._replace(basis_covariance=NOTHING) if len(prior.basis_covariance) else prior


@functools.cache
def solver_sizes(d: int, rows: int) -> tuple[int, int]:
    """For a basis of so many rows: the solver's memory, and scratch for it and for a task."""
    solver = find_solver(fastest_solver(d, rows))
    return solver.memory_size(d, rows), solver.work_size(d, rows) + task_work_size(d, rows)


@functools.cache
def _solve_for(d: int, rows: int) -> Callable[..., bool]:
    return unchecked(find_solver(fastest_solver(d, rows)).solve)


def solve_basis(
    prior: Prior, blocks: np.ndarray, b: np.ndarray, basis: np.ndarray, memory: np.ndarray, work: np.ndarray
) -> None:
    """Set `basis`, which is also where conjugate gradients start."""
    rows, d = basis.shape
    if rows == 1 or 0.0 not in prior.psi.tolist():
        solved = _solve_for(d, rows)(blocks, b, prior.ridge, basis, memory, work)
    else:  # a block against m is then no longer symmetric, so the free entries get a system of their own
        varies = prior.psi > 0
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
    if not (solved and math.isfinite(np.vdot(basis, basis))):
        raise ValueError("the basis overflows: rescale the data or the weights")
