"""The arguments of the mixed model's kernels."""

import math
from typing import NamedTuple

import numpy as np

from .._jit.kernel import IntegersIn, Matrix, MatrixIn, Numbers, Vector, VectorIn, inline_kernel
from .._jit.workspace import cut
from .._linalg.dense import triangle
from .._linalg.standardised import Features

NOTHING = np.zeros((0, 0))
CONSTANT = 1e-14  # a column whose spread is under this fraction of its mean varies by rounding alone

# Up to this decay, terms take out what the earlier rows lose, which means a pass over those. A milder one is mostly a
# single event's: it fades only what the new rows touch, and leaves the rest to the next calibration.
STRONG_DECAY = 0.9


class Traits(NamedTuple):
    """What the kernels know of a family, beside its link. A row's variance is its noise times its family's own."""

    least_noise: float
    most_noise: float = math.inf
    intercept_ridge: float = 0.01
    is_quadratic: bool = False  # then y is standardised, a task's moments say all, and one Newton step is exact
    longest_step: float = 2.0  # that a term's Newton step may move a standardised score by
    is_discrete: bool = True
    of_classes: bool = False
    blur: float = 0.0  # averaged over N(score, v), the mean is that at score / √(1 + blur · v)
    kurtosis: float = 0.0  # the excess of one row's, over its noise per unit of curvature
    least_variance: float = 0.0  # of a row, over the typical noise, lest one event at a tiny rate count for all
    variance_slope: float = 0.0  # of the log of that variance against the score, where it is steep
    mode_bias: float = 0.0  # a score's mode lies above its mean by this times half its variance
    position: int = 0  # in the table of families
    waves: int = -1  # with a clock, so many features at the end are its seasons', and tasks' rows come whitened
    is_sparse: bool = False  # then a path could explain any count away, so dispersions are measured apart from it
    turns_straight: bool = False  # on one side of y, where no curvature then holds a Newton step back


@inline_kernel
def flattening(traits: Traits, variance: float) -> float:
    """What a score is multiplied by, to average the mean of y over its doubt."""
    return 1.0 / (1.0 + traits.blur * variance) ** 0.5


@inline_kernel
def hidden_by(traits: Traits) -> float:
    """How far a rise of the score hides a row's residual from the noise, where that is learned."""
    return traits.variance_slope if traits.least_noise < traits.most_noise else 0.0


class Scaling(NamedTuple):
    """From the user's units to the model's."""

    centre: VectorIn  # a column of (x, y) is standardised as (value - centre) * scale
    scale: VectorIn  # zero for a constant column
    mixing: MatrixIn  # the prior is on this times the standardised features; empty for the identity
    origin: float  # a score in the user's units is origin + unit * score
    unit: float
    noise_unit: float


@inline_kernel
def features_of(scaling: Scaling) -> Features:
    return Features(len(scaling.centre) - 1, scaling.centre, scaling.scale)


class Fences(NamedTuple):
    """For each column of (x, y), in the user's units."""

    low: VectorIn  # a value beyond these is wild
    high: VectorIn
    slack: VectorIn  # how far a constant column may stray from its centre, and still be so


class Skew(NamedTuple):
    """What a skewed y does to the noise. `skew` explains it."""

    low: float  # the edges of y, standardised
    high: float
    lift: VectorIn  # the mean of θ less m, or empty
    telling: float = 1.0  # what a degree of freedom is worth for a task's noise, beside one of normal residuals
    least_trust: float = 0.0  # in the typical noise
    tilt: float = 0.0  # every task's mean is taken to be higher by this many of its standard errors
    loudness: float = 1.0  # the mean noise over the typical one
    least_error: float = 0.0  # for the tilt, where other terms' doubts unbalance the tasks however large they are


class Prior(NamedTuple):
    """θ = m + Ls + ε, with s ~ N(0, I) and ε ~ N(0, τ diag ψ).

    A task's log noise is N(log typical_noise, 2 / trust), and τ = (noise / typical_noise) ** coupling.
    """

    traits: Traits
    scaling: Scaling
    label: float  # the class that this linear model scores
    basis: MatrixIn  # m, then L with a component a row
    ridge: MatrixIn  # on each entry of the basis
    psi: VectorIn
    basis_covariance: MatrixIn  # of m + Ls at a known code, or empty
    typical_noise: float
    trust: float
    coupling: float
    pooled_dof: float
    skew: Skew
    typical_rate: float = 1.0  # the typical noise of counts is at this rate, and grows with the following power of it
    rate_power: float = 0.0
    parameters: VectorIn = np.zeros(0)  # the family's own


class TaskData(NamedTuple):
    """Some tasks, side by side. All but the records may be empty."""

    records: Matrix  # raw moments
    rows: MatrixIn
    starts: IntegersIn  # task t has the rows starts[t] to starts[t + 1]
    stand_ins: Matrix  # for rows that were not kept
    offsets: VectorIn  # each row's score from the other terms, in the user's units
    spent: VectorIn  # the degrees of freedom that those terms take from each task
    exposure_at: int


class TaskFits(NamedTuple):
    """A row for each task. The last two may be empty."""

    states: Matrix
    summaries: Matrix
    evidence: Matrix  # ε²/τ, and then the share of each ε's prior variance that the rows removed
    stand_ins: Matrix


# A task's state in calibration: some scalars and then θ, where its likelihood is expanded.
# - BLUR is the posterior variance of a logistic score, averaged over the rows.
# - STUCK is 1 if many rows all have the same y.
# - SURPRISE is how hard the task pulls against the prior: 1 on average, if the prior is right.
# - TELLING is what one of its degrees of freedom is worth for the noise, beside one of normal residuals.
# - RATE is the mean of its counts, or 0 where there are none or it is not yet known.
# - LEFT is the sum of its residuals, and SIZE the curvature in its intercept.
# - MEAN is that of its y, or for counts of their variance. The fitted one is less by LEVER times LEFT.
# - SCATTER is the sum of the squares of y about that mean, under squared error.
# - SHRINK is how far its fitted mean follows the population's.
# - The residuals in y's own units sum to GAIN times LEFT, plus MORE. Under a canonical link those are 1 and 0.
THETA = 15
RSS, DOF, BLUR, STUCK, SURPRISE, TELLING, RATE, LEFT, SIZE, MEAN, LEVER, SHRINK, GAIN, MORE, SCATTER = range(THETA)

# Fading sums over a task's rows, each predicted before it was learned. ERROR is squared, or a log loss. EXCESS is the
# deviance less its expectation.
COUNTED, ERROR, EXCESS, EXCESS_VARIANCE = range(ERROR_SUMS := 4)

# A task's summary is all that prediction and A and b need: three scalars and then a `Summary`.
NOISE, TAU, FREEDOM = range(3)
SCALARS = 3


class Summary(NamedTuple):
    g: Numbers
    D: Numbers  # packed
    code: Numbers  # with a 1 in front for m
    spread: Numbers  # its packed covariance


class StandIn(NamedTuple):
    """The log-likelihood h·θ - θᵀHθ/2 of earlier rows, with the score in the user's units."""

    pearson: Vector  # one number: their sum of squared Pearson residuals
    centre: Vector  # of the features, when it was made
    scale: Vector
    h: Vector
    H: Vector  # packed


def summary_width(d: int, k: int) -> int:
    return SCALARS + d * (d + 3) // 2 + (k + 1) * (k + 4) // 2


def curvature_columns(d: int) -> slice:
    return slice(SCALARS + d, SCALARS + d * (d + 3) // 2)


def code_columns(d: int, k: int) -> slice:
    return slice(curvature_columns(d).stop + 1, curvature_columns(d).stop + 1 + k)


def stand_in_width(features: int) -> int:
    return 1 + 2 * features + (features + 1) * (features + 4) // 2


@inline_kernel
def open_summary(row: Numbers, d: int, k: int) -> Summary:
    g, row = cut(row[SCALARS:], d)
    D, row = cut(row, triangle(d))
    code, row = cut(row, k + 1)
    return Summary(g, D, code, row)


@inline_kernel
def open_stand_in(row: Vector, features: int) -> StandIn:
    pearson, row = cut(row, 1)
    centre, row = cut(row, features)
    scale, row = cut(row, features)
    h, row = cut(row, features + 1)
    return StandIn(pearson, centre, scale, h, row)
