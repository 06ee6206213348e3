"""The basis and the sums behind it, as one flat array, with the kernels of one solver."""

import numpy as np

from .._linalg.solvers import find_solver, task_work_size
from .._linalg.sums import Sums, sums_shapes
from .._runtime.limits import check_sizes
from .._runtime.memory import scratch
from .._store.tasks import NO_ROWS
from .kernels import learn, solve
from .kernels.recode import encode_tasks
from .kernels.state import COUNTERS, LAM, SharedState, shared_layout


class Basis:
    """Sizes and scratch space. The flat array itself is passed in, so that a copy serves as well."""

    def __init__(self, d: int, k: int, solver: str, numbers: np.ndarray) -> None:
        self.d, self.k, self.solver, self.numbers = d, k, solver, numbers
        kernels = find_solver(solver)
        self.layout = shared_layout(d, k, kernels.memory_size(d, k))
        self.size = self.layout.size
        work_size = task_work_size(d, k) + kernels.work_size(d, k)
        check_sizes(d, k, 3 * self.size + work_size)
        self.work = scratch(work_size)
        self._solve = solve.basis_solver(
            solve.solve_system_by_cg if solver == "cg" else solve.on_the_sums(kernels.solve)
        )
        self.learn = learn.learning(self._solve, kernels.track or learn.track_nothing)

    def view(self, shared: np.ndarray) -> SharedState:
        parts = self.layout.views(shared)
        sums = Sums(*(parts[name] for name in sums_shapes(self.d, self.k)))
        return SharedState(shared[: len(COUNTERS)], parts["users"], parts["basis"], sums, parts["solver/memory"])

    def users(self, shared: np.ndarray) -> list[float]:
        return shared[len(COUNTERS) : len(COUNTERS) + self.k].tolist()

    def forget_memory(self, shared: np.ndarray) -> None:
        """Have the solver start afresh from A."""
        memory = self.view(shared).memory
        if self.solver == "eigen":
            from .._linalg.eigen.solver import BROKEN, CONDITION

            memory[CONDITION] = BROKEN
        else:
            memory[:] = 0.0

    def solve(self, shared: np.ndarray, work: np.ndarray | None = None) -> np.ndarray:
        """Bring the basis up to date and return it, a component a row. A thread brings its own `work`."""
        if self._solve(shared, self.numbers, NO_ROWS, NO_ROWS, self.work if work is None else work):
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
        eigen = Basis(self.d, self.k, "eigen", self.numbers.copy())
        own = np.zeros(eigen.size)
        kept = len(shared) - (0 if self.solver == "eigen" else len(self.view(shared).memory))
        own[:kept] = shared[:kept]
        if self.solver != "eigen":
            eigen.forget_memory(own)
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
