"""Solving for ELLA's basis, with any of the solvers."""

import functools
from collections.abc import Callable

from ..._jit.kernel import Matrix, Vector, VectorIn, kernel
from ..._jit.workspace import flat, take, take_matrix
from ..._linalg.cg import solve_cg_on_tasks
from ..._linalg.dense import fill, largest
from ..._runtime.status import NOT_FINITE, OK
from .state import LAM, PENDING, TASKS, SharedState, open_state
from .summary import quadratic


@functools.cache
def on_the_sums(solve: Callable[..., bool]) -> Callable[..., bool]:
    """A solver that needs only A and b, in the form that `basis_solver` takes."""

    @kernel
    def solve_system(
        state: SharedState, ridge: Matrix, settings: VectorIn, records: Matrix, codes: Matrix, work: Vector
    ) -> bool:
        return solve(state.sums.blocks, state.sums.b, ridge, state.L, state.memory, work)

    return solve_system


@kernel
def solve_system_by_cg(
    state: SharedState, ridge: Matrix, settings: VectorIn, records: Matrix, codes: Matrix, work: Vector
) -> bool:
    """While the tasks are few enough to make that the cheaper product, CG multiplies by their own curvatures.

    That is also when it needs the most iterations. The tasks that A holds are always the first records.
    """
    count, (k, d), blocks = int(state.counters[TASKS]), state.L.shape, state.sums.blocks
    if count * (d + 2 * k) > len(blocks) * d or count > len(records):
        count = 0
    curvatures, work = take_matrix(work, count, blocks.shape[1])
    g, work = take(work, d)
    for t in range(count):
        quadratic(records[t], settings, curvatures[t], g)
    return solve_cg_on_tasks((codes[:count], curvatures), blocks, state.sums.b, ridge, state.L, state.memory, work)


@functools.cache
def basis_solver(solve_system: Callable[..., bool]) -> Callable[..., int]:
    @kernel
    def solve_basis(shared: Vector, settings: VectorIn, records: Matrix, codes: Matrix, work: Vector) -> int:
        """`records` and `codes` may be empty."""
        state = open_state(shared, settings)
        k, d = state.L.shape
        ridge, work = take_matrix(work, k, d)
        fill(flat(ridge), state.counters[TASKS] * settings[LAM])
        solved = solve_system(state, ridge, settings, records, codes, work)
        for i in range(k):
            if state.users[i] == 0.0:
                fill(state.L[i], 0.0)
        state.counters[PENDING] = 0.0
        return OK if solved and largest(flat(state.L)) < 1e150 else NOT_FINITE

    return solve_basis
