"""What the tasks of one linear model share: the scaling of the data, and the prior on θ."""

import dataclasses
from typing import NamedTuple

import numpy as np

from .._linalg.dense import unpack
from .._linalg.glm import POISSON
from .._store.records import HEADER, WEIGHT
from .kernels import layout
from .kernels.layout import CONSTANT, COUNTS, GAUSSIAN, LOGISTIC

MAX_TRUST = 30.0  # most rows' worth of trust in the typical noise
NO_COVARIANCE = np.zeros((0, 0))
_INTERCEPT_RIDGE = {GAUSSIAN: 0.01, LOGISTIC: 0.16, COUNTS: 0.01}


class Scaling(NamedTuple):
    """A column of (x, y) is standardised as (value - centre) * scale. A constant one has scale 0."""

    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, records: np.ndarray, features: int) -> "Scaling":
        """From the tasks' moments, measured from the heaviest task's mean so that no digits are lost."""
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
        return cls(centre, np.divide(1.0, spread, out=np.zeros(size), where=varies))

    @property
    def target_unit(self) -> float:
        """What one standardised unit of y is. A constant y has no spread, so its own size stands in."""
        return 1 / self.scale[-1] if self.scale[-1] else abs(self.centre[-1]) or 1.0


def pooled_moments(records: np.ndarray, scaling: Scaling) -> np.ndarray:
    """The mean of zzᵀ over all rows, where z is the standardised features and a last 1."""
    size, shares = len(scaling.centre), records[:, WEIGHT] / records[:, WEIGHT].sum()
    means, scale = (
        (records[:, HEADER : HEADER + size] - scaling.centre) * scaling.scale,
        np.append(scaling.scale[:-1], 0),
    )
    means[:, -1], within = 1.0, np.empty((size, size))
    unpack(shares @ records[:, HEADER + size :], within)
    return within * np.outer(scale, scale) + (means.T * shares) @ means


@dataclasses.dataclass(frozen=True)
class Prior:
    """θ = m + Ls + ε in standardised units. `_kernels.tuning.layout` explains the scalars."""

    family: int
    positive: float
    scaling: Scaling
    basis: np.ndarray  # m, then L with a component a row
    ridges: np.ndarray  # one for each row of the basis
    psi: np.ndarray
    typical: float
    trust: float = MAX_TRUST
    coupling: float = 0.0
    pooled_dof: float = 0.0
    shared_covariance: np.ndarray = dataclasses.field(default_factory=lambda: NO_COVARIANCE)

    @classmethod
    def first(cls, family: int, positive: float, scaling: Scaling) -> "Prior":
        d, half = len(scaling.centre), 0.5 if family == GAUSSIAN else None
        psi = np.append(np.full(d - 1, 1 / d), 0.5)
        positive = POISSON if family == COUNTS else positive
        return cls(
            family, positive, scaling, np.zeros((1, d)), np.array([float(d)]), psi, half or 1.0, coupling=half or 0.0
        )

    @property
    def k(self) -> int:
        return len(self.basis) - 1

    def ridge(self) -> np.ndarray:
        """One for each entry of the basis."""
        ridge = np.repeat(self.ridges[:, None], len(self.psi), axis=1)
        ridge[0, -1] = _INTERCEPT_RIDGE[self.family]
        return ridge

    def for_kernels(self, with_shared_covariance: bool) -> layout.Prior:
        scalars = np.array(
            [self.family, self.positive, self.typical, self.trust, self.coupling, self.pooled_dof], float
        )
        covariance = self.shared_covariance if with_shared_covariance else NO_COVARIANCE
        return scalars, *self.scaling, self.psi, np.ascontiguousarray(self.basis), covariance
