"""ELLA's settings and shared state, each one flat array so that a call has few arguments to unbox."""

from typing import NamedTuple

from ..._jit.kernel import Matrix, Vector, VectorIn, inline_kernel
from ..._jit.workspace import cut, cut_matrix
from ..._linalg.sums import Sums, cut_sums, sums_shapes
from ..._store.layout import Layout

# Settings.
FEATURES, D_SIZE, K_SIZE, MU, LAM, RIDGE, REFRESH, RANDOM_INIT, SEED, KEEP_ROWS, RECODE = range(11)
# Counters. PENDING updates have not reached the basis; REBUILDS is how often A and b were summed afresh in a step.
COUNTERS = ("task_count", "pending_updates", "updates", "rebuilds")
TASKS, PENDING, UPDATES, REBUILDS = range(_COUNT := len(COUNTERS))


class SharedState(NamedTuple):
    counters: Vector
    users: Vector  # (k,) how many codes touch each component
    L: Matrix  # (k, d)
    sums: Sums
    memory: Vector  # the solver's


def shared_layout(d: int, k: int, memory: int) -> Layout:
    counters = dict.fromkeys(COUNTERS, (1,))
    return Layout(counters | {"users": (k,), "basis": (k, d)} | sums_shapes(d, k) | {"solver/memory": (memory,)})


@inline_kernel
def open_state(shared: Vector, settings: VectorIn) -> SharedState:
    """As `shared_layout` lays it out."""
    d, k = int(settings[D_SIZE]), int(settings[K_SIZE])
    counters, shared = cut(shared, _COUNT)
    users, shared = cut(shared, k)
    L, shared = cut_matrix(shared, k, d)
    sums, shared = cut_sums(shared, d, k)
    return SharedState(counters, users, L, sums, shared)
