"""The standardisation of the features and of y, from the tasks' moments."""

import numpy as np

from .._linalg.dense import unpack
from .._store.records import HEADER, WEIGHT
from .kernels.layout import CONSTANT, Scaling

NOTHING = np.zeros((0, 0))


def plain_scaling(centre: np.ndarray, scale: np.ndarray) -> Scaling:
    return Scaling(centre, scale, NOTHING, 0.0, 1.0, 1.0)


def find_scaling(records: np.ndarray, features: int) -> Scaling:
    """Measured from the heaviest task's mean, so that no digits are lost."""
    size, shares = features + 1, records[:, WEIGHT] / records[:, WEIGHT].sum()
    origin = records[np.argmax(shares), HEADER : HEADER + size]
    gaps = records[:, HEADER : HEADER + size] - origin
    shift = np.einsum("t,ta->a", shares, gaps)
    gaps -= shift
    diagonal = HEADER + size + np.cumsum(np.arange(1, size + 1)) - 1
    with np.errstate(over="ignore"):
        spread = np.sqrt(np.einsum("t,ta->a", shares, np.maximum(records[:, diagonal], 0) + gaps**2))
    centre = origin + shift
    varies = spread > np.maximum(CONSTANT * np.abs(centre), 1e-150)
    return plain_scaling(centre, np.divide(1.0, spread, out=np.zeros(size), where=varies))


def pooled_moments(records: np.ndarray, scaling: Scaling) -> np.ndarray:
    """The mean of zzᵀ over all rows, where z is the standardised features and a last 1."""
    size, shares = len(scaling.centre), records[:, WEIGHT] / records[:, WEIGHT].sum()
    means = (records[:, HEADER : HEADER + size] - scaling.centre) * scaling.scale
    means[:, -1], within, scale = 1.0, np.empty((size, size)), np.append(scaling.scale[:-1], 0)
    unpack(shares @ records[:, HEADER + size :], within)
    return within * np.outer(scale, scale) + (means.T * shares) @ means


def in_user_units(thetas: np.ndarray, scaling: Scaling, with_origin: bool = True) -> np.ndarray:
    """Standardised coefficients, a row each, as slopes and a last intercept on the raw features."""
    slopes = scaling.unit * thetas[:, :-1] * scaling.scale[:-1]
    intercepts = with_origin * scaling.origin + scaling.unit * thetas[:, -1] - slopes @ scaling.centre[:-1]
    return np.column_stack([slopes, intercepts])
