"""The score of one row. What its linear model is made of waits on a shelf."""

import math

from ..._jit.kernel import Matrix, MatrixIn, Vector, inline_kernel, kernel
from ..._jit.shelf import shelving
from ..._jit.workspace import take
from ..._linalg.dense import copy, dot, multiply_packed, pack
from ..layout import Fences, Prior
from ..tasks.kernels.posterior import add_covariance, find_doubt
from ..tasks.kernels.read import RowGroups, RowScores, predict_scores, recall_task
from ..tasks.kernels.rows import standardise

Scoring = tuple[RowGroups, Prior, Fences, RowScores, Vector, Vector]  # the last are the memo, and scratch
_put_scoring, scoring_on = shelving(Scoring)
# A task that is kept has its slot and the stamp that it holds for, and then θ and perhaps its packed covariance.
SLOT, STAMP, KEPT = range(3)


@kernel
def shelve_scoring(shelf: Vector, scoring: Scoring) -> None:
    _put_scoring(shelf, scoring)


@kernel
def score_row(X: MatrixIn, summaries: Matrix, shelf: Vector) -> bool:
    groups, prior, fences, out, _, work = scoring_on(shelf)
    return predict_scores(X, groups, summaries, prior, fences, out, work)


@inline_kernel
def _is_within(X: MatrixIn, fences: Fences) -> bool:
    within = True
    for a in range(X.shape[1]):
        within &= (X[0, a] >= fences.low[a]) & (X[0, a] <= fences.high[a])
    return within


@kernel
def score_kept(X: MatrixIn, slot: int, stamp: int, kept: Matrix, summaries: Matrix, shelf: Vector) -> float:
    """In the user's units, or NaN if the row leaves the fences. Any variance goes where the shelf says.

    The task takes a row of `kept`, whose rows number a power of two, unless it is there under this stamp. With no such
    rows, the variance is found afresh.
    """
    prior, fences, out, memo, work = scoring_on(shelf)[1:]
    z, work = take(work, len(prior.psi))
    standardise(X, 0, prior.scaling, z)
    if not len(kept):
        post, summary, _ = recall_task(slot, stamp, memo, summaries, prior, work)
        theta, out.variances[0] = post.theta, find_doubt(summary, prior, post, z, z[:0], work)[0]
    else:
        own = kept[slot & (len(kept) - 1)]
        theta, doubt = own[KEPT : KEPT + len(z)], own[KEPT + len(z) :]
        if own[SLOT] != slot or own[STAMP] != stamp:
            # Finding the covariance spoils a posterior for the memo.
            post, summary, _ = recall_task(slot, 0 if len(doubt) else stamp, memo, summaries, prior, work)
            copy(post.theta, theta)
            if len(doubt):
                add_covariance(summary, prior, post, work)
                pack(post.covariance, prior.scaling.unit**2, doubt)
            own[SLOT], own[STAMP] = slot, stamp
        if len(doubt):
            multiply_packed(doubt, z, work[: len(z)])
            out.variances[0] = max(dot(z, work), 0.0)
    return prior.scaling.origin + prior.scaling.unit * dot(z, theta) if _is_within(X, fences) else math.nan
