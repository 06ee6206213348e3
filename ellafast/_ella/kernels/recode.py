"""Codes of many tasks on a fixed basis."""

from ..._jit.interrupt import CHECK_EVERY, check_interrupt
from ..._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, kernel
from ..._jit.workspace import take
from ..._linalg.dense import triangle
from ..._linalg.lasso import encode
from .state import MU
from .summary import quadratic


@kernel
def encode_tasks(
    records: Matrix, settings: VectorIn, L: MatrixIn, codes: Matrix, misfits: Vector, work: Vector
) -> None:
    """Set each code, and ‖θ - Ls‖²_D less its constant θᵀDθ."""
    k, d = L.shape
    D, work = take(work, triangle(d))
    g, work = take(work, d)
    between_checks = 1 + int(CHECK_EVERY / (k * (d * d + k * k * k) + 5000))
    for t in range(len(records)):
        quadratic(records[t], settings, D, g)
        misfits[t] = encode(L, D, g, settings[MU], codes[t], work)
        if (t + 1) % between_checks == 0:
            check_interrupt()
