"""The score of one row, from coefficients that are kept until the model next changes."""

import math

from ..._jit.kernel import Matrix, MatrixIn, Vector, kernel
from ..._jit.workspace import take
from ..._linalg.dense import copy
from ..layout import Prior
from ..tasks.kernels.posterior import take_posterior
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
def score_anew(
    X: MatrixIn, slot: int, stamp: int, kept: Matrix, summaries: Matrix, prior: Prior, work: Vector
) -> float:
    d, own = len(prior.psi), kept[KEPT_FROM + (slot & (len(kept) - KEPT_FROM - 1))]
    post, work = take_posterior(work, d, len(prior.basis) - 1)
    unseen, work = take(work, summaries.shape[1])
    find_task(slot, summaries, unseen, prior, post, work)
    copy(post.theta, own)
    own[d], own[d + 1] = slot, stamp
    return score_kept(X, slot, stamp, kept)
