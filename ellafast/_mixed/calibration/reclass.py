"""A model of ordered classes, with room for further ones among them."""

import numpy as np

from ..._input.labels import label_positions
from ..._store.records import HEADER, WEIGHT
from ..families import Cases, Ordered
from ..model import MixedModel, shared_layout
from ..plan import DataPlan


def with_classes(model: MixedModel, plan: DataPlan) -> MixedModel:
    """A copy under this plan, whose further classes are as good as impossible."""
    assert isinstance(model.family, Ordered)
    assert plan.classes is not None
    store, d, grounds = model.store.copy(), plan.d, model.grounds
    cases, places = grounds.cases.copy(), label_positions(model.classes, plan.classes, len(model.family.parameters) + 1)
    positions = (
        store.arena.array[:, -2],
        store.table("ranges")[:, d - 1 :: d],
        store.table("records")[:, HEADER + d - 1],
    )
    for y in (*positions, *([Cases(*cases).y] if len(cases) else [])):
        y[...] = np.interp(y, np.arange(len(places)), places)
    thresholds = model.family.with_classes(places, len(plan.classes), store.table("records")[:, WEIGHT].sum())
    priors = [model.priors[0]._replace(parameters=thresholds)]
    store.shared = np.zeros(shared_layout(priors).size)
    for name, view in shared_layout(priors).views(store.shared).items():
        view[...] = model.views.get(name, 0.0)
    grounds = grounds._replace(cases=cases) if len(cases) else grounds.fresh(grounds.evidence, plan.keeping.drops_rows)
    return MixedModel(plan, model.seed, store, priors, model.fences, model.copied_terms(plan), grounds)
