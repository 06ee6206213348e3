"""Which task to label next (Ruvolo and Eaton, "Active Task Selection for Lifelong Machine Learning", 2013)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from ._facade.learned import CandidateFit, Learned
from ._input.checks import check_choice, check_finite, draw_seed
from ._input.design import Design, joined
from ._linalg.cholesky import assemble

__all__ = ["rank_tasks"]


def _information_gains(fit: CandidateFit) -> np.ndarray:
    """log det(I + DΨᵀ(A + ridge)⁻¹Ψ) with Ψ = s ⊗ I, from one factorisation for all candidates."""
    k, d = fit.ridge.shape
    A = np.zeros((k * d, k * d))
    assemble(fit.blocks, k, d, A)
    diagonal = np.diag(A) + fit.ridge.ravel()
    np.fill_diagonal(A, np.where(diagonal > 0, diagonal * (1 + 1e-12), 1.0))  # λ may be zero
    inverse = cho_solve(cho_factor(A), np.eye(k * d)).reshape(k, d, k, d).transpose(0, 2, 1, 3).reshape(k * k, d * d)
    a, b = np.indices((d, d))
    unpacked = np.maximum(a, b) * (np.maximum(a, b) + 1) // 2 + np.minimum(a, b)
    gains, step = [], 1 + (1 << 20) // (d * d + k * k)
    for start in range(0, len(fit.codes), step):
        s, D = fit.codes[start : start + step], fit.curvatures[start : start + step, unpacked]
        doubt = ((s[:, :, None] * s[:, None, :]).reshape(len(s), -1) @ inverse).reshape(-1, d, d)
        gains.append(np.linalg.slogdet(np.eye(d) + D @ doubt)[1])
    return np.concatenate(gains)


def _read_candidates(model: Any, state: Any, candidates: Mapping[Any, Any]) -> Design:
    parts = []
    for task, pair in candidates.items():
        try:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise ValueError("it must be a pair (X, y)")
            design = model._read_candidate(state, *pair)
            check_finite(design.X, "X", state.schema.source_names())
            check_finite(design.y, "y")
        except ValueError as error:
            raise type(error)(f"candidate {task!r}: {error}") from None
        parts.append(design)
    return joined(parts, [*candidates])


def rank_tasks(
    model: Any, candidates: Mapping[Any, tuple[Any, Any]], strategy: str = "diversity", random_state: Any = None
) -> dict[Any, float]:
    """Score candidate tasks, each given as a few labelled rows `(X, y)`, best first. The model is not changed.

    - "diversity": ‖θ - Ls‖²_D, so the task that the basis explains worst comes first.
    - "diversity++": a random order, drawn in proportion to the square of that. The score is the square
      over an exponential random number.
    - "infomax": how much the task would tell about the basis.
    """
    check_choice("strategy", strategy, ("diversity", "diversity++", "infomax"))
    rng = np.random.default_rng(draw_seed(random_state))
    if not hasattr(model, "_read_candidate"):
        raise TypeError(f"model must be an ELLA, ELLARegressor or ELLAClassifier, not a {type(model).__name__}")
    if not isinstance(candidates, Mapping):
        raise TypeError(f"candidates must map each id to (X, y), but is a {type(candidates).__name__}")

    def score(learned: Learned) -> Any:
        fits = learned.try_out(_read_candidates(model, learned.model, candidates)) if candidates else []
        return np.sum([_information_gains(fit) if strategy == "infomax" else fit.misfits for fit in fits], axis=0)

    scores = model._look(score)
    if not candidates:
        return {}
    if strategy == "diversity++":
        scores = scores**2 / rng.exponential(size=len(scores))
    ids = list(candidates)
    return {ids[t]: float(scores[t]) for t in np.argsort(-scores, kind="stable").tolist()}
