"""From the model's standardised coordinates to the user's, and back."""

import numpy as np

from ..._linalg.dense import unpack
from ..._store.records import HEADER, WEIGHT
from ..layout import Prior, Scaling


def unmixed(basis: np.ndarray, scaling: Scaling) -> np.ndarray:
    """Coefficients of the prior, a row each, as coefficients of the standardised features."""
    return basis @ scaling.mixing if len(scaling.mixing) else basis


def mixed(thetas: np.ndarray, scaling: Scaling) -> np.ndarray:
    return np.linalg.solve(scaling.mixing.T, thetas.T).T if len(scaling.mixing) else thetas


def to_features(prior: Prior) -> np.ndarray:
    """The matrix that turns coefficients of the prior into those of the centred features, in the user's units."""
    scaling = prior.scaling
    factors = scaling.unit * np.append(scaling.scale[:-1], 1.0)
    return factors[:, None] * scaling.mixing.T if len(scaling.mixing) else np.diag(factors)


def pooled_moments(records: np.ndarray, scaling: Scaling, tame: np.ndarray) -> np.ndarray:
    """The mean of zzᵀ over the rows of the marked tasks, where z is the standardised features and a last 1."""
    size, shares = len(scaling.centre), records[:, WEIGHT] * tame
    shares /= shares.sum()
    means = (records[:, HEADER : HEADER + size] - scaling.centre) * scaling.scale
    means[~tame] = 0.0
    means[:, -1], within, scale = 1.0, np.empty((size, size)), np.append(scaling.scale[:-1], 0)
    unpack(shares @ records[:, HEADER + size :], within)
    return within * np.outer(scale, scale) + (means.T * shares) @ means


def in_user_units(thetas: np.ndarray, scaling: Scaling, with_origin: bool = True) -> np.ndarray:
    """Standardised coefficients, a row each, as slopes and a last intercept on the raw features."""
    slopes = scaling.unit * thetas[:, :-1] * scaling.scale[:-1]
    intercepts = with_origin * scaling.origin + scaling.unit * thetas[:, -1] - slopes @ scaling.centre[:-1]
    return np.column_stack([slopes, intercepts])
