"""The basis and the sums behind it, as one flat array, with the kernels of one solver."""

import math

import numpy as np

from .._kernels.ella import learn
from .._kernels.ella.recode import encode_tasks
from .._kernels.ella.state import State, state_shapes
from .._kernels.jit import specialize
from .._kernels.solvers import find_solver, task_work_size
from .._limits import check_sizes
from .._table import scratch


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
        self._solve = specialize(learn.solve_basis, solve=kernels.solve)
        tracking = {}
        if kernels.track is not None:
            tracking = {"track": kernels.track, "withdraw": specialize(learn.withdraw, track=kernels.track)}
        self.learn = specialize(learn.learn, solve_basis=self._solve, **tracking)

    def view(self, shared: np.ndarray) -> State:
        parts, at = [], 0
        for shape in self.shapes:
            parts.append(shared[at : at + math.prod(shape)].reshape(shape))
            at += parts[-1].size
        return State(*parts)

    def solve(self, shared: np.ndarray) -> np.ndarray:
        """Bring the basis up to date and return it, a component a row."""
        if self._solve(shared, self.numbers, self.work):
            raise ValueError("the basis overflows: rescale the data or raise lam")
        return self.view(shared).L

    def rebuild(self, shared: np.ndarray, records: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Sum A and b afresh, and solve."""
        learn.sum_afresh(shared, self.numbers, records, codes, self.work)
        return self.solve(shared)

    def encode(self, L: np.ndarray, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Codes, and each task's ‖θ - Ls‖²_D less θᵀDθ."""
        codes, misfits = np.empty((len(records), self.k)), np.empty(len(records))
        encode_tasks(records, self.numbers, L, codes, misfits, self.work)
        return codes, misfits
