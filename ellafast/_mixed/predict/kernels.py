"""The score of one row, from coefficients that are kept until the model next changes."""

import math

from ..._jit.kernel import Matrix, MatrixIn, Vector, kernel
from ..._jit.workspace import take
from ..._linalg.dense import copy, pack
from ..layout import Prior
from ..tasks.kernels.posterior import add_covariance, take_posterior
from ..tasks.kernels.read import find_task

KEPT_FROM = 4  # the rows after these number a power of two


@kernel
def score_kept(X: MatrixIn, slot: int, stamp: int, kept: Matrix) -> float:
    """One row's score in the user's units; NaN if it leaves the fences, or infinity if the task's θ is not kept.

    The first rows of `kept` are the features' centre, scale and fences, and end in the score's origin and unit.
    Each other one is a task's θ, and then the slot and the `stamp` that it holds for.
    """
    p, own = kept.shape[1] - 3, kept[KEPT_FROM + (slot & (len(kept) - KEPT_FROM - 1))]
    if own[p + 1] != slot or own[p + 2] != stamp:
        return math.inf
    score, within = own[p], True
    for a in range(p):
        score += own[a] * ((X[0, a] - kept[0, a]) * kept[1, a])
        within &= (X[0, a] >= kept[2, a]) & (X[0, a] <= kept[3, a])
    return kept[0, p + 1] + kept[0, p + 2] * score if within else math.nan


@kernel
def doubt_kept(X: MatrixIn, slot: int, stamp: int, kept: Matrix, doubts: Matrix) -> tuple[float, float]:
    """`score_kept`, and its variance."""
    p, own = kept.shape[1] - 3, doubts[slot & (len(doubts) - 1)]
    variance, at = 0.0, 0
    for a in range(p + 1):
        along = 0.0
        for b in range(a):
            along += own[at + b] * ((X[0, b] - kept[0, b]) * kept[1, b])
        z = (X[0, a] - kept[0, a]) * kept[1, a] if a < p else 1.0
        variance, at = variance + z * (2.0 * along + z * own[at + a]), at + a + 1
    return score_kept(X, slot, stamp, kept), max(variance, 0.0)


@kernel
def keep_task(
    slot: int, stamp: int, kept: Matrix, doubts: Matrix, summaries: Matrix, prior: Prior, work: Vector
) -> None:
    """Its θ; and unless `doubts` is empty, that θ's packed covariance too."""
    d, own = len(prior.psi), kept[KEPT_FROM + (slot & (len(kept) - KEPT_FROM - 1))]
    post, work = take_posterior(work, d, len(prior.basis) - 1)
    unseen, work = take(work, summaries.shape[1])
    summary = summaries[slot] if find_task(slot, summaries, unseen, prior, post, work) else unseen
    copy(post.theta, own)
    own[d], own[d + 1] = slot, stamp
    if len(doubts):
        doubt = doubts[slot & (len(doubts) - 1)]
        add_covariance(summary, prior, post, work)
        pack(post.covariance, prior.scaling.unit**2, doubt)
