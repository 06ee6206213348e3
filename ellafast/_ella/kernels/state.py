"""ELLA's settings and shared state, each one flat array so that a call has few arguments to unbox."""

from typing import NamedTuple

from ..._jit.kernel import Matrix, Vector, VectorIn, inline_kernel
from ..._jit.workspace import cut, cut_matrix
from ..._linalg.dense import triangle

# Settings.
FEATURES, D_SIZE, K_SIZE, MU, LAM, RIDGE, REFRESH, RANDOM_INIT, SEED, KEEP_ROWS = range(10)
# Counters. PENDING updates have not reached the basis; SUBTRACTIONS are counted since A was last summed afresh.
TASKS, PENDING, UPDATES, SUBTRACTIONS, REBUILDS = range(5)
COUNTERS = 8


class SharedState(NamedTuple):
    counters: Vector
    users: Vector  # (k,) how many codes touch each component
    L: Matrix  # (k, d)
    b: Matrix
    peaks: Matrix
    blocks: Matrix
    memory: Vector  # the solver's


def state_shapes(d: int, k: int, memory: int) -> list[tuple[int, ...]]:
    return [(COUNTERS,), (k,), (k, d), (k, d), (k, d + 1), (k * (k + 1) // 2, d * (d + 1) // 2), (memory,)]


@inline_kernel
def open_state(shared: Vector, settings: VectorIn) -> SharedState:
    d, k = int(settings[D_SIZE]), int(settings[K_SIZE])
    counters, shared = cut(shared, COUNTERS)
    users, shared = cut(shared, k)
    L, shared = cut_matrix(shared, k, d)
    b, shared = cut_matrix(shared, k, d)
    peaks, shared = cut_matrix(shared, k, d + 1)
    blocks, shared = cut_matrix(shared, triangle(k), triangle(d))
    return SharedState(counters, users, L, b, peaks, blocks, shared)
