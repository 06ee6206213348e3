"""Solving for ELLA's basis. `solve` and `solve_system` stand for kernels that `jit.specialize` fills in."""

from ..._jit.kernel import Matrix, Vector, VectorIn, kernel
from ..._jit.workspace import flat, take, take_matrix
from ..._linalg.cg import solve_cg_with_terms
from ..._linalg.cholesky import solve_cholesky as solve
from ..._linalg.dense import fill, largest
from ..._runtime.status import NOT_FINITE, OK
from .state import LAM, PENDING, TASKS, SharedState, open_state
from .summary import quadratic


@kernel
def solve_system(
    state: SharedState, ridge: Matrix, settings: VectorIn, records: Matrix, codes: Matrix, work: Vector
) -> bool:
    return solve(state.blocks, state.b, ridge, state.L, state.memory, work)


@kernel
def solve_system_by_cg(
    state: SharedState, ridge: Matrix, settings: VectorIn, records: Matrix, codes: Matrix, work: Vector
) -> bool:
    """While the tasks are few enough to make that the cheaper product, CG multiplies by their own terms.

    That is also when it needs the most iterations. The tasks that A holds are always the first records.
    """
    count, (k, d) = int(state.counters[TASKS]), state.L.shape
    if count * (d + 2 * k) > len(state.blocks) * d or count > len(records):
        count = 0
    curvatures, work = take_matrix(work, count, state.blocks.shape[1])
    g, work = take(work, d)
    for t in range(count):
        quadratic(records[t], settings, curvatures[t], g)
    return solve_cg_with_terms((codes[:count], curvatures), state.blocks, state.b, ridge, state.L, state.memory, work)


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
