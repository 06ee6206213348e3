"""What can be read from an estimator beside its predictions."""

from typing import Any, NamedTuple

import numpy as np

from ..._facade.learned import CandidateFit, CoefficientReport, Learned
from ..._input.checks import NO_NUMBERS
from ..._input.design import Design
from ..layout import NOTHING, curvature_columns
from ..model import MixedModel
from ..stream import track_record
from ..stream.settle import settle
from ..tasks.kernels.read import describe_tasks
from ..tasks.units import in_user_units, pooled_moments, unmixed


class _Tasks(NamedTuple):
    """As `describe_tasks` sets them."""

    thetas: np.ndarray
    codes: np.ndarray
    variances: np.ndarray
    misfits: np.ndarray


def ordered_origin(model: MixedModel) -> float:
    """The population's score where all numbers are zero, and each category is at its mean."""
    scaling, levels = model.scaling, [source.column in model.schema.levels for source in model.plan.sources()]
    (population,) = in_user_units(unmixed(model.effects[0].basis[:1], scaling), scaling)
    return population[-1] + population[:-1] @ (scaling.centre[:-1] * levels)


class MixedReport(Learned):
    """Methods that take h are about that linear model."""

    model: MixedModel

    def _describe(self, h: int, in_full: bool = False, summaries: np.ndarray | None = None) -> _Tasks:
        terms, constraint = (self.model.learners, self.model.constraint) if summaries is None else ({}, None)
        effects, summaries = self.model.effects[h], self.model.summaries(h) if summaries is None else summaries
        count, d = len(summaries), effects.d
        rest = (np.empty((count, d)), np.empty(count)) if in_full else (NOTHING, NO_NUMBERS)
        out = _Tasks(np.empty((count, d)), np.empty((count, effects.k)), *rest)
        describe_tasks(summaries, effects.prior, *out, effects.work)
        for term in terms.values():
            term.adjust(out.thetas, h, self.model.store, effects.prior, effects.work)
        return out._replace(thetas=constraint.bind(np.arange(count, dtype=np.int64)).thetas) if constraint else out

    def _standardised_basis(self, h: int) -> np.ndarray:
        return unmixed(self.model.effects[h].basis, self.model.scaling)

    def flagged(self) -> np.ndarray:
        return ~self.model.tame()

    def more_columns(self) -> dict[str, np.ndarray]:
        return track_record.task_columns(self.model)

    def _moments(self) -> np.ndarray:
        model, tame = self.model, self.model.tame()
        return pooled_moments(model.store.table("records"), model.scaling, tame if tame.any() else ~tame)

    def slope_variances(self) -> np.ndarray:
        """For each column of X, the variance of what its features add to the score, over typical rows and all tasks."""
        model, schema, moments = self.model, self.model.schema, self._moments()
        columns = np.array([source.column for source in model.plan.sources()], np.int64)
        variances = np.zeros(schema.count)
        within = (moments - np.outer(moments[-1], moments[-1]))[:-1, :-1] * (columns[:, None] == columns)
        for h in range(len(model.effects)):
            slopes = model.scaling.unit * self.standardised_thetas(h)[:, :-1]
            variances += np.bincount(columns, ((slopes @ within) * slopes).mean(axis=0), schema.count)
        if schema.slopes:
            levels: Any = model.terms["levels"]
            loadings = levels.slopes.on_standardised(model.scaling)[1:, :-1]
            variances[schema.sloped] += levels.slope_powers() * (loadings @ within * loadings).sum(axis=1)
        return variances

    def components(self, h: int) -> int:
        return self.model.effects[h].k

    def codes(self, h: int) -> np.ndarray:
        return self._describe(h).codes

    def feature_names(self) -> list[str]:
        schema = self.model.schema
        stems = schema.names or [f"x{c}" for c in range(schema.count)]
        names = [
            f"{stems[c]}={'(missing)' if level is None else level}" for c in schema.wide for level in schema.levels[c]
        ]
        return np.array([*schema.feature_names(), *names, ""], object)[self._order()][:-1].tolist()

    def _order(self) -> np.ndarray:
        """Puts the features, the levels of wide categories and the intercept in the order of X's columns."""
        schema = self.model.schema
        wide = [c for c in schema.wide for _ in schema.levels[c]]
        return np.argsort(
            [*(source.column for source in schema.sources()[: schema.shown]), *wide, schema.count], kind="stable"
        )

    def wide_levels(self, h: int) -> tuple[np.ndarray, np.ndarray]:
        """The effects of the wide categories' levels, and their standard errors."""
        schema, parts = self.model.schema, [np.zeros((2, 0))]
        for g, c in enumerate(schema.wide, len(schema.groups)):
            levels: Any = self.model.terms["levels"]
            parts.append(np.array(levels.posteriors_of(g, h, schema.levels[c])))
        effects, errors = np.hstack(parts)
        return effects, errors

    def with_wide(self, values: np.ndarray, of_levels: Any) -> np.ndarray:
        """Rows of slopes and an intercept, without curves or a clock, and with the levels of wide categories."""
        if self.model.plan.d - 1 > self.model.schema.shown:
            values = np.hstack([values[:, : self.model.schema.shown], values[:, -1:]])
        if not self.model.schema.wide:
            return values
        order = self._order()
        between = np.broadcast_to(of_levels, (len(values), len(order) - values.shape[1]))
        return np.hstack([values[:, :-1], between, values[:, -1:]])[:, order]

    def _in_user_units(self, h: int, thetas: np.ndarray) -> np.ndarray:
        thetas = in_user_units(thetas, self.model.scaling)
        if self.model.family.is_ordered:  # the thresholds take in the population's intercept
            thetas[:, -1] -= ordered_origin(self.model)
        return self.with_wide(thetas, self.wide_levels(h)[0])

    def standardised_thetas(self, h: int) -> np.ndarray:
        return self._describe(h).thetas

    def thetas(self, h: int) -> np.ndarray:
        return self._in_user_units(h, self.standardised_thetas(h))

    def standardised_population(self, h: int) -> np.ndarray:
        """As one row."""
        if self.model.constraint:
            return self.model.constraint.unseen[None]
        mean, lift = self._standardised_basis(h)[:1], self.model.priors[h].skew.lift
        return mean + lift if len(lift) else mean

    def population(self, h: int) -> np.ndarray:
        return self._in_user_units(h, self.standardised_population(h))[0]

    def basis(self, h: int) -> np.ndarray:
        return self.with_wide(
            in_user_units(self._standardised_basis(h)[1:], self.model.scaling, with_origin=False), 0.0
        ).T

    def coefficients(self) -> list[CoefficientReport]:
        model, scaling, reports = self.model, self.model.scaling, []
        labels = [None] if model.classes is None or len(model.effects) == 1 else model.classes.tolist()
        for h, label in enumerate(labels):
            thetas, codes, variances, misfits = self._describe(h, in_full=True)
            errors = scaling.unit * np.sqrt(variances) * np.append(scaling.scale[:-1], 1.0)
            misfits += (codes**2).sum(axis=1)  # an odd task with many rows gets a component of its own, and a vast code
            thetas, errors = self._in_user_units(h, thetas), self.with_wide(errors, self.wide_levels(h)[1])
            basis = self.with_wide(self._standardised_basis(h)[1:], 0.0).T.copy()
            reports.append(CoefficientReport(label, thetas, errors, codes, misfits, self.population(h), basis))
        return reports

    def score_gaps(self, slot: int) -> np.ndarray:
        """Over the rows of all tasks."""
        model = self.model
        moments, gaps = self._moments(), np.zeros(len(model.store))
        for h in range(len(model.effects)):
            thetas = model.scaling.unit * self.standardised_thetas(h)
            gaps += (((thetas - thetas[slot]) @ moments) * (thetas - thetas[slot])).sum(axis=1)
        return gaps

    def try_out(self, design: Design) -> list[CandidateFit]:
        model, found = self.model, []
        store, terms = model.plan.new_store(), model.copied_terms()
        parts = settle(model.with_terms(terms), store, model.plan.take_in(store, design, terms))
        for h, effects in enumerate(model.effects):
            summaries = np.vstack([fits[h].summaries for fits in parts])
            tasks, curvatures = self._describe(h, True, summaries), summaries[:, curvature_columns(effects.d)]
            codes = np.column_stack([np.ones(len(summaries)), tasks.codes])
            found.append(CandidateFit(curvatures, codes, tasks.misfits, effects.sums.blocks, effects.prior.ridge))
        return found
