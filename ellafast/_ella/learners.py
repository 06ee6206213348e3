"""The protocol for a user's own base learner."""

from typing import Any, Protocol

import numpy as np

from .._input.checks import check_choice

BUILT_IN = ("linear", "logistic")


class Learner(Protocol):
    """Any model whose prediction is a function of the score x · θ."""

    def summarize(self, X: np.ndarray, y: np.ndarray, sample_weight: np.ndarray) -> tuple[Any, Any]:
        """θ, which minimises the task's weighted mean loss, and D, half of that loss's Hessian there."""

    def predict(self, scores: np.ndarray) -> Any:
        """Predictions from scores."""


def check_learner(learner: Any) -> Any:
    if isinstance(learner, str):
        return check_choice("learner", learner, BUILT_IN)
    if isinstance(learner, type) or not all(
        callable(getattr(learner, name, None)) for name in ("summarize", "predict")
    ):
        raise TypeError(
            "learner must be 'linear', 'logistic', or an object with summarize(X, y, sample_weight) and "
            f"predict(scores), not {learner!r}"
        )
    return learner
