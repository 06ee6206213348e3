"""The levels' slopes in the step of a model with a clock. Their covariances are held.

A task's summary has all that it tells its homes, so those learn from how that changes, and the task's filter then
catches up with them. Any other level learns first, from how far the new rows are from their forecasts.
"""

import numpy as np

from ..._input.checks import NO_INTEGERS, NO_NUMBERS
from ..._input.design import Design, raise_for
from ..._jit.kernel import unchecked
from ..._runtime.memory import own_scratch
from ..._runtime.status import NOT_FINITE
from ..families.log_link import lifts_of
from ..layout import NOTHING, TaskData, TaskFits
from ..model import MixedModel
from ..predict.rows import score_groups
from ..tasks.kernels.read import ITS_NOISE, RowGroups
from ..tasks.shards import Overflow, Shard
from ..terms.levels.sloped_rosters import SlopedRosters
from ..terms.levels.stream import fade_unkept
from ..terms.levels.table_kernels import WEIGHT, renew_homes
from ..terms.levels.tables import home_effects, keys_of
from ..terms.paths.kernels.sites import FIRMNESS, SITE, TARGET, renew_sites
from ..terms.paths.kernels.slopes import lower_targets
from ..terms.term import Part

_LEAST_DECAY = 1e-100  # at zero, rows would be uncounted too


def _fits_of(model: MixedModel, slots: np.ndarray) -> list[TaskFits]:
    """From the tasks' filters as they are."""
    data = TaskData(NOTHING, NOTHING, NO_INTEGERS, NOTHING, NO_NUMBERS, NO_NUMBERS, -1)
    shard = Shard(model.plan.fitted_as, slots, data, [])
    shard.whitened = {h: model.store.table(f"whitened{h}")[slots] for h in range(len(model.priors))}
    try:
        return shard.settle(model.certain_priors)
    except Overflow as error:
        raise_for(NOT_FINITE, model.store.index.ids[error.args[0]], {})


class SlopeStep:
    """Of one call, whose tasks are open and have these slots. Its methods run in the order in which they stand."""

    def __init__(
        self, model: MixedModel, levels: SlopedRosters, design: Design, slots: np.ndarray, decay: float
    ) -> None:
        """Before the tasks' rows decay."""
        self.model, self.store, self.levels, self.design, self.slots = model, model.store, levels, design, slots
        (_, _, starts, order), count = design.groups, len(design.y)
        self.rows = order if len(order) else np.arange(count)  # task after task, without those of no weight
        self.owners = np.repeat(np.arange(len(slots)), np.diff(starts))
        self.weights = design.weights[self.rows] if len(design.weights) else np.ones(count)
        if decay < 1:
            known = levels.read(design.X, design.groupings, slots, self.store).columns
            fade_unkept(levels, known, design, self.store, slots, max(decay, _LEAST_DECAY))
        if not decay:
            levels.release(self.store, slots, model.certain_priors)

    def offsets(self, parts: list[Part], rivals: list[np.ndarray]) -> list[np.ndarray]:
        """Once the rows are checked. By linear model, what the filters are to take off each."""
        levels, X, columns = self.levels, self.design.X, parts[0].columns
        self.is_tame, placed = self.store.table("wild")[self.slots, 0] == 0, columns[self.rows]
        keys = keys_of(placed, 0, levels.count)
        np.add.at(levels.table[:, WEIGHT], keys[keys >= 0], self.weights[(keys >= 0).nonzero()[0]])
        self._renew_homes(placed)
        is_away = (self.homes <= 0) & self.is_tame[:, None] & levels.slopes.varying.any(axis=1)
        if (is_away := is_away[self.owners] & (placed >= 0)).any():
            self._teach_away(parts, rivals, np.where(is_away, placed, -1.0))
        tasks, scores = np.full(len(X), -1, np.int64), levels.scores(self.store)
        tasks[self.rows] = self.slots[self.owners]
        self.taken = [scores.of(h, X, columns, tasks) for h in range(len(self.model.priors))]
        return [own + rivals[h] if rivals else own for h, own in enumerate(self.taken)]

    def _renew_homes(self, placed: np.ndarray) -> None:
        """A task stays as far behind its homes as it was."""
        levels, table, count = self.levels, self.store.table("homes"), self.levels.count
        homes = table[self.slots]
        self.had_homes = homes[:, :count] > 0
        unchecked(renew_homes)(placed, self.design.groups.starts, 0, count, False, homes)
        for h, first in enumerate(range(count, homes.shape[1], levels.width)):
            now = home_effects(levels.table, homes, count, h, levels.width)
            homes[:, first : first + levels.width] = now - levels.risen(self.store, self.slots, h)
        table[self.slots], self.homes = homes, homes[:, :count]

    def _teach_away(self, parts: list[Part], rivals: list[np.ndarray], placed: np.ndarray) -> None:
        model, design, levels, rows = self.model, self.design, self.levels, self.rows
        groups, (origin, unit, noise_unit) = RowGroups(self.slots, *design.groups[2:]), model.scaling[3:]
        outs, X = score_groups(model, model.plan.features(design.X), groups, parts, True)[0], design.X[rows]
        exposures, loadings = design.exposures[rows] if len(design.exposures) else 1.0, levels.slopes.loadings(X)
        groupings = np.flatnonzero((placed >= 0).any(axis=0)).tolist()
        for h, (out, prior) in enumerate(zip(outs, model.certain_priors)):
            noises, variances = noise_unit * out.tasks[self.owners, ITS_NOISE], unit**2 * out.variances[rows]
            doubts = [levels.contributions(g, h, X, placed[:, g])[1] * (placed[:, g] >= 0) for g in groupings]
            lifts = lifts_of(variances - sum(doubts)) * (prior.traits.mode_bias != 0)
            means, sites = origin + unit * out.means[rows] - lifts, np.zeros((SITE, len(rows)))
            outcomes = design.y[rows], exposures, self.weights, rivals[h][rows] if rivals else 0.0, noises, 1.0
            renew_sites(prior, np.array(np.broadcast_arrays(*outcomes)), means, variances, sites, own_scratch(64))
            misses, noises = sites[TARGET] - means, noises / (sites[FIRMNESS] * self.weights)
            for g, doubt in zip(groupings, doubts):
                own = np.flatnonzero(placed[:, g] >= 0)
                slots, along = placed[own, g].astype(np.int64), loadings[own]
                weighted = along / (noises + np.maximum(variances - doubt, 0.0))[own, None]
                effects = levels.split(levels.tables[g])[0][:, h]
                before, pulls = effects[slots], weighted * misses[own, None]
                levels.teach(self.store, g, h, slots, pulls, weighted[:, :, None] * along[:, None])
                misses[own] -= ((effects[slots] - before) * along).sum(axis=1)

    def restore_sites(self, rows: np.ndarray, places: np.ndarray) -> None:
        """Of these rows of the call, at their places in the store. A site is for the score with its slopes."""
        for columns, taken in zip(self.model.paths.columns, self.taken):
            self.store.arena.array[places, columns.site + TARGET] += taken[rows]

    def teach_homes(self) -> None:
        """Once the filters have the rows, and before the tasks' summaries are made again."""
        model, levels, store, slots = self.model, self.levels, self.store, self.slots
        tame, homes, heads = slots[self.is_tame], self.homes[self.is_tame], range(len(model.priors))
        if (homes[:, levels.slopes.varying.any(axis=1)] > 0).any():
            had = self.had_homes[self.is_tame].T[:, :, None]
            for h, prior, fits in zip(heads, model.certain_priors, _fits_of(model, tame)):
                old, new = (levels.told_by(own, prior) for own in (model.summaries(h)[tame], fits.summaries))
                levels.teach_homes(store, h, tame, homes, new[0] - had * old[0], new[1] - had[..., None] * old[1])
        for h in heads:
            risen, first = levels.risen(store, slots, h), levels.count + h * levels.width
            slopes = risen @ levels.slopes.on_centred(model.scaling.centre)
            lower_targets(model.paths.timelines(h, store), slots, slopes, own_scratch(model.plan.d + 8))
            now = home_effects(levels.table, store.table("homes")[slots], levels.count, h, levels.width)
            store.table("homes")[slots, first : first + levels.width] = now
