"""The basis solvers, and the rule that chooses between them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from .._runtime.imports import IMPORTING
from . import cg, cholesky, preconditioner


class Solver(NamedTuple):
    """`solve(blocks, b, ridge, L, memory, work)` sets L. `track` follows each change of A, if given."""

    solve: Any
    memory_size: Callable[[int, int], int]
    work_size: Callable[[int, int], int]
    track: Any = None


def fastest_solver(d: int, k: int) -> str:
    # With one component the preconditioner's eigendecomposition costs more than factoring A.
    return "cg" if d * k >= cg.CG_FROM and k > 1 else "cholesky"


@functools.cache
def find_solver(name: str) -> Solver:
    if name == "cholesky":
        return Solver(cholesky.solve_cholesky, cholesky.memory_size, cholesky.work_size)
    if name == "cg":
        return Solver(cg.solve_cg, preconditioner.memory_size, _iterative_work_size)
    with IMPORTING:
        from .eigen import solver, update

    def work_size(d: int, k: int) -> int:
        return max(update.work_size(d, k) + cg.work_size(d, k), _iterative_work_size(d, k))

    return Solver(solver.solve_eigen, solver.memory_size, work_size, solver.track_eigen)


def _iterative_work_size(d: int, k: int) -> int:
    """With room for a few tasks' terms, and to fall back on Cholesky. Pages that are never touched cost no memory."""
    return max(cg.work_size(d, k), cholesky.work_size(d, k)) + (k + 1) ** 2 * (d + 1) ** 2 // 4 + 64


def task_work_size(d: int, k: int) -> int:
    """Enough scratch for all that is done to one task, the basis solve apart."""
    return (d + 16) * (12 * d + 6 * k + 750) + 8 * (k + 8) ** 2
