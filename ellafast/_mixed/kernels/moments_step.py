"""A whole step of one task in one call, for a model that keeps only moments. It backs up what it changes."""

from typing import NamedTuple

from ..._input.batch import Batch
from ..._jit.clock import CHECKS, lap
from ..._jit.kernel import Integers, Matrix, Vector, kernel
from ..._jit.workspace import take_integers
from ..._linalg.dense import copy
from ..._linalg.sums import Sums
from ..._store.rows import Extents
from ..families.gaussian import identity_link
from .exact import FROM_MOMENTS
from .forecasts import JUDGED, Forecasts, Judged, judging
from .layout import Fences, Prior, TaskData, TaskFits
from .read import RowScores
from .single import FORECAST_FREEDOM, FORECAST_NOISE, OVERFLOW, close_step, open_step
from .stream import Stored, Tables
from .sweep import SETTLE, sweeping

TABLES = "records", "ranges", "wild", "errors", "summaries0"
_judge, _sweep = judging(identity_link), sweeping(FROM_MOMENTS)


class Journal(NamedTuple):
    shared: Vector
    backup: Vector
    rows: Vector  # the task's, in the order of `TABLES`
    marks: Integers  # which change these are for, and the task's slot


class Fixed(NamedTuple):
    """What is the same at every step."""

    prior: Prior
    fences: Fences
    counters: Vector
    most_wild: int
    forecasts: RowScores
    facts: Vector
    overall_errors: Vector
    fits: TaskFits
    sums: Sums
    no_extents: Extents
    journal: Journal


@kernel
def step_on_moments(
    batch: Batch,
    slot: int,
    tasks: int,
    change: int,
    decay: float,
    auto_refine: bool,
    tables: tuple[Matrix, Matrix, Matrix, Matrix, Matrix],
    fixed: Fixed,
    clock: Integers,
    work: Vector,
) -> int:
    prior, fences, counters, most_wild, out, facts, overall, fits, sums, no_extents, journal = fixed
    (records, ranges, wild, errors, summaries), (X, y, weights, no_integers), at = tables, batch, 0
    copy(journal.shared, journal.backup)
    for table in tables:
        copy(table[slot], journal.rows[at:])
        at += table.shape[1]
    journal.marks[1], journal.marks[0] = slot, change
    lap(clock, CHECKS)
    own, model = Tables(records, ranges, wild, wild[:0], wild[:0], no_extents), (prior, fences, counters, most_wild)
    left = open_step(
        batch, Stored(X, -1), (slot, 0, tasks), decay, auto_refine, own, summaries, model, (out, facts), work
    )
    if left:
        return left
    numbers, work = take_integers(work, 3)
    first, scaling, none = max(len(y) - JUDGED, 0), prior.scaling, y[:0]
    numbers[0], numbers[1], numbers[2] = slot, 0, len(y) - first
    forecasts = Forecasts(
        scaling.origin, scaling.unit, out.means, out.variances, y[first:], weights[first:], none, none
    )
    noise, freedom = facts[FORECAST_NOISE:], facts[FORECAST_FREEDOM:]
    judged = Judged(numbers[:1], numbers[1:], no_integers, noise, freedom, scaling.noise_unit)
    _judge(forecasts, judged, prior.traits, wild, errors, overall, work)
    certain = Prior(
        prior.traits, scaling, prior.label, prior.basis, prior.ridge, prior.psi, X[:0], prior.typical_noise,
        prior.trust, prior.coupling, prior.pooled_dof, prior.skew, prior.typical_rate, prior.rate_power,
    )  # fmt: skip
    data = TaskData(records[slot : slot + 1], X[:0], no_integers, wild[:0], none, none, -1)
    if _sweep(SETTLE, data, certain, fits, clock, work) >= 0:
        return OVERFLOW
    step = fits, facts, sums, counters, prior.typical_noise, prior.traits.intercept_ridge
    return close_step(slot, len(y) == 1, auto_refine, records, summaries, step, work)
