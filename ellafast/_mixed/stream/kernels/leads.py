"""A single row's lead on its fit.

Its forecast has found the task's posterior. The row's loss depends on one number, its score, so the mode of that
number tells about where θ will go. A sweep that starts there mostly finds that it has nothing left to do.
"""

import math

from ...._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from ...._jit.workspace import take_matrix
from ...._linalg.dense import copy, dot
from ...._store.records import WEIGHT
from ...families import Setting, any_link
from ...layout import FREEDOM, NOISE, Prior
from ...tasks.kernels.posterior import find_doubt
from ...tasks.kernels.read import RowScores, freedom_of, recall_task, tell_of
from ...tasks.kernels.rows import standardise
from .step import Head

# A lead has the variance of the row's score under a known basis, the task's noise and the degrees of freedom behind
# it, and those that its fit has taken. Then come the row's standardised features, θ, and how θ follows the row's pull.
VARIANCE, ITS_NOISE, SURENESS, TAKEN = range(_SCALARS := 4)
_MOST_STEPS, _NEAR = 60, 0.03


@inline_kernel
def take_leads(work: Vector, count: int, d: int) -> tuple[Matrix, Vector]:
    return take_matrix(work, count, _SCALARS + 3 * d)


@inline_kernel
def open_lead(lead: Vector) -> tuple[Vector, Vector, Vector]:
    d = (len(lead) - _SCALARS) // 3
    return lead[_SCALARS : _SCALARS + d], lead[_SCALARS + d : _SCALARS + 2 * d], lead[_SCALARS + 2 * d :]


@kernel
def find_lead(
    X: MatrixIn, slot: int, stamp: int, records: MatrixIn, head: Head, lead: Vector, out: RowScores, work: Vector
) -> None:
    """With the task's own part of the forecast, before the row is taken in."""
    (z, theta, sway), prior = open_lead(lead), head.prior
    post, own, is_known = recall_task(slot, stamp, head.memo, head.summaries, prior, work)
    standardise(X, 0, prior.scaling, z)
    copy(post.theta, theta)
    out.variances[0] = find_doubt(own, prior, post, z, sway, work)[0]
    lead[VARIANCE], lead[ITS_NOISE], lead[SURENESS] = max(dot(z, sway), 0.0), own[NOISE], freedom_of(own, prior)
    lead[TAKEN] = records[slot, WEIGHT] - own[FREEDOM]
    tell_of(own, is_known, prior, out.tasks, 0)
    out.means[0] = dot(z, theta)


@inline_kernel
def share_taken(curvature: float, variance: float) -> float:
    """About the degrees of freedom that a row adds to those that its task's fit takes."""
    leverage = curvature * variance / (1.0 + curvature * variance)
    return leverage * leverage


@kernel
def derive_row(
    row: VectorIn, exposure_at: int, prior: Prior, score: float, stretch: float, noise: float, work: Vector
) -> tuple[float, float]:
    """A stored row's pull on its score, and the curvature there, in the user's units."""
    cells, work = take_matrix(work, 3, 1)
    traits, last, over = prior.traits, len(row) - 1, 1.0 / (noise * prior.scaling.noise_unit)
    exposure = row[exposure_at] if exposure_at >= 0 else stretch if traits.of_classes else 1.0
    cells[0, 0], cells[1, 0], cells[2, 0] = stretch * score, exposure, row[last]
    any_link(
        traits.position, Setting(prior.label, prior.parameters), cells[0], row[last - 1 : last], cells[1], cells[2]
    )
    return -over * cells[0, 0], over * stretch * cells[2, 0]


@kernel
def find_mode(
    row: VectorIn,
    exposure_at: int,
    prior: Prior,
    belief: tuple[float, float],
    stretch: float,
    noise: float,
    work: Vector,
) -> tuple[float, float]:
    """`derive_row` at the mode of a score that was believed to have this mean and variance.

    Newton's steps, within the bounds that the earlier ones have found.
    """
    (mean, variance), reach = belief, prior.traits.longest_step
    move, low, high, pull, curvature = 0.0, -math.inf, math.inf, 0.0, 0.0
    for _ in range(_MOST_STEPS):
        pull, curvature = derive_row(row, exposure_at, prior, mean + move, stretch, noise, work)
        step = (variance * pull - move) / (1.0 + variance * curvature)
        if prior.traits.is_quadratic or not abs(step) > _NEAR:
            return (pull + curvature * move) / (1.0 + variance * curvature), curvature
        low, high = (move, high) if step > 0.0 else (low, move)
        move += min(max(step, -reach), reach)
        move = move if low < move < high else 0.5 * (low + high)
    return move / variance, curvature
