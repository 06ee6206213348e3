"""Making and changing a `Prior`, whose fields are described with the kernels' other arguments."""

import numpy as np

from ..families import Family
from ..layout import NOTHING, Prior, Scaling, Skew, Traits
from .kernels.noise import MAX_TRUST
from .units import unmixed

_RARE_RIDGE = 100.0  # a priori, a rare feature moves the score of its rows by a fifth of a unit
_ALONE = 3.0  # so much more for one row, which may only be odd, as a gap that hides an extreme value is


def with_components(prior: Prior, L: np.ndarray, ridges: np.ndarray) -> Prior:
    """With this L beside its m. `ridges` has one for each component."""
    basis, ridge = np.empty((2, len(L) + 1, len(prior.psi)))
    basis[0], basis[1:], ridge[0], ridge[1:] = prior.basis[0], L, prior.ridge[0], ridges[:, None]
    return prior._replace(basis=basis, ridge=ridge)


def first_prior(
    family: Family, label: float, scaling: Scaling, noise: float, skew: Skew, shared: np.ndarray, rare: np.ndarray
) -> Prior:
    """A ψ of zero marks a `shared` feature, which has no part in L either. A ridge over d marks a `rare` one."""
    d = len(scaling.centre)
    psi, ridge = np.array([*(~shared / d).tolist(), 0.5]), np.array([[d] * (d - 1) + [family.traits.intercept_ridge]])
    ridge += [_RARE_RIDGE * (1 + _ALONE / max(rows, 1) ** 2) if rows else 0 for rows in rare.tolist()]
    mean, coupling = np.zeros((1, d)), family.first_coupling
    return Prior(family.traits, scaling, label, mean, ridge, psi, NOTHING, noise, MAX_TRUST, coupling, 0.0, skew)


def in_time(prior: Prior, traits: Traits) -> Prior:
    """A first prior, for a clock. Waves stay as they are, and m has no part in them: the path of all has that."""
    waves, ridge = slice(len(prior.psi) - 1 - traits.waves, -1), prior.ridge.copy()
    centre, scale = prior.scaling.centre.copy(), prior.scaling.scale.copy()
    centre[waves], scale[waves], ridge[0, waves] = 0.0, 1.0, 1e12
    return prior._replace(traits=traits, scaling=prior.scaling._replace(centre=centre, scale=scale), ridge=ridge)


def with_rare_held(prior: Prior, rare: np.ndarray) -> Prior:
    """A few rows must not set m for all tasks. The `rare` features' ridges give way to a large effect, as a t would."""
    ridge = prior.ridge.copy()
    ridge[0] = np.maximum(ridge[0], rare * rare / (rare + (_RARE_RIDGE * prior.basis[0]) ** 2 + 1e-300))
    return prior._replace(ridge=ridge)


def spread_roots(prior: Prior) -> np.ndarray:
    """Rows whose outer products add up to the covariance of a new task's coefficients, on standardised features."""
    private = np.diag(np.sqrt(prior.psi * prior.skew.loudness**prior.coupling))
    return unmixed(np.vstack([private, prior.basis[1:]]), prior.scaling)


def as_certain(prior: Prior) -> Prior:
    """With the basis taken as known."""
    return prior._replace(basis_covariance=NOTHING) if len(prior.basis_covariance) else prior
