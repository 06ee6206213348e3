"""Eq. 1 of the paper, minimised over the basis and the codes in turn. A basis has a component a row."""

import math

import numpy as np

from .._ella.basis import Basis
from .._ella.kernels.state import TASKS
from .._ella.settings import Settings
from .._linalg.solvers import fastest_solver, task_work_size
from .._runtime.memory import scratch
from .._store.records import HEADER
from ._kernels.gomtl import add_newton_system, improve_codes


class Problem:
    """The tasks' losses. Eq. 1 has no ridge on a task's coefficients, so none is applied here."""

    step_lengths: tuple[float, ...] = (1.0,)

    def __init__(self, settings: Settings, features: int) -> None:
        self.mu, self.lam = settings.mu, settings.lam
        d, k = features + settings.fit_intercept, settings.k
        numbers = Settings(k, self.mu, self.lam, 0.0, fit_intercept=settings.fit_intercept).for_kernels(features)
        self.basis = Basis(d, k, fastest_solver(d, k), numbers)
        self.shared = np.zeros(self.basis.size)

    def next_codes(self, L: np.ndarray, codes: np.ndarray) -> tuple[float, np.ndarray]:
        """The mean of loss + μ‖s‖₁ with the best codes on L, and those codes."""
        raise NotImplementedError

    def next_basis(self, L: np.ndarray, codes: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def minimize(
        self, L: np.ndarray, codes: np.ndarray, tol: float, max_iter: int
    ) -> tuple[np.ndarray, np.ndarray, list[float]]:
        """The basis, the codes, and the objective at the start and after each round."""

        def evaluate(L: np.ndarray, codes: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            loss, codes = self.next_codes(L, codes)
            return loss + self.lam * float(np.vdot(L, L)), L, codes

        objective, L, codes = evaluate(L, codes)
        if not math.isfinite(objective):
            raise ValueError("the objective overflows: rescale the data")
        history = [objective]
        for _ in range(max_iter):
            goal = self.next_basis(L, codes)
            for length in self.step_lengths:
                reached = evaluate((1 - length) * L + length * goal, codes)
                if -math.inf < reached[0] <= objective:
                    objective, L, codes = reached
                    break
            history.append(objective)
            if history[-2] - objective <= tol:
                break
        return L, codes, history


class LinearProblem(Problem):
    """The squared loss is a quadratic in a task's moments, so no round needs its rows."""

    def __init__(self, settings: Settings, features: int, records: np.ndarray) -> None:
        super().__init__(settings, features)
        self.records = records
        mean, variance = records[:, HEADER + features], records[:, -1]  # of y
        self.loss_at_zero = 0.5 * float((mean**2 + variance).mean())

    def next_codes(self, L: np.ndarray, codes: np.ndarray) -> tuple[float, np.ndarray]:
        codes, misfits = self.basis.encode(L, self.records)
        return self.loss_at_zero + float(misfits.sum() + self.mu * np.abs(codes).sum()) / len(codes), codes

    def next_basis(self, L: np.ndarray, codes: np.ndarray) -> np.ndarray:
        self.basis.view(self.shared).L[:] = L  # where conjugate gradients start
        return self.basis.rebuild(self.shared, self.records, codes)


class LogisticProblem(Problem):
    """The basis takes one Newton step a round: more would be spent on codes that are about to change."""

    step_lengths = tuple(0.3**n for n in range(12))

    def __init__(self, settings: Settings, stored: np.ndarray, starts: np.ndarray, tol: float) -> None:
        super().__init__(settings, stored.shape[1] - 2)
        sizes, d, k = np.diff(starts), self.basis.d, self.basis.k
        stored[:, -1] /= np.repeat(np.add.reduceat(stored[:, -1], starts[:-1]), sizes)
        self.rows, self.starts, self.code_tolerance = stored, starts, max(0.1 * tol, 1e-15)
        self.work = scratch(task_work_size(max(d, k), k) + int(sizes.max()) * (k + 2))

    def next_codes(self, L: np.ndarray, codes: np.ndarray) -> tuple[float, np.ndarray]:
        codes = codes.copy()
        total = improve_codes(self.rows, self.starts, L.T.copy(), self.mu, self.code_tolerance, codes, self.work)
        return total / len(codes), codes

    def next_basis(self, L: np.ndarray, codes: np.ndarray) -> np.ndarray:
        state = self.basis.view(self.shared)
        state.sums.blocks[:] = state.sums.b[:] = 0.0
        state.L[:], state.users[:], state.counters[TASKS] = L, np.count_nonzero(codes, axis=0), len(codes)
        add_newton_system(self.rows, self.starts, L, codes, state.sums.blocks, state.sums.b, self.work)
        return self.basis.solve(self.shared)
