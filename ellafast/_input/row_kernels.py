"""Reading the numbers of a row that is a dict, a list or a tuple."""

import math

from .._jit.kernel import IntegerMatrix, Vector, holding_kernel
from .._jit.objects import Object, float_of, id_of, next_item, number_at
from .._linalg.dense import fill

KEY, PLACE = range(2)


@holding_kernel
def read_numbers(given: Object, cells: IntegerMatrix, features: Vector) -> bool:
    """Each goes to its place, and the other features become zero. False unless all are there, and finite.

    `cells` starts with the set of types that are numbers, and whether rows are dicts. Then it has each key and its
    place, or -1. A dict that has those very keys in that order needs no look-up.
    """
    row, kinds, is_dict, position, key, item = id_of(given), cells[0, 0], cells[0, 1], 0, 0, 0
    fill(features, 0.0)
    for j in range(1, len(cells)):
        if is_dict:
            position, key, item = next_item(row, position)
        if cells[j, PLACE] >= 0:
            number = float_of(item) if key == cells[j, KEY] else math.nan
            features[cells[j, PLACE]] = number if number == number else number_at(row, cells[j, KEY], kinds)
            if not math.isfinite(features[cells[j, PLACE]]):
                return False
    return True
