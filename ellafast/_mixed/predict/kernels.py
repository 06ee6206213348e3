"""The score of one row. What its linear model is made of waits on a shelf."""

import math

from ..._jit.kernel import Matrix, MatrixIn, Vector, kernel
from ..._jit.shelf import shelving
from ..._jit.workspace import take
from ..._linalg.dense import copy, dot, multiply_packed, pack
from ..layout import Fences, Prior
from ..tasks.kernels.posterior import add_covariance, take_posterior
from ..tasks.kernels.read import RowGroups, RowScores, find_task, predict_scores
from ..tasks.kernels.rows import standardise

Scoring = tuple[RowGroups, Prior, Fences, RowScores]
_put_scoring, scoring_on = shelving(Scoring)
# A task that is kept has its slot and the stamp that it holds for, and then θ and perhaps its packed covariance.
SLOT, STAMP, KEPT = range(3)


@kernel
def shelve_scoring(shelf: Vector, scoring: Scoring) -> None:
    _put_scoring(shelf, scoring)


@kernel
def score_row(X: MatrixIn, summaries: Matrix, shelf: Vector, work: Vector) -> bool:
    groups, prior, fences, out = scoring_on(shelf)
    return predict_scores(X, groups, summaries, prior, fences, out, work)


@kernel
def _keep_task(slot: int, summaries: Matrix, prior: Prior, theta: Vector, doubt: Vector, work: Vector) -> None:
    post, work = take_posterior(work, len(theta), len(prior.basis) - 1)
    unseen, work = take(work, summaries.shape[1])
    summary = summaries[slot] if find_task(slot, summaries, unseen, prior, post, work) else unseen
    copy(post.theta, theta)
    if len(doubt):
        add_covariance(summary, prior, post, work)
        pack(post.covariance, prior.scaling.unit**2, doubt)


@kernel
def score_kept(
    X: MatrixIn, slot: int, stamp: int, kept: Matrix, summaries: Matrix, shelf: Vector, work: Vector
) -> float:
    """In the user's units, or NaN if the row leaves the fences. Any variance goes where the shelf says.

    The task takes a row of `kept`, whose rows number a power of two, unless it is there under this stamp.
    """
    (_, prior, fences, out), own = scoring_on(shelf), kept[slot & (len(kept) - 1)]
    d, within = len(prior.psi), True
    theta, doubt = own[KEPT : KEPT + d], own[KEPT + d :]
    if own[SLOT] != slot or own[STAMP] != stamp:
        _keep_task(slot, summaries, prior, theta, doubt, work)
        own[SLOT], own[STAMP] = slot, stamp
    z, work = take(work, d)
    standardise(X, 0, prior.scaling, z)
    for a in range(d - 1):
        within &= (X[0, a] >= fences.low[a]) & (X[0, a] <= fences.high[a])
    if len(doubt):
        multiply_packed(doubt, z, work[:d])
        out.variances[0] = max(dot(z, work), 0.0)
    return prior.scaling.origin + prior.scaling.unit * dot(z, theta) if within else math.nan
