"""All that an estimator has learned."""

import functools
from typing import Any

import numpy as np

from .._runtime.memory import scratch
from .._store.layout import Layout
from .._store.tasks import TaskStore
from . import schedule
from .grounds import TALLIES, Grounds
from .layout import Fences, Prior
from .monotone.constraint import Constraint
from .plan import DataPlan
from .tasks.effects import TaskEffects, changing_shapes
from .tasks.prior import as_certain
from .terms.term import Term, learning


def shared_layout(priors: list[Prior]) -> Layout:
    return _layout(
        len(priors[0].parameters) > 0, priors[0].traits.mode_bias != 0, *(prior.basis.shape for prior in priors)
    )


@functools.lru_cache(64)
def _layout(has_parameters: bool, has_log_link: bool, *bases: tuple[int, int]) -> Layout:
    shapes = {f"schedule/{name}": shape for name, shape in schedule.SHAPES.items()}
    shapes["errors"] = (3,)
    shapes |= {"parameters/tallies": (TALLIES,)} if has_parameters else {}
    shapes |= {"newcomer_lift": (1,)} if has_log_link else {}
    for h, (rows, d) in enumerate(bases):
        shapes |= {f"effects{h}/{name}": shape for name, shape in changing_shapes(d, rows - 1).items()}
    return Layout(shapes)


def _under(prefix: str, views: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): view for name, view in views.items() if name.startswith(prefix)}


class MixedModel:
    """The parts, put together. `learn` changes them, and `predict`, `report` and `archive` read them.

    Between calibrations only the store changes. A calibration makes a new model.
    """

    def __init__(
        self,
        plan: DataPlan,
        seed: int,
        store: TaskStore,
        priors: list[Prior],
        fences: Fences,
        terms: dict[str, Term],
        grounds: Grounds,
    ) -> None:
        """The store's shared array is in `shared_layout(priors)`."""
        self.plan, self.seed, self.store, self.fences = plan, seed, store, fences
        self.schema, self.classes, self.family = plan.schema, plan.classes, plan.family.given(priors[0].parameters)
        self.terms, self.scaling, self.grounds = terms, priors[0].scaling, grounds
        self.learners, self.needs_follows = learning(terms), any(term.needs_follows for term in terms.values())
        self.paths: Any = terms.get("paths")
        for term in terms.values():
            term.join(terms)
        self.views = shared_layout(priors).views(store.shared)
        self.schedule, self.errors = schedule.Schedule(store.shared), self.views["errors"]
        self.tallies = self.views.get("parameters/tallies")
        self.effects = [TaskEffects(h, prior, _under(f"effects{h}/", self.views)) for h, prior in enumerate(priors)]
        self.priors = [effects.prior for effects in self.effects]
        self.certain_priors = list(map(as_certain, self.priors))
        self.constraint = Constraint(plan, store, self.effects[0], fences, terms) if plan.schema.monotone else None
        self.stepper: Any = None  # made by the first step
        self.work = max((effects.work for effects in self.effects), key=len)
        if more := sum(term.work_size for term in terms.values()):
            self.work = scratch(len(self.work) + more)

    def summaries(self, h: int) -> np.ndarray:
        return self.store.table(f"summaries{h}")

    @property
    def level_stores(self) -> list[TaskStore]:
        """They hold the ids of each grouping, and then of each wide category."""
        return getattr(self.terms.get("levels"), "stores", [])

    def tame(self) -> np.ndarray:
        """Marks the tasks that have a say in what all share."""
        return self.store.table("wild")[:, 0] == 0

    def copied_terms(self, plan: DataPlan | None = None) -> dict[str, Term]:
        return {name: term.copy((plan or self.plan).schema) for name, term in self.terms.items()}

    def with_terms(self, terms: dict[str, Term]) -> "MixedModel":
        return MixedModel(self.plan, self.seed, self.store, self.priors, self.fences, terms, self.grounds)

    def on(self, store: TaskStore, plan: DataPlan | None = None) -> "MixedModel":
        """This model on a copy of its store."""
        return MixedModel(
            plan or self.plan, self.seed, store, self.priors, self.fences, self.copied_terms(plan), self.grounds
        )

    def sum_afresh(self) -> None:
        for effects in self.effects:
            effects.sum_afresh(self.store)
            effects.solve()
