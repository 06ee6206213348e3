"""Reading the numbers of a row that is a dict, a list or a tuple."""

import math

from .._jit.kernel import IntegersIn, Vector, holding_kernel
from .._jit.objects import number_at
from .._linalg.dense import fill


@holding_kernel
def read_numbers(row: int, keys: int, kinds: int, places: IntegersIn, features: Vector) -> bool:
    """Each key's goes to its place, and the other features become zero. False unless all are there, and finite."""
    fill(features, 0.0)
    for j in range(len(places)):
        features[places[j]] = number_at(row, keys, j, kinds)
        if not math.isfinite(features[places[j]]):
            return False
    return True
