"""One linear model of an estimator, between calibrations: its prior, its sums A and b, and its basis.

An estimator has one, or with more than two classes one for each. It sees every other term as an offset.
"""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np

from ..._input.checks import NO_NUMBERS
from ..._jit.interrupt import CHECK_EVERY
from ..._jit.kernel import unchecked
from ..._linalg import cholesky
from ..._linalg.solvers import fastest_solver, find_solver, task_work_size
from ..._linalg.sums import Sums, sums_shapes
from ..._runtime.memory import own_scratch, scratch
from ..._store.tasks import TaskStore
from ..layout import NOTHING, Prior
from .kernels.read import describe_tasks, memo_size
from .kernels.sums import add_tasks, exchange


@functools.cache
def solver_sizes(d: int, rows: int) -> tuple[int, int]:
    """For a basis of so many rows: the solver's memory, and scratch for it and for a task."""
    solver = find_solver(fastest_solver(d, rows))
    return solver.memory_size(d, rows), solver.work_size(d, rows) + task_work_size(d, rows)


@functools.cache
def _solve_for(d: int, rows: int) -> Callable[..., bool]:
    return unchecked(find_solver(fastest_solver(d, rows)).solve)


def _solve_with_shared(prior: Prior, blocks: np.ndarray, b: np.ndarray, basis: np.ndarray, memory: np.ndarray) -> bool:
    """A shared feature has no part in L. A block against m is then not symmetric, so the rest get their own system."""
    (rows, d), A = basis.shape, np.zeros((basis.size, basis.size))
    free = np.flatnonzero((prior.psi > 0) | (np.arange(rows) == 0)[:, None])
    cholesky.assemble(blocks, rows, d, A)
    A = A[np.ix_(free, free)] + np.diag(prior.ridge.flat[free])
    packed = A.T[np.tril_indices(len(A))][None]
    solution = np.empty((1, len(A)))
    work = scratch(cholesky.work_size(len(A), 1))
    solved = cholesky.solve_cholesky(packed, b.flat[free][None], np.zeros_like(solution), solution, memory, work)
    basis[:] = 0.0
    basis.flat[free] = solution
    return solved


def solve_basis(
    prior: Prior, blocks: np.ndarray, b: np.ndarray, basis: np.ndarray, memory: np.ndarray, work: np.ndarray
) -> None:
    """Set `basis`, which is also where conjugate gradients start."""
    if len(basis) == 1 or 0.0 not in prior.psi.tolist():
        solved = _solve_for(*basis.shape[::-1])(blocks, b, prior.ridge, basis, memory, work)
    else:
        solved = _solve_with_shared(prior, blocks, b, basis, memory)
    if not (solved and math.isfinite(np.vdot(basis, basis))):
        raise ValueError("the basis overflows: rescale the data or the weights")


def changing_shapes(d: int, k: int) -> dict[str, tuple[int, ...]]:
    """What a stream changes, for k components beside m."""
    memory = solver_sizes(d, k + 1)[0]
    return {"basis": (k + 1, d)} | sums_shapes(d, k + 1) | {"solver/memory": (memory,)}


@functools.cache
def numbers_needed(d: int, k: int) -> int:
    """With scratch space, and the copies that calibration holds."""
    held = sum(map(math.prod, changing_shapes(d, k).values())) + 2 * d * d
    return 6 * held + find_solver("cg").work_size(d, k + 1) + task_work_size(d, k)


class TaskEffects:
    def __init__(self, h: int, prior: Prior, views: dict[str, np.ndarray]) -> None:
        """`views` are of the store's shared array, in `changing_shapes`. Their basis takes the place of the prior's."""
        self.name, self.basis, self.memory = f"summaries{h}", views["basis"], views["solver/memory"]
        self.k, self.d = len(self.basis) - 1, len(prior.psi)
        self.sums = Sums(*(views[name] for name in sums_shapes(self.d, self.k + 1)))
        self.prior = prior._replace(basis=self.basis)
        self.work = scratch(solver_sizes(self.d, self.k + 1)[1])
        self.memo = scratch(memo_size(self.d, self.k))  # for `recall_task`
        self.memo[:2] = 0.0

    def withdraw(self, summary: np.ndarray, store: TaskStore) -> None:
        """That of a task which has left the store."""
        if exchange(self.sums, summary, summary, False, self.prior.traits.intercept_ridge, self.work):
            self.sum_afresh(store)

    def sum_afresh(self, store: TaskStore) -> None:
        store.changes += 1  # no journal can lead up to these sums
        self.memory[:], summaries = 0.0, store.filled(self.name)
        edges = [-1, *store.filled("wild").nonzero()[0].tolist(), len(summaries)]
        for part in self.sums:
            part[...] = 0.0
        moments, most = np.zeros(len(self.sums.blocks)), 1 + int(CHECK_EVERY / self.sums.blocks.size)
        for before, end in itertools.pairwise(edges):
            for first in range(before + 1, end, most):
                part = summaries[first : min(first + most, end)]
                add_tasks(part, self.sums.blocks, self.sums.b, moments, own_scratch(32 * len(moments) + 8))

    def thetas(self, summaries: np.ndarray) -> np.ndarray:
        """Posterior means. A row of zeros is a task with no rows."""
        thetas = np.empty((len(summaries), self.d))
        describe_tasks(summaries, self.prior, thetas, np.empty((len(thetas), self.k)), NOTHING, NO_NUMBERS, self.work)
        return thetas

    def solve(self) -> None:
        solve_basis(self.prior, self.sums.blocks, self.sums.b, self.basis, self.memory, self.work)
