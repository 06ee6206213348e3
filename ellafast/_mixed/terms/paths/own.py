"""The tasks' own paths in a shard, under given shared ones. Its notes hold their "rows" and their "heads"."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ...._jit.kernel import unchecked
from ...._linalg.solvers import task_work_size
from ...._runtime.memory import own_scratch
from ...layout import Prior
from ...tasks.kernels.sweep import ENCODE, SETTLE
from ...tasks.shards import Shard
from ..levels.sloped_rosters import SlopeScores
from .kernels.read import believe
from .kernels.series import AT
from .kernels.sites import FIRMNESS, SITE, TARGET
from .kernels.state import Bank
from .parts import gained_over
from .rows import Head, TimedRows

if TYPE_CHECKING:
    from .paths import Paths

_SITE_ROUNDS = 5  # for tasks that no passes have run on
_TYPICAL_EVENTS, LEAST_DISPERSION = 5.0, 0.25


def open_rows(shard: Shard, paths: "Paths", priors: list[Prior], counted: np.ndarray | None = None) -> TimedRows:
    """With their first sites. By default, all count that lie within the clock's span."""
    rows, clock = shard.data.rows, paths.clock
    if counted is None:
        counted = clock.spans(clock.steps(rows, len(priors[0].psi) - 2 - clock.features))
    timed = TimedRows(rows, shard.data.starts, counted, clock, paths.at, priors[0])
    shard.notes = shard.notes | {
        "rows": timed,
        "order": timed.order,
        "heads": timed.first_heads(priors, paths.dispersion),
    }
    return timed


def set_head(shard: Shard, h: int, head: Head) -> None:
    heads = shard.notes["heads"]
    shard.notes = shard.notes | {"heads": [*heads[:h], head, *heads[h + 1 :]]}


def sloped_part(shard: Shard, h: int, prior: Prior, slopes: SlopeScores | None) -> Any:
    """What the slopes of their levels add to the shard's rows."""
    rows = shard.notes["rows"]
    return slopes.of(h, rows.features, rows.levels, shard.slots[rows.owners], prior.scaling.centre) if slopes else 0.0


def refilter(
    shard: Shard, h: int, bank: Bank, prior: Prior, common: np.ndarray, traces: bool = True, sloped: Any = 0.0
) -> None:
    head, whitened = shard.notes["rows"].filter(shard.notes["heads"][h], bank, prior, common, traces, sloped)
    set_head(shard, h, head)
    shard.whitened = shard.whitened | {h: whitened}


def form_beliefs(shard: Shard, h: int, prior: Prior, mode: int = ENCODE) -> np.ndarray:
    """After a sweep in this mode. Returns what the shard's tasks tell of m."""
    summaries, d = shard.fit(h, mode, prior).summaries, len(prior.psi)
    beliefs, precision = np.empty((len(summaries), 1 + d + d * d)), np.zeros((d, d))
    unchecked(believe)(summaries, prior, beliefs, precision, own_scratch(task_work_size(d, len(prior.basis))))
    set_head(shard, h, shard.notes["heads"][h]._replace(beliefs=beliefs))
    return precision


def measure_dispersions(shard: Shard, prior: Prior, common: np.ndarray, typical: float) -> np.ndarray:
    """Of sparse counts. Each leans on the typical one. Returns two sums, whose ratio is a better typical one."""
    head = shard.notes["heads"][0]
    squares, events = shard.notes["rows"].scatter(head, common, prior.scaling.noise_unit)
    shares = 1 / (events + _TYPICAL_EVENTS * typical)
    own = np.maximum(shares * (squares + _TYPICAL_EVENTS * typical * typical), LEAST_DISPERSION)
    set_head(shard, 0, head._replace(dispersions=own))
    return np.array([shares @ squares, shares @ events])


def resmooth(shard: Shard, h: int, prior: Prior, common: np.ndarray) -> np.ndarray:
    """Renew the scores and the sites. Returns the evidence on the bank's variances, and then the two for the noise."""
    rows, heads = shard.notes["rows"], list(shard.notes["heads"])
    head, noises = heads[h], heads[h].beliefs[rows.owners, 0]
    residuals, variances, evidence = rows.smooth(head, prior, common)
    precisions = rows.weights * head.sites[FIRMNESS]
    if not prior.traits.is_quadratic:
        heads[h] = head._replace(scores=head.sites[TARGET] - residuals)
        if len(prior.parameters):
            left = np.maximum(1 - np.minimum(rows.weights, 1) * head.sites[FIRMNESS] * variances, 1e-6)
            heads[h] = heads[h]._replace(left_out=np.array([head.sites[TARGET] - residuals / left, variances / left]))
        set_head(shard, h, heads[h]._replace(sites=rows.sites_for(h, prior, heads, noises, variances * noises)))
    on_noise = (precisions * residuals) @ (residuals / noises), rows.weights.sum() - precisions @ variances
    return np.append(evidence, on_noise)


def fit_under(
    shard: Shard, paths: "Paths", priors: list[Prior], slopes: SlopeScores | None, counted: np.ndarray | None = None
) -> None:
    """Filter a shard's tasks under the shared paths and slopes as they stand. Only what `results` needs is kept."""
    rows = open_rows(shard, paths, priors, counted)
    # With no groupings, the rows of a step share their value.
    steps, at = (rows.steps, slice(None)) if paths.at.groupings else (rows.times.distinct, rows.times.codes[:, AT])
    sloped = [sloped_part(shard, h, prior, slopes) for h, prior in enumerate(priors)]
    commons = [lines.common(rows.levels[: len(steps)], steps)[at] + own for lines, own in zip(paths.lines, sloped)]
    for left in range(0 if priors[0].traits.is_quadratic else _SITE_ROUNDS, -1, -1):
        for h, (prior, common) in enumerate(zip(priors, commons)):
            refilter(shard, h, paths.lines[h].own, prior, common, left > 0, sloped[h])
            if left:
                form_beliefs(shard, h, prior, SETTLE)
                if prior.traits.is_sparse:
                    measure_dispersions(shard, prior, common, paths.dispersion)
                resmooth(shard, h, prior, common)
    heads = [head._replace(filtered=None, scores=np.zeros(0)) for head in shard.notes["heads"]]
    shard.states, shard.notes = {}, {"order": rows.order, "heads": heads}


def results(shard: Shard, with_sites: bool) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
    """Each linear model's filters and whitened moments, and the stored rows' sites."""
    heads = shard.notes["heads"]
    sites = np.zeros((len(shard.data.rows) * with_sites, SITE * len(heads)))
    if with_sites:
        sites[shard.notes["order"]] = np.vstack([head.sites for head in heads]).T
    return [head.filters for head in heads], [shard.whitened[h] for h in range(len(heads))], sites


def open_with(shard: Shard, paths: "Paths", prior: Prior, asked: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A model's stored rows with their sites, and among them further rows, which the filter will only pass.

    Each task has its count of those. Returns each row's place among the stored ones and then the further.
    """
    rows, ends = shard.data.rows, np.repeat(shard.data.starts[1:], counts)
    places = np.insert(np.arange(len(rows)), ends, len(rows) + np.arange(len(asked)))
    rows, starts = np.vstack([rows, asked])[places], shard.data.starts + np.append(0, np.cumsum(counts))
    is_asked = places >= len(shard.data.rows)
    rows[is_asked, paths.at.site : paths.at.site + SITE * paths.heads] = 0.0
    # A path begins at its task's first row, whatever is asked.
    stamps = rows[:, len(prior.psi) - 2 - paths.clock.features]
    firsts = np.minimum.reduceat(np.where(paths.counted(rows), stamps, np.inf), starts[:-1])
    np.maximum(stamps, np.where(firsts < np.inf, firsts, -np.inf).repeat(np.diff(starts)), out=stamps)
    timed = TimedRows(rows, starts, is_asked | paths.counted(rows), paths.clock, paths.at, prior)
    heads = [timed.stored_head(rows, h, np.full(timed.tasks, paths.dispersion)) for h in range(paths.heads)]
    shard.notes = {"rows": timed, "heads": heads}
    return places[timed.order]


def look_back(
    shard: Shard, paths: "Paths", priors: list[Prior], slopes: SlopeScores | None, X: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """By linear model, the mean and variance of the tasks' part in rows with these features."""
    asked, out = np.zeros((len(X), shard.data.rows.shape[1])), np.empty((len(priors), len(X), 2))
    asked[:, : X.shape[1]] = X
    places = open_with(shard, paths, priors[0], asked, counts) - len(shard.data.rows)
    rows, is_asked = shard.notes["rows"], places >= 0
    early = rows.steps - np.where(
        is_asked, paths.clock.steps(X, X.shape[1] - 1 - paths.clock.features)[places * is_asked], rows.steps
    )
    for h, (prior, lines) in enumerate(zip(priors, paths.lines)):
        common = lines.common(rows.levels, rows.steps) + sloped_part(shard, h, prior, slopes)
        common[is_asked] = -prior.scaling.origin
        refilter(shard, h, lines.own, prior, common)
        form_beliefs(shard, h, prior, SETTLE)
        residuals, variances, _ = rows.smooth(head := shard.notes["heads"][h], prior, common)
        variances[early > 0] += gained_over(lines.own, early[early > 0])
        out[h, places[is_asked]] = np.column_stack([-residuals, variances * head.beliefs[rows.owners, 0]])[is_asked]
    return out
