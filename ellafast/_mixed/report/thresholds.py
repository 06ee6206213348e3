"""The thresholds of ordered classes in the population's table. They take in the intercept.

The tasks tell of m under fixed thresholds. Where those are in doubt, so is the scale of every coefficient.
"""

import numpy as np

from ..families import Ordered
from ..model import MixedModel


def with_thresholds(model: MixedModel, answers: np.ndarray) -> tuple[np.ndarray, list[str], np.ndarray]:
    """`answers` has rows of estimates, standard errors, freedom and spread. Returns them anew, and the thresholds'
    names and answers."""
    family, (estimates, errors, freedom, _), labels = model.family, answers, np.asarray(model.classes).tolist()
    assert isinstance(family, Ordered)
    count, answers = len(family.parameters), answers.copy()
    names = [f"threshold[{low}|{high}]" for low, high in zip(labels, labels[1:])]  # noqa: RUF007
    answers[:3, 0] = np.nan
    if not count:
        return answers, names, np.zeros((4, 0))
    information = family.with_prior(model.grounds.evidence)[:-1]
    # How a shift of the scores and their scale follow the thresholds. Scores that hardly vary have no scale to follow.
    follows = -np.linalg.solve(information[count:, count:] + np.diag([0, 1.0]), information[count:, :count])
    left, centring = information[:count, :count] + information[:count, count:] @ follows, np.eye(count) - 1 / count
    covariance = centring @ np.linalg.inv(centring @ left @ centring + 1 + 1e-9 * np.eye(count)) @ centring
    moves = np.eye(count) - follows[0] - estimates[0] * follows[1]
    added = ((moves @ covariance) * moves).sum(axis=1)
    answers[1, 1:] = np.sqrt(errors[1:] ** 2 + estimates[1:] ** 2 * (follows[1] @ covariance @ follows[1]))
    variances = errors[0] ** 2 + added
    own = family.parameters - estimates[0], np.sqrt(variances), freedom[0] * (variances / errors[0] ** 2) ** 2, np.nan
    return answers, names, np.array(np.broadcast_arrays(*own))
