"""The basis and the sums behind it, as one flat array, with the kernels of one solver."""

import math

import numpy as np

from .._jit.kernel import specialize
from .._linalg.solvers import find_solver, task_work_size
from .._runtime.limits import check_sizes
from .._runtime.memory import scratch, split_flat
from .._store.tasks import NO_ROWS
from .kernels import learn, solve
from .kernels.recode import encode_tasks
from .kernels.state import LAM, SharedState, state_shapes


class Basis:
    """Sizes and scratch space. The flat array itself is passed in, so that a copy serves as well."""

    def __init__(self, d: int, k: int, solver: str, numbers: np.ndarray) -> None:
        self.d, self.k, self.solver, self.numbers = d, k, solver, numbers
        kernels = find_solver(solver)
        self.shapes = state_shapes(d, k, kernels.memory_size(d, k))
        self.size = sum(map(math.prod, self.shapes))
        work_size = task_work_size(d, k) + kernels.work_size(d, k)
        check_sizes(d, k, 3 * self.size + work_size)
        self.work = scratch(work_size)
        system = solve.solve_system_by_cg if solver == "cg" else specialize(solve.solve_system, solve=kernels.solve)
        self._solve = specialize(solve.solve_basis, solve_system=system)
        tracking = {}
        if kernels.track is not None:
            tracking = {"track": kernels.track, "withdraw": specialize(learn.withdraw, track=kernels.track)}
        self.learn = specialize(learn.learn, solve_basis=self._solve, **tracking)

    def view(self, shared: np.ndarray) -> SharedState:
        return SharedState(*split_flat(shared, self.shapes))

    def solve(self, shared: np.ndarray) -> np.ndarray:
        """Bring the basis up to date and return it, a component a row."""
        if self._solve(shared, self.numbers, NO_ROWS, NO_ROWS, self.work):
            raise ValueError("the basis overflows: rescale the data or raise lam")
        return self.view(shared).L

    def sum_afresh(self, shared: np.ndarray, records: np.ndarray, codes: np.ndarray) -> None:
        learn.sum_afresh(shared, self.numbers, records, codes, self.work)

    def rebuild(self, shared: np.ndarray, records: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Sum A and b afresh, and solve."""
        self.sum_afresh(shared, records, codes)
        return self.solve(shared)

    def path(self, shared: np.ndarray, lams: list[float]) -> np.ndarray:
        """The basis for each λ, as (lams, d, k), from one eigendecomposition. `shared` is not changed."""
        from .._linalg.eigen.solver import BROKEN, CONDITION

        eigen = Basis(self.d, self.k, "eigen", self.numbers.copy())
        own = np.zeros(eigen.size)
        kept = len(shared) - (0 if self.solver == "eigen" else len(self.view(shared).memory))
        own[:kept] = shared[:kept]
        if self.solver != "eigen":
            eigen.view(own).memory[CONDITION] = BROKEN
        bases = np.empty((len(lams), self.d, self.k))
        for basis, lam in zip(bases, lams):
            eigen.numbers[LAM] = lam
            basis[:] = eigen.solve(own).T
        return bases

    def encode(self, L: np.ndarray, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Codes, and each task's ‖θ - Ls‖²_D less θᵀDθ."""
        codes, misfits = np.empty((len(records), self.k)), np.empty(len(records))
        encode_tasks(records, self.numbers, L, codes, misfits, self.work)
        return codes, misfits
