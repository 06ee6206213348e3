"""Making room for the new levels of categorical columns, which are zero in all earlier rows."""

import numpy as np

from .._runtime.memory import zeros
from .._store.records import HEADER, record_width
from .kernels.layout import stand_in_width


def _packed_positions(moved: np.ndarray) -> np.ndarray:
    a, b = (moved[side] for side in np.tril_indices(len(moved)))
    return a * (a + 1) // 2 + b


def _spread(array: np.ndarray, width: int, *positions: np.ndarray) -> np.ndarray:
    wider = zeros((len(array), width))
    wider[:, np.concatenate(positions)] = array
    return wider


def widen(name: str, array: np.ndarray, moved: np.ndarray, features: int) -> np.ndarray:
    """One of a store's arrays for more features. `moved` is where each earlier feature now stands, rising."""
    with_last = np.append(moved, features)
    quadratic = np.concatenate([with_last, features + 1 + _packed_positions(with_last)])
    if name == "records":
        return _spread(array, record_width(features), np.arange(HEADER), HEADER + quadratic)
    if name == "rows":
        return _spread(array, features + 2, moved, features + np.arange(2))
    if name.startswith("stand_ins"):
        frame = np.concatenate([[0], 1 + moved, 1 + features + moved])
        return _spread(array, stand_in_width(features), frame, 1 + 2 * features + quadratic)
    return array.copy()
