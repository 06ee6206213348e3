"""The answers of a mixed model: the population's coefficients with their errors, and each level's effect."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import ndtri, stdtrit

from ..layout import Prior
from ..model import MixedModel
from ..tasks.kernels.noise import MAX_TRUST
from ..tasks.units import in_user_units, unmixed
from ..terms.levels.table_kernels import ROWS
from .population_mean import Mean, find_means, level_doubt
from .summary import MixedReport
from .thresholds import with_thresholds

_KNOWN = 1e9  # the degrees of freedom of a variance that is not estimated
_TINY = 1e-150  # its square is still above zero
# A class's table takes the work of all, so that is kept until the model's shared array changes.
_LATEST: WeakKeyDictionary[MixedModel, tuple[int, list["_Answers"]]] = WeakKeyDictionary()


class _Answers(NamedTuple):
    """Of one linear model."""

    rows: np.ndarray  # the estimates, their standard errors and degrees of freedom, and the tasks' spread
    covariance: np.ndarray  # between tasks, for all features and then the intercept


def _contrasts(model: MixedModel) -> np.ndarray:
    """The rows cannot tell a category's levels from the intercept, so each is put against their mean over rows."""
    moved, columns = np.eye(model.plan.d), np.array([source.column for source in model.plan.sources()])
    for c in model.schema.levels:
        own = np.flatnonzero(columns == c)
        moved[np.ix_(own, own)] -= model.scaling.centre[own, None]
        moved[own, -1] = model.scaling.centre[own]
    return moved


def _to_user(model: MixedModel, contrasts: np.ndarray) -> np.ndarray:
    return in_user_units(unmixed(np.eye(model.plan.d), model.scaling), model.scaling, with_origin=False) @ contrasts


def _coefficients(model: MixedModel, h: int, mean: Mean, contrasts: np.ndarray) -> np.ndarray:
    """In the user's units, with the intercept first: the estimates, and their variances and degrees of freedom from
    the tasks, the same from the levels, the variance between tasks, and the size of any bias."""
    prior, scaling, report, count = model.priors[h], model.scaling, MixedReport(model), len(mean.influences)
    to_user = _to_user(model, contrasts)
    (doubt, level_freedom), varies = level_doubt(model, h), (prior.psi > 0) & (count > 1)
    own, added, spread = (
        np.maximum(((M @ to_user) * to_user).sum(axis=0), 0) for M in (mean.covariance, doubt, mean.spread)
    )
    # The levels follow when the ridge comes off m.
    pull = (prior.ridge[0] - prior.traits.intercept_ridge) * prior.basis[0]
    estimates = mean.estimate + (doubt - model.paths.lines[h].doubt if model.paths else doubt) @ pull
    estimates = in_user_units(unmixed(estimates[None], scaling), scaling)[0] @ contrasts
    # A class's pulls and levels are centred over the classes, which takes this share of their variance.
    left = 1 - model.family.couples_classes / len(model.effects)
    freedom = np.where(varies, count - 1, max(prior.pooled_dof, 1) if model.family.has_noise else _KNOWN)
    if count > 1:
        squares = ((mean.influences - mean.influences.mean(axis=0)) @ to_user) ** 2
        scatter = squares.sum(axis=0) * count / (count - 1) / left
        if prior.skew.least_trust and model.family.has_noise:
            # Only the tasks' scatter knows their noises, and a long tail makes it less sure.
            steadiness = squares.mean(axis=0) / (squares.std(axis=0) + _TINY)
            own, freedom = scatter, np.minimum(2 * count * steadiness**2, count - 1)
        elif not model.plan.groupings:  # the prior leans each variance on the others, so the scatter gets an equal say
            own = np.where(varies, (own + scatter) / 2, own)
        elif model.schema.slopes and not (model.family.has_noise or model.family.of_classes):
            # Levels take up part of the scatter, so it can only add.
            own = np.where(varies, np.maximum(own, scatter), own)
    # A constant column's coefficient has no meaning. A shared one has no spread, and one task cannot show any.
    meaning = np.append(np.where(scaling.scale[:-1] > 0, 1.0, np.nan), 1.0)
    spread = np.where(prior.psi > 0, spread if count > 1 else np.nan, 0.0)
    effects, errors = report.wide_levels(h)
    rows = estimates, own * meaning, freedom, added / left, level_freedom, spread * meaning, mean.bias @ to_user
    wide = np.broadcast_arrays(effects, errors**2, _KNOWN, 0.0, _KNOWN, 0.0, 0.0)
    return np.roll(report.with_wide(np.array(np.broadcast_arrays(*rows)), np.array(wide)), 1, axis=1)


def _answers(model: MixedModel) -> list[_Answers]:
    contrasts, classes, means = _contrasts(model), len(model.effects), find_means(model)
    found = [_coefficients(model, h, mean, contrasts) for h, mean in enumerate(means)]
    estimates, own, freedom, added, level_freedom, spread, bias = np.stack(found, axis=1)
    # Adding to all scores of a softmax changes nothing, so only a class's distance from their mean has a meaning.
    against = np.eye(classes) - model.family.couples_classes / classes
    variances = against**2 @ (own + added) + (against @ bias) ** 2
    unsure = against**4 @ (own**2 / np.maximum(freedom, 1) + added**2 / level_freedom)  # Satterthwaite's
    freedom = np.maximum((variances + _TINY) ** 2 / (unsure + _TINY**2), 1)
    rows = np.stack([against @ estimates, np.sqrt(variances), freedom, np.sqrt(against**2 @ spread)], axis=1)
    to_user = _to_user(model, contrasts)
    covariances = to_user.T @ np.tensordot(against**2, [mean.spread for mean in means], 1) @ to_user
    return list(map(_Answers, rows, (covariances + covariances.swapaxes(1, 2)) / 2))


def _latest(model: MixedModel) -> list[_Answers]:
    stamp = hash(model.store.shared.tobytes())
    if model not in _LATEST or _LATEST[model][0] != stamp:
        _LATEST[model] = stamp, _answers(model)
    return _LATEST[model][1]


def _mean_noise(model: MixedModel, prior: Prior) -> float:
    """Over tasks: as measured, or else that of the log-normal."""
    if not model.family.has_noise:
        return np.nan
    loudness = prior.skew.loudness if len(prior.skew.lift) else np.exp((prior.trust < MAX_TRUST) / prior.trust)
    return prior.typical_noise * model.scaling.noise_unit * loudness * (model.paths.dispersion if model.paths else 1)


def _slopes_of(model: MixedModel, g: int) -> dict[str, int]:
    """The names of a grouping's slopes, with their positions among a level's effects."""
    schema = model.schema
    names = {c: f"x{c}" if schema.names is None else str(schema.names[c]) for c in schema.sloped}
    return {names[c]: q for q, c in enumerate(schema.sloped, 1) if (schema.groups[g], c) in schema.slopes}


def _between_levels(model: MixedModel, h: int) -> dict[str, float]:
    """Standard deviations, by term. That of a constant column's slope has no meaning."""
    found: dict[str, float] = {}
    for g, c in enumerate(model.schema.groups):
        levels: Any = model.terms["levels"]
        spreads, term = levels.spreads(g, h), f"group[{model.schema.name(c)}]"
        found |= {term: spreads[0]} | {
            f"{term}[{name}]": spreads[q] or np.nan for name, q in _slopes_of(model, g).items()
        }
    return found


def population_table(model: MixedModel, h: int, coverage: float) -> dict[str, Any]:
    prior, rows, gaps = model.priors[h], _latest(model)[h].rows, np.nan
    spreads = _between_levels(model, h) | {"noise": (noise := _mean_noise(model, prior)) ** 0.5}
    figures = model.family.figures(prior._replace(typical_noise=noise))
    names = ["intercept", *MixedReport(model).feature_names(), *spreads, *figures]
    others = [(gaps, gaps, gaps, sd) for sd in spreads.values()] + [(own, gaps, gaps, gaps) for own in figures.values()]
    if model.family.is_ordered:
        rows, more, thresholds = with_thresholds(model, rows)
        names, others = names + more, [*others, *thresholds.T]
    estimate, se, freedom, sd = np.hstack([rows, np.transpose(others)])
    reach = se * stdtrit(freedom, (1 + coverage) / 2)
    return {
        "term": names,
        "estimate": estimate,
        "se": se,
        "lower": estimate - reach,
        "upper": estimate + reach,
        "sd": sd,
    }


def task_covariance(model: MixedModel, h: int) -> np.ndarray:
    """With the intercept first. All tasks share the levels of a wide category."""
    report = MixedReport(model)
    return np.roll(report.with_wide(report.with_wide(_latest(model)[h].covariance, 0.0).T, 0.0), 1, axis=(0, 1))


def group_table(model: MixedModel, g: int, h: int, coverage: float) -> dict[str, Any]:
    levels: Any = model.terms["levels"]
    rows, ids = levels.tables[g][:, ROWS], levels.stores[g].index.ids
    present = np.flatnonzero(rows)
    effects, errors = (values[present].T.copy() for values in levels.coefficients(g, h))
    effect, se = effects[0], errors[0]
    reach = se * ndtri((1 + coverage) / 2)
    table = {"level": [ids[at] for at in present], "rows": rows[present].astype(np.int64), "effect": effect, "se": se}
    table |= {"lower": effect - reach, "upper": effect + reach}
    for name, q in _slopes_of(model, g).items():
        table |= {f"coef[{name}]": effects[q], f"se[{name}]": np.where(errors[q] > 0, errors[q], np.nan)}
    return table
