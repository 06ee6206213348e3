"""Use the decomposition, and check it."""

import math

from ..._jit.kernel import MatrixIn, Vector, VectorIn, kernel
from ..._jit.workspace import take
from ..dense import add_scaled, copy, dot, fill

_EPSILON = 2.0**-52
_TINY = 1e-300
_MODULUS, _MULTIPLIER = 2**31 - 1, 48271  # Lehmer's random numbers


@kernel
def solve_shifted(vectors: MatrixIn, values: VectorIn, b: VectorIn, shift: float, out: Vector, work: Vector) -> None:
    """out = (A + shift·I)⁻¹ b, by Eqs. 11 and 12, for a semidefinite A. `out` may be `b`.

    Directions in which A + shift·I is no more than rounding error are left out, as by a pseudo-inverse.
    """
    n = len(values)
    right_side, work = take(work, n)
    copy(b, right_side)
    noise, relative = _TINY, 4.0 * math.sqrt(n) * _EPSILON
    for value in values:
        # A negative eigenvalue can only be error, and so measures it.
        noise = max(noise, relative * value, -2.0 * value)
    fill(out, 0.0)
    for row in range(n):
        shifted = max(values[row], 0.0) + shift
        if shifted > noise:
            add_scaled(dot(vectors[row], right_side) / shifted, vectors[row], out)


@kernel
def orthogonality_error(vectors: MatrixIn, seed: int, work: Vector) -> float:
    """An estimate of the Frobenius norm of UᵀU − I, from its product with one random vector."""
    n = len(vectors)
    probe, work = take(work, n)
    error, work = take(work, n)
    state = 1 + seed % (_MODULUS - 1)
    for j in range(-2, n):  # the first draws from a small seed are small
        state = state * _MULTIPLIER % _MODULUS
        probe[max(j, 0)] = state / _MODULUS - 0.5
    fill(error, 0.0)
    for row in range(n):
        add_scaled(dot(vectors[row], probe), vectors[row], error)
    add_scaled(-1.0, probe, error)
    return math.sqrt(n * dot(error, error) / dot(probe, probe))
