"""The answers of a mixed model: the population's coefficients with their errors, and each level's effect."""

from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from . import step
from .kernels.level_tables import ROOM, ROWS
from .kernels.read import inform_population
from .model import MixedModel
from .prior import MAX_TRUST
from .report import MixedReport
from .scaling import in_user_units, unmixed
from .shards import LocalShards, flattenings
from .terms.level_fit import added_doubt, system_of_all_rows
from .terms.levels import Levels


def _level_doubt(model: MixedModel, h: int, tame: np.ndarray) -> tuple[np.ndarray, float]:
    """What the levels' uncertainty adds to the covariance of m, and the degrees of freedom behind that."""
    prior, levels = model.effects[h].for_learning, model.terms.get("levels")
    doubt = np.zeros((model.plan.d,) * 2)
    if not isinstance(levels, Levels) or not len(tame):
        return doubt, np.inf
    counts = np.array([max(np.count_nonzero(table[:, ROOM + 2 * h]), 1) for table in levels.tables])
    on_mean = levels.variances[h] / model.scaling.unit**2 / counts
    if not model.plan.stand_ins:
        shards = LocalShards([step.settled_shard(model, model.store, tame)], 1)
        doubt = added_doubt(levels, system_of_all_rows(levels, shards, model.plan.at["levels"]), h, prior)
    elif len(levels.doubt):
        doubt = levels.doubt[h].reshape(doubt.shape)
    else:  # without the rows, only the intercept's share can be told
        doubt[-1, -1] = on_mean.sum()
    return doubt, on_mean.sum() ** 2 / (on_mean**2 / np.maximum(counts - 1, 1)).sum()


def _contrasts(model: MixedModel) -> np.ndarray:
    """The rows cannot tell a category's levels from the intercept, so each is put against their mean over rows."""
    moved, columns = np.eye(model.plan.d), np.array([source.column for source in model.plan.sources()])
    for c in model.schema.levels:
        own = np.flatnonzero(columns == c)
        moved[np.ix_(own, own)] -= model.scaling.centre[own, None]
        moved[own, -1] = model.scaling.centre[own]
    return moved


def _coefficients(model: MixedModel, h: int) -> tuple[np.ndarray, ...]:
    """In the user's units: the estimates, their standard errors and degrees of freedom, and the tasks' spread."""
    effects, scaling, tame, d = model.effects[h], model.scaling, np.flatnonzero(model.tame()), model.plan.d
    prior, flat, count = effects.for_learning, effects.prior.traits.intercept_ridge, len(tame)
    precision, pulls = flat * np.eye(d), np.empty((count, d))
    records, excess = model.store.table("records")[tame], np.zeros(d)
    inform_population(records, model.summaries(h)[tame], prior, precision, pulls, excess, effects.work)
    inverse, (doubt, level_freedom) = np.linalg.inv(precision), _level_doubt(model, h, tame)
    # Where m is shrunk for the sake of prediction, one Newton step takes the ridge off.
    mean = prior.basis[0] + (inverse + doubt) @ ((prior.ridge[0] - flat) * prior.basis[0])
    # Under a log link a task's mode is the log of its mean rate, which is above its mean log rate.
    mean -= prior.traits.variance_slope * inverse @ excess
    to_user = in_user_units(unmixed(np.eye(d), scaling), scaling, with_origin=False) @ _contrasts(model)

    def variances(covariance: np.ndarray) -> np.ndarray:
        return np.maximum(np.einsum("ia,ij,ja->a", to_user, covariance, to_user, optimize=True), 0)

    own, added, varies = variances(inverse), variances(doubt), prior.psi > 0
    if count > 1:  # the prior leans each variance on the others, so the tasks' own scatter gets an equal say
        scatter = (((pulls - pulls.mean(axis=0)) @ inverse @ to_user) ** 2).sum(axis=0) * count / (count - 1)
        own = np.where(varies & (not model.plan.groupings), (own + scatter) / 2, own)
    freedom = np.where(
        varies & (count > 1), max(count - 1, 1), max(prior.pooled_dof, 1) if model.family.has_noise else 1e9
    )
    freedom = (
        (own + added + 1e-300) ** 2 / (own**2 / freedom + added**2 / level_freedom + 1e-300) if added.any() else freedom
    )
    spread = variances(np.diag(prior.psi) + prior.basis[1:].T @ prior.basis[1:])
    estimates = in_user_units(unmixed(mean[None], scaling), scaling)[0] @ _contrasts(model)
    # A constant column's coefficient has no meaning, and a shared one has no spread.
    meaning = np.append(np.where(scaling.scale[:-1] > 0, 1.0, np.nan), 1.0)
    errors, spread = np.sqrt(own + added) * meaning, np.where(varies, np.sqrt(spread), 0.0) * meaning
    if model.family.couples_classes:
        # The fit averages over a class's own uncertainty. Its rivals have as much, which flattens the scores further.
        # That is a rough correction, so its size also counts as error.
        blur = max(2 * excess[-1] / precision[-1, -1], 0.0)
        stretch = np.divide(*flattenings(np.array([blur, 2 * blur])))
        errors = np.hypot(stretch * errors, (stretch - 1) * estimates)
        estimates, spread = stretch * estimates, stretch * spread
    return estimates, errors, np.maximum(freedom, 1), spread


def _estimates(model: MixedModel, h: int) -> list[np.ndarray]:
    """As `_coefficients`, with the levels of wide categories, and the intercept first."""
    report = MixedReport(model)
    of_levels = (*report.wide_levels(h), 1e9, 0.0)
    return [
        np.roll(report.with_wide(values[None], wide)[0], 1) for values, wide in zip(_coefficients(model, h), of_levels)
    ]


def _task_gaps(model: MixedModel, h: int) -> np.ndarray:
    """How far each task's coefficients lie from their mean, in the order of `_estimates`."""
    report = MixedReport(model)
    thetas = report.standardised_thetas(h)[model.tame()]
    gaps = in_user_units(thetas - thetas.sum(axis=0) / max(len(thetas), 1), model.scaling, with_origin=False)
    return np.roll(report.with_wide(gaps @ _contrasts(model), 0.0), 1, axis=1)


def _against_all_classes(model: MixedModel, h: int) -> list[np.ndarray]:
    """Adding to all scores of a softmax changes nothing, so only a class's distance from their mean has a meaning."""
    estimates, errors, freedom, spread = np.stack([_estimates(model, c) for c in range(len(model.effects))], axis=1)
    classes, gaps = len(estimates), np.array([_task_gaps(model, c) for c in range(len(estimates))])
    contrast, tasks = np.eye(classes)[h, :, None] - 1 / classes, max(gaps.shape[1], 1)
    # Each class takes the others as known, so spread that they share is put on some of them, or missed. What the
    # tasks' own coefficients show is free of that, and only the rest is taken from the prior.
    shown = ((gaps[h] - gaps.mean(axis=0)) ** 2).sum(axis=0) / tasks
    hidden = np.maximum(spread**2 - (gaps**2).sum(axis=1) / tasks, 0) * classes / (classes - 1)
    variance = shown * spread.any(axis=0) + (contrast**2 * hidden).sum(axis=0)
    parts = contrast**2 * (np.maximum(errors**2 - spread**2 / tasks, 0) + variance / tasks / (1 - 1 / classes)) + 1e-150
    return [
        (contrast * estimates).sum(axis=0),
        np.sqrt(parts.sum(axis=0)),
        parts.sum(axis=0) ** 2 / (parts**2 / freedom).sum(axis=0),
        np.sqrt(variance),
    ]


def population_table(model: MixedModel, h: int, coverage: float) -> dict[str, Any]:
    report, schema, prior = MixedReport(model), model.schema, model.effects[h].prior
    estimate, se, freedom, sd = (_against_all_classes if model.family.couples_classes else _estimates)(model, h)
    reach, noise = se * stdtrit(freedom, (1 + coverage) / 2), np.nan
    if model.family.has_noise:  # the mean of the log-normal, where tasks differ in noise
        noise = (
            prior.typical_noise * model.scaling.noise_unit * np.exp(1 / prior.trust if prior.trust < MAX_TRUST else 0)
        )
    levels: Any = model.terms.get("levels")
    others = np.sqrt([*(levels.variances[h, g] for g in range(len(schema.groups))), noise])
    names = ["intercept", *report.feature_names(), *(f"group[{schema.name(c)}]" for c in schema.groups), "noise"]
    columns = {"estimate": estimate, "se": se, "lower": estimate - reach, "upper": estimate + reach}
    columns = {name: np.append(values, np.full(len(others), np.nan)) for name, values in columns.items()}
    return {"term": names, **columns, "sd": np.append(sd, others)}


def group_table(model: MixedModel, g: int, h: int, coverage: float) -> dict[str, Any]:
    levels: Any = model.terms["levels"]
    rows, ids = levels.tables[g][:, ROWS], levels.stores[g].index.ids
    present = np.flatnonzero(rows)
    effect, se = (values[present] for values in levels.posteriors(g, h))
    reach, table = (
        se * ndtri((1 + coverage) / 2),
        {"level": [ids[at] for at in present], "rows": rows[present].astype(np.int64)},
    )
    return table | {"effect": effect, "se": se, "lower": effect - reach, "upper": effect + reach}
