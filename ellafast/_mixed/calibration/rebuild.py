"""From the tasks' data to a new model: all of a calibration but its passes."""

from typing import NamedTuple

import numpy as np

from ..._input.checks import NO_NUMBERS
from ..._input.design import raise_for
from ..._runtime.limits import check_sizes
from ..._runtime.memory import zeros
from ..._runtime.status import NOT_FINITE
from ..._store.ranges import EXPOSURE, GRAIN, pooled_grain
from ..._store.records import HEADER, ROWS, WEIGHT
from ..._store.rows import COUNT
from ..._store.tasks import TaskStore
from ..families import Target
from ..grounds import BEHIND, Grounds, Past
from ..layout import ERROR_SUMS, NOISE, SURPRISE, Fences, Prior, Skew, summary_width
from ..model import MixedModel, shared_layout
from ..options import Options
from ..plan import DataPlan
from ..predict.average import note_lift
from ..schedule import SIGN_RANGE
from ..tasks.effects import numbers_needed
from ..tasks.prior import as_certain, first_prior, in_time
from ..tasks.shards import Overflow, Shard, Shards
from ..terms.term import Term, learning
from .fences import find_fences, open_fences
from .kernels.screen import CENTRE, FARTHEST, LOWEST, POOLED, SPREAD, WITHIN, pool_columns
from .parameters import parameter_fits
from .passes import PASSES, Tick, choose_sample, learn_priors
from .scaling import find_scaling, with_mixing

_SPARSE = 3.0  # events in a task's row, as its mean and variance have it


class Draft(NamedTuple):
    """What a calibration starts from. No model owns its terms."""

    plan: DataPlan
    seed: int
    data: TaskStore
    terms: dict[str, Term]
    seen: float = 0.0  # the weight of all rows so far, undecayed
    has_all_rows: bool = True  # false where stand-ins hold some
    priors: list[Prior] | None = None  # that the trees were grown beside
    past: Past | None = None


def check_plan(plan: DataPlan, max_components: int) -> None:
    k = min(max_components, plan.d)
    check_sizes(plan.d, k + 1, len(plan.labels) * numbers_needed(plan.d, k), "max_components + 1")


def _target(plan: DataPlan, store: TaskStore, tame: np.ndarray, weight: float, pooled: np.ndarray) -> Target:
    grain, exposure = 1.0, 1.0
    if plan.family.has_amounts:
        amounts = store.table("amounts")[tame]
        grains = np.sort(amounts[amounts[:, GRAIN] > 0, GRAIN])
        # The finest few are left out, lest one task in other units take the floor from under all dispersions.
        grain, exposure = pooled_grain(grains[len(grains) // 20 :]), float(amounts[:, EXPOSURE].sum() / weight)
    # Tasks of one row show no spread of their own. What lies between them is then more safely taken for noise.
    alone = np.count_nonzero(store.table("records")[:, ROWS] == 1) / len(tame)
    within = max(pooled.item(WITHIN, -1), (alone * pooled.item(SPREAD, -1)) ** 2)
    return Target(
        weight, pooled.item(CENTRE, -1), within, grain, exposure, 0 if plan.classes is None else len(plan.classes)
    )


def screen(plan: DataPlan, store: TaskStore) -> tuple[list[Prior], Fences, np.ndarray]:
    """The priors to start from, the fences, and which tasks are not wild."""
    records, ranges, shared = store.table("records"), store.table("ranges"), plan.shared_features()
    low, high = find_fences(records, ranges)
    derived = slice(plan.schema.shown, -1)  # a time has its own checks, and curves and waves are bounded
    low[derived], high[derived] = -FARTHEST, FARTHEST
    marks, pooled = np.empty(len(records)), np.empty((POOLED, plan.d))
    weight = pool_columns(records, ranges, low, high, marks, pooled)
    if 2 * np.count_nonzero(marks) > len(marks):  # many columns, each with a few
        low, high, _ = open_fences(low)
        weight = pool_columns(records, ranges, np.inf * low, np.inf * high, marks, pooled)
    (scaling, slack, rare), tame = find_scaling(pooled, weight, ranges), marks == 0
    if plan.curves:  # a column whose line they replace is as a constant, which may take any value
        replaced = plan.curves.replaced(plan.schema)
        scaling.scale[replaced], slack[replaced] = 0.0, FARTHEST
    if plan.clock:
        scaling.scale[derived], slack[derived], rare[derived] = 0.0, FARTHEST, 0.0
    scaling = with_mixing(scaling, records, tame, shared)
    scaling, noise = plan.family.with_units(scaling, target := _target(plan, store, tame, weight, pooled))
    edges = (pooled[LOWEST:, -1] - scaling.origin) / scaling.unit
    has_terms = plan.groupings or plan.curves is not None
    skew = Skew(edges.item(0), edges.item(1), NO_NUMBERS, least_error=plan.family.least_error if has_terms else 0.0)
    priors = [first_prior(plan.family, label, scaling, noise, skew, shared, rare) for label in plan.labels]
    priors = [prior._replace(parameters=plan.family.first_parameters(target)) for prior in priors]
    if plan.clock:
        means, variances = records[tame, HEADER + plan.d - 1], records[tame, -1]
        traits = plan.family.traits_in_time(plan.traits, bool(np.mean(means * means <= _SPARSE * variances) > 0.5))
        priors = [in_time(prior, traits) for prior in priors]
    return priors, Fences(low, high, slack), tame


def _fit_everyone(
    plan: DataPlan, store: TaskStore, shards: Shards, priors: list[Prior], is_fresh: np.ndarray, tick: Tick
) -> np.ndarray:
    """Give the store new summaries and stand-ins. Returns the tasks' signs."""
    count, signs = len(store), np.zeros((2, len(store)))
    for h, prior in enumerate(priors):
        store.replace(**{f"summaries{h}": zeros((count, summary_width(plan.d, len(prior.basis) - 1)))})
    plan.keeping.renew(store)
    for slots, fits in zip(shards.slots, shards.map(Shard.finish, list(map(as_certain, priors)))):
        for h, (fit, prior) in enumerate(zip(fits, priors)):
            store.table(f"summaries{h}")[slots] = fit.summaries
            signs[0, slots] += fit.states[:, SURPRISE]
            signs[1, slots] += np.log(fit.summaries[:, NOISE] / prior.typical_noise)
        for name, fit in zip(plan.keeping.lasting, fits):
            store.table(name)[slots[is_fresh[slots]]] = fit.stand_ins[is_fresh[slots]]
        tick(len(slots) / count)
    plan.keeping.let_go(store)
    return np.minimum(np.maximum(signs / len(priors), SIGN_RANGE[0]), SIGN_RANGE[1])


def calibrated(draft: Draft, options: Options, remote: Shards | None = None) -> MixedModel:
    """A model of the draft's tasks, whose tables are not written to. `remote` holds their rows, if it does not."""
    plan, terms, store = draft.plan, draft.terms, draft.data.alias()
    check_plan(plan, options.max_components)
    count, weights = len(store), store.table("records")[:, WEIGHT]
    priors, fences, tame = screen(plan, store)
    if draft.past and draft.past.weight:
        priors = [priors[0]._replace(parameters=draft.past.parameters)]
    store.replace(errors=zeros((count, ERROR_SUMS)))
    store.replace(wild=1.0 * ~tame[:, None], **{name: store.table(name).copy() for name in plan.term_tables})
    everyone = sample = remote or plan.shards(store, np.arange(count, dtype=np.int64), options.threads)
    timed_rows = store.table("records")[:, ROWS].mean() if plan.clock and draft.has_all_rows else 0.0
    chosen, last_share = choose_sample(weights * tame, plan.d, draft.seed, bool(learning(terms)), timed_rows), 0.0
    if not chosen.all():
        sample = remote.select(chosen) if remote else plan.shards(store, np.flatnonzero(chosen), options.threads)
        last_share = 3 * count / (3 * count + PASSES * chosen.sum())
    # A task without new rows keeps its stand-in as it is, unless other terms have moved under it.
    is_fresh = np.ones(count, bool) if remote or terms or not store.has_rows else store.table("extents")[:, COUNT] > 0

    for term in terms.values():
        term.join(terms)

    def attach(shards: Shards) -> None:
        for name, term in terms.items():
            term.attach(shards, plan.at[name], store, priors[0].scaling)

    try:
        with options.progress() as tick:
            found = (
                term.refit(sample, plan.at[name], store, priors, draft.has_all_rows) for name, term in terms.items()
            )
            refits = [refit for refit in found if refit]
            refits += (own := parameter_fits(sample, plan.family, draft.priors or priors, draft.past))
            attach(sample)
            priors = learn_priors(
                sample,
                plan.fitted_as,
                priors,
                refits,
                options.max_components,
                lambda share: tick(share * (1 - last_share)),
                draft.priors,
            )
            for refit in refits:
                refit.finish(list(map(as_certain, priors)))
            if everyone is not sample:
                for refit in refits:
                    refit.extend(everyone)
                attach(everyone)
            signs = _fit_everyone(plan, store, everyone, priors, is_fresh, lambda share: tick(share * last_share))
    except Overflow as error:
        raise_for(NOT_FINITE, store.index.ids[error.args[0]], {})
    for refit in refits:
        refit.note_fits(everyone)
    store.shared = np.zeros(shared_layout(priors).size)
    grounds = Grounds.fresh(own[0].evidence, plan.keeping.drops_rows) if own else Grounds()
    model = MixedModel(plan, draft.seed, store, priors, fences, terms, grounds)
    if own and (model.scaling.centre[-1] or not plan.family.has_amounts):  # zeros alone tell nothing of them
        model.views["parameters/tallies"][BEHIND] = own[0].weight
    for effects, prior in zip(model.effects, priors):
        effects.basis[:] = prior.basis  # where conjugate gradients start
    growth_due = min([1.0, *(term.growth_due() for term in terms.values() if not plan.keeping.drops_rows)])
    model.schedule.restart(draft.seen, count, weights.sum(), signs @ tame / np.count_nonzero(tame), growth_due)
    model.sum_afresh()
    note_lift(model)
    return model
