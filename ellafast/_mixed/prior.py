"""Making and changing a `Prior`, whose fields are described with the kernels' other arguments."""

import numpy as np

from .families import Family
from .kernels.layout import Prior, Scaling
from .scaling import NOTHING

MAX_TRUST = 30.0  # most rows' worth of trust in the typical noise


def with_basis(prior: Prior, basis: np.ndarray, ridges: np.ndarray) -> Prior:
    """`ridges` has one for each row of the basis."""
    ridge = np.repeat(ridges[:, None], len(prior.psi), axis=1)
    ridge[0, -1] = prior.traits.intercept_ridge
    return prior._replace(basis=np.ascontiguousarray(basis), ridge=ridge)


def first_prior(family: Family, label: float, scaling: Scaling, noise: float) -> Prior:
    d = len(scaling.centre)
    psi = np.append(np.full(d - 1, 1 / d), 0.5)
    prior = Prior(
        family.traits, scaling, label, NOTHING, NOTHING, psi, NOTHING, noise, MAX_TRUST, family.first_coupling, 0.0
    )
    return with_basis(prior, np.zeros((1, d)), np.array([float(d)]))


def as_certain(prior: Prior) -> Prior:
    """With the basis taken as known."""
    return prior._replace(basis_covariance=NOTHING) if len(prior.basis_covariance) else prior
