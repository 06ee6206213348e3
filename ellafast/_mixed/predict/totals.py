"""Intervals for weighted sums of rows. Their variance is summed exactly, and their shape is taken from the loss."""

import numpy as np
from scipy.special import gammaincinv, ndtri, stdtrit

from ..._input.ids import Groups
from ..families import Family, LogLink, Posteriors
from ..tasks.doubts import Factors
from .joint import Query, joint_of
from .moments import chance_bounds, moments_of
from .rows import pooled_freedom


def _of_amounts(means: np.ndarray, doubts: np.ndarray, noises: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """With the sum's two moments: a gamma where noise makes the variance, a lognormal where doubt does, or between."""
    variances = doubts + noises + 1e-300
    spreads, shares = np.clip(variances / (means**2 + 1e-300), 1e-12, 1e12)[:, None], (doubts / variances)[:, None]
    logs = np.log1p(spreads)
    gamma, lognormal = spreads * gammaincinv(1 / spreads, levels), np.exp(ndtri(levels) * np.sqrt(logs) - logs / 2)
    return means[:, None] * gamma ** (1 - shares) * lognormal**shares


def _of_rows(family: Family, scores: list[Posteriors], asked: tuple[int, float, bool]) -> np.ndarray:
    """A row alone has its own distribution."""
    label, coverage, noise = asked
    levels = np.array([1 - coverage, 1 + coverage]) / 2
    if not family.of_classes:
        return (family.quantiles if noise else family.mean_quantiles)(scores[0], levels)
    return (
        1.0 * (1 - family.expected(scores)[:, [label]] < levels)
        if noise
        else chance_bounds(family, scores, label, coverage)
    )


def total_bounds(
    query: Query, wide: list[Posteriors], groups: Groups, weights: np.ndarray, asked: tuple[int, float, bool]
) -> np.ndarray:
    """As (groups, 2). `wide` are the scores, widened and averaged. `asked` has a class, a coverage, and noise."""
    (model, _, _, scores), (label, coverage, noise), first = query, asked, wide[0]
    family, runs, count = model.family, (groups.starts, groups.order), len(groups.starts) - 1
    owners, tasks, levels = groups.spread(np.arange(count)), query.tasks(), np.array([1 - coverage, 1 + coverage]) / 2

    def summed(values: np.ndarray) -> np.ndarray:
        return np.bincount(owners, values, count)

    def by_task(loadings: np.ndarray, out: np.ndarray) -> np.ndarray:
        keys = tasks.spread(np.arange(len(tasks.keys), dtype=np.int64))[:, None]
        Factors(keys, loadings[:, None], len(tasks.keys)).add_variances(np.ones(len(keys)), runs, out)
        return out

    moments, expected = moments_of(family, wide, label), family.expected(wide)
    means, sizes = summed(weights * (expected[:, label] if family.of_classes else expected)), np.abs(weights)
    doubts, noises = (
        by_task(weights * np.sqrt(moments.bends), np.zeros(count)),
        noise * summed(sizes**2 * moments.noises),
    )
    for h, slopes in enumerate(moments.slopes):
        joint, stretches = joint_of(query, h), np.sqrt(wide[h].variances / (scores[h].variances + 1e-300))
        for doubt in (*joint.own, *joint.shared):
            doubt.add_variances(weights * slopes * stretches, runs, doubts)

    reaches = ndtri(levels)
    if family.traits.is_quadratic:  # each task's noise is estimated apart, so their degrees of freedom add up
        freedom = (
            summed(sizes * first.groups.spread(first.freedom))
            * summed(sizes)
            / (by_task(sizes, np.zeros(count)) + 1e-300)
        )
        reaches = stdtrit(np.clip(freedom, 2.0, pooled_freedom(model))[:, None], levels)
    bounds = means[:, None] + np.sqrt(doubts + noises)[:, None] * reaches
    if isinstance(family, LogLink):
        for sign in (1, -1):
            at = np.flatnonzero(summed(sign * weights < 0) == 0)
            own = _of_amounts(np.abs(means[at]), doubts[at], noises[at], levels)
            if noise and family.takes_zero:  # it takes a few events before none at all is unlikely
                own[:, 0] *= means[at] ** 2 > -np.log(levels[0]) * noises[at]
            bounds[at] = sign * own[:, ::sign]
    elif not family.traits.is_quadratic:
        edges = (summed(side(weights, 0) * first.exposures)[:, None] for side in (np.minimum, np.maximum))
        bounds = bounds.clip(*edges)
    if noise and family.traits.is_discrete:
        at = summed(weights % 1) == 0
        bounds[at] = np.rint(bounds[at] / first.noise_unit) * first.noise_unit
    if len(rows := np.flatnonzero((summed(sizes > 0) == 1)[owners] & (sizes > 0))):
        bounds[owners[rows]] = np.sort(
            weights[rows, None] * _of_rows(family, [own.of_rows(rows) for own in wide], asked)
        )
    return bounds
