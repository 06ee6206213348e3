"""A step of one task, before and after its sweep; and the score of one row."""

import math

from ..._input.batch import Batch
from ..._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from ..._jit.simd import LANES, load, load_first, store, store_first
from ..._jit.workspace import take, take_integers, take_matrix
from ..._linalg.dense import add_scaled, copy, fill, triangle
from ..._linalg.sums import Sums, has_lost_digits, note_subtraction
from ..._store.records import WEIGHT
from .forecasts import JUDGED
from .layout import FREEDOM, NOISE, SURPRISE, TAU, Fences, Prior, TaskFits, open_summary
from .posterior import find_mean, take_posterior
from .read import RowGroups, RowScores, predict_scores
from .schedule import note_growth, note_signs, note_strain, note_unsolved
from .stream import Arrivals, Stored, Tables, take_in

# What is left for the caller to do.
NOTHING_MORE, SOLVE, SUM_AFRESH, CALIBRATE, REFUSE, OVERFLOW = range(6)
# A step's facts: the noise of its forecasts and the freedom behind that, the weight that came and the weight that
# faded, and whether the task was in the sums, was wild and is wild.
FORECAST_NOISE, FORECAST_FREEDOM, ADDED, FADED, WAS_COUNTED, WAS_WILD, IS_WILD = range(FACTS := 7)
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
    unseen, work = take(work, summaries.shape[1] if slot < 0 else 0)
    if slot < 0:
        fill(unseen, 0.0)
        unseen[TAU] = 1.0
    find_mean(summaries[slot] if slot >= 0 else unseen, prior, post, work)
    copy(post.theta, own)
    if slot < 0:
        add_scaled(1.0, prior.skew.lift, own)
    own[d], own[d + 1] = slot, stamp
    return score_kept(X, slot, stamp, kept)


@kernel
def open_step(
    batch: Batch,
    stored: Stored,
    where: tuple[int, int, int],
    decay: float,
    auto_refine: bool,
    tables: Tables,
    summaries: Matrix,
    model: tuple[Prior, Fences, Vector, int],
    out: tuple[RowScores, Vector],
    work: Vector,
) -> int:
    """Forecast the last rows, then take all in.

    `where` is the task's slot, its place in the arena, and the count of tasks.
    `model` ends in the schedule's counters and its `most_wild`; `out` ends in the facts.
    """
    (slot, place, tasks), (prior, fences, counters, most_wild), (forecasts, facts) = where, model, out
    rows, own, earlier = len(batch.y), summaries[slot], tables.records[slot, WEIGHT]
    numbers, work = take_integers(work, 4)
    slots, places, starts = numbers[:1], numbers[1:2], numbers[2:]
    slots[0], places[0], starts[0], starts[1] = slot if earlier > 0.0 else -1, place, 0, min(rows, JUDGED)
    predict_scores(
        batch.X[rows - starts[1] :], RowGroups(slots, starts, starts[:0]), summaries, prior, fences, forecasts, work
    )
    facts[FORECAST_NOISE], facts[FORECAST_FREEDOM] = prior.typical_noise, 0.0
    if earlier > 0.0:
        facts[FORECAST_NOISE] = own[NOISE]
        facts[FORECAST_FREEDOM] = max(min(own[FREEDOM] + prior.trust / 2.0, prior.pooled_dof + 1.0), 2.0)
    facts[ADDED], facts[FADED] = 0.0 if len(batch.weights) else rows, (1.0 - decay) * earlier
    for i in range(len(batch.weights)):
        facts[ADDED] += batch.weights[i]
    if note_growth(counters, facts[ADDED], tasks, auto_refine):
        return CALIBRATE
    facts[WAS_WILD], slots[0], starts[1] = tables.wild[slot, 0], slot, rows
    arrivals = Arrivals(starts, slots, places, decay, prior.traits.is_quadratic)
    failed, strain = take_in(batch, stored, arrivals, tables, prior.scaling, fences, work)
    if failed >= 0:
        return REFUSE
    facts[IS_WILD], facts[WAS_COUNTED] = tables.wild[slot, 0], earlier > 0.0 and not facts[WAS_WILD]
    newly_wild = 1 if facts[IS_WILD] > facts[WAS_WILD] else 0
    return CALIBRATE if note_strain(counters, strain, newly_wild, most_wild, auto_refine) else NOTHING_MORE


@inline_kernel
def _exchange(total: Vector, old_share: float, old: VectorIn, new_share: float, new: VectorIn) -> None:
    whole = len(total) & -LANES
    for a in range(0, whole, LANES):
        store(total, a, load(total, a) - old_share * load(old, a) + new_share * load(new, a))
    left = len(total) - whole
    rest = load_first(total, whole, left) - old_share * load_first(old, whole, left)
    store_first(total, whole, rest + new_share * load_first(new, whole, left), left)


@kernel
def close_step(
    slot: int,
    is_one_row: bool,
    auto_refine: bool,
    records: Matrix,
    summaries: Matrix,
    step: tuple[TaskFits, Vector, Sums, Vector, float, float],
    work: Vector,
) -> int:
    """Put the task's new summary in place of its old one, in one pass over A.

    `step` is its fit, its facts, the sums, the schedule's counters, the typical noise and the intercept's ridge.
    """
    (fits, facts, sums, counters, typical_noise, ridge), own = step, summaries[slot]
    (rows, d), is_tame = sums.b.shape, facts[IS_WILD] == 0.0
    if facts[WAS_COUNTED]:
        note_subtraction(sums)
    else:
        fill(own, 0.0)
    old = open_summary(own, d, rows - 1)
    new = open_summary(fits.summaries[0], d, rows - 1)
    for i in range(rows):
        _exchange(sums.b[i], old.code[i], old.g, new.code[i] if is_tame else 0.0, new.g)
        for j in range(i + 1):
            pair = triangle(i) + j
            moment = new.code[i] * new.code[j] + new.spread[pair] if is_tame else 0.0
            _exchange(sums.blocks[pair], old.code[i] * old.code[j] + old.spread[pair], old.D, moment, new.D)
    copy(fits.summaries[0], own)
    signs, work = take_matrix(work, 1, 2)
    novelty, work = take(work, 1)
    signs[0, 0], signs[0, 1] = fits.states[0, SURPRISE], math.log(own[NOISE] / typical_noise)
    novelty[0] = facts[ADDED] / records[slot, WEIGHT] if is_tame else 0.0
    if note_signs(counters, signs, novelty, auto_refine):
        return CALIBRATE
    if facts[WAS_COUNTED] and has_lost_digits(sums, ridge):
        return SUM_AFRESH
    may_wait = is_one_row and is_tame and not facts[WAS_WILD]
    return NOTHING_MORE if may_wait and not note_unsolved(counters, facts[ADDED] + facts[FADED]) else SOLVE
