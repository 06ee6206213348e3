"""exp and log on whole registers, to within a few units in the last place."""

import math

from .kernel import inline_kernel
from .simd import Lanes, binary_exponent, nearest_integer, polynomial, power_of_two, where_less

_LOG2_HIGH = math.ldexp(math.floor(math.ldexp(math.log(2), 32)), -32)  # exact when times a small integer
_LOG2_LOW = 1.9082149292705877e-10
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(14))
_ATANH_SERIES = tuple(2 / (2 * n + 1) for n in range(16))


@inline_kernel
def exp(x: Lanes) -> Lanes:
    """Saturates outside [-700, 700]."""
    x = where_less(x, -700.0, -700.0, where_less(700.0, x, 700.0, x))
    n = nearest_integer(x * (1 / math.log(2)))
    rest = x - n * _LOG2_HIGH - n * _LOG2_LOW
    return polynomial(rest, _EXP_SERIES) * power_of_two(n)


@inline_kernel
def _log1p_to_one(x: Lanes) -> Lanes:
    """For x in [0, 1], as 2 atanh(x / (2 + x))."""
    z = x / (2.0 + x)
    return polynomial(z * z, _ATANH_SERIES) * z


@inline_kernel
def log1p(x: Lanes) -> Lanes:
    """For x from 0 on. Saturates past 1e300."""
    whole = min(1.0 + x, 1e300)
    n = binary_exponent(whole)
    return n * math.log(2) + _log1p_to_one(where_less(n, 1.0, x, whole * power_of_two(0.0 - n) - 1.0))


@inline_kernel
def log(x: Lanes) -> Lanes:
    """Saturates outside [1e-300, 1e300]. Near 1 its error is small absolutely, not relatively."""
    x = min(max(x, 1e-300), 1e300)
    n = binary_exponent(x)
    return n * math.log(2) + _log1p_to_one(x * power_of_two(0.0 - n) - 1.0)
