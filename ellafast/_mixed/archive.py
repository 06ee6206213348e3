"""An estimator as named arrays, and back. docs/file-format.md gives their meanings."""

from typing import Any

import numpy as np

from .._input.checks import NO_NUMBERS, check_choice, check_flag, check_integer
from .._input.clock import Clock
from .._input.schema import Schema
from .._linalg.sums import sums_shapes
from .._store.index import TaskIndex
from .._store.layout import SavedArrays
from .._store.records import KIND, MOMENTS, WEIGHT
from .calibration.rebuild import check_plan
from .families import FAMILIES, Tweedie
from .grounds import Grounds
from .layout import ERROR_SUMS, FREEDOM, Fences, Prior, Scaling, Skew, Traits, summary_width
from .model import MixedModel, shared_layout
from .plan import DataPlan
from .predict.average import note_lift
from .terms.curves.curves import Curves

_NUMBERS = ("typical_noise", "trust", "coupling", "pooled_dof", "typical_rate", "rate_power")


def export(model: MixedModel) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    arrays = {f"scaling/{name}": np.atleast_1d(value) for name, value in model.scaling._asdict().items()}
    arrays |= {f"fences/{name}": value for name, value in model.fences._asdict().items()} | model.views
    for h, prior in enumerate(model.priors):
        arrays |= {f"effects{h}/{name}": getattr(prior, name) for name in ("ridge", "psi", "basis_covariance")}
        arrays |= {f"effects{h}/{name}": np.array([getattr(prior, name)]) for name in _NUMBERS}
        arrays[f"effects{h}/lift"], arrays[f"effects{h}/skew"] = prior.skew.lift, np.array(prior.skew[3:])
    if model.tallies is not None:
        arrays |= {"parameters/values": model.family.parameters} | model.grounds.export(model.tallies)
    details = model.family.settings | {
        "family": model.family.name,
        "keep_rows": model.plan.keep_rows,
        "seed": model.seed,
    }
    if clock := model.plan.clock:
        details |= {"clock": clock.describe(), "is_sparse": model.priors[0].traits.is_sparse}
    arrays |= model.store.export() | ({} if model.plan.curves is None else model.plan.curves.export())
    arrays = model.plan.keeping.export(arrays)
    if any(model.plan.extras.values()):
        rows, d = arrays["rows"], model.plan.d
        arrays["rows"] = np.hstack([rows[:, : d - 1], rows[:, -2:]])
        arrays |= {f"rows/{name}": rows[:, at : at + width] for name, at, width in _extras(model.plan)}
    for term in model.terms.values():
        own_details, own_arrays = term.export()
        details, arrays = details | own_details, arrays | own_arrays
    return details, dict(sorted(arrays.items()))


def _extras(plan: DataPlan) -> list[tuple[str, int, int]]:
    return [(name, plan.at[name], width) for name, width in plan.extras.items() if width]


def _restore_scaling(d: int, saved: SavedArrays) -> Scaling:
    centre, scale = (saved.take(f"scaling/{name}", (d,)) for name in ("centre", "scale"))
    units = (saved.take(f"scaling/{name}", (1,)).item() for name in ("origin", "unit", "noise_unit"))
    scaling = Scaling(centre, scale, saved.take("scaling/mixing", (None, None)), *units)
    if scaling.mixing.shape not in ((0, 0), (d, d)) or not (scaling.unit > 0 and scaling.noise_unit > 0):
        raise ValueError("its scaling is invalid")
    return scaling


def _restore_prior(plan: DataPlan, traits: Traits, scaling: Scaling, h: int, saved: SavedArrays) -> Prior:
    d, own = plan.d, f"effects{h}/"
    basis = saved.check(f"{own}basis", (None, d))
    if not 1 <= len(basis) <= d + 1:
        raise ValueError("its number of components is invalid")
    saved.check(f"{own}A", sums_shapes(d, len(basis))["A"])  # before any allocation
    check_plan(plan, len(basis) - 1)
    ridge, psi = saved.take(f"{own}ridge", basis.shape), saved.take(f"{own}psi", (d,))
    covariance = saved.take(f"{own}basis_covariance", (None, None))
    numbers = [saved.take(own + name, (1,)).item() for name in _NUMBERS]
    skew = Skew(0.0, 0.0, NO_NUMBERS)
    if f"{own}skew" in saved:  # from format 3 on
        skew = Skew(0.0, 0.0, saved.take(f"{own}lift", (None,)), *saved.take(f"{own}skew", (5,)).tolist())
    parameters = saved.take("parameters/values", (None,)) if "parameters/values" in saved else NO_NUMBERS
    prior = Prior._make(
        [traits, scaling, plan.labels[h], basis, ridge, psi, covariance, *numbers[:4], skew, *numbers[4:], parameters]
    )
    positive = (
        (ridge > 0).all()
        and np.array_equal(np.sign(psi), np.append(~plan.shared_features(), True))
        and prior.typical_noise > 0
        and prior.trust > 0
        and prior.typical_rate > 0
        and min(skew.telling, skew.loudness) > 0
        and max(abs(skew.tilt), abs(skew.least_error)) <= 1
        and len(skew.lift) in (0, d)
        and plan.family.are_valid(parameters, 0 if plan.classes is None else len(plan.classes))
    )
    if not (
        positive and 0 <= prior.coupling <= 1 and 0 <= prior.rate_power <= 1 and covariance.shape in ((0, 0), (d, d))
    ):
        raise ValueError("its prior is invalid")
    return prior


def restore(schema: Schema, classes: Any, index: TaskIndex, details: dict[str, Any], saved: SavedArrays) -> MixedModel:
    """Refuses a state that no sequence of calls could have led to."""
    family = FAMILIES[check_choice("family", details["family"], FAMILIES)]
    if isinstance(family, Tweedie):
        family = family.of_power(details["power"])
    coupled = family.couples_classes and (classes is None or len(classes) < 3)
    if (
        family.of_classes != (classes is not None)
        or coupled
        or (schema.monotone and classes is not None and len(classes) > 2 and not family.is_ordered)
        or (classes is not None and len(classes) < 2 and not family.is_ordered)
        or (schema.exposure is not None and not family.takes_exposure)
    ):
        raise ValueError("its classes do not match its loss")
    curves = Curves.restored(saved, schema) if "curves/columns" in saved else None
    clock = None if schema.time is None else Clock.restored(details["clock"])
    plan = DataPlan(schema, classes, family, check_flag("keep_rows", details["keep_rows"]), curves, clock)
    if clock and curves and len(curves.columns):
        raise ValueError("its curves are invalid")
    traits = family.traits_in_time(plan.traits, check_flag("is_sparse", details["is_sparse"])) if clock else plan.traits
    scaling = _restore_scaling(plan.d, saved)
    fences = Fences(*(saved.take(f"fences/{name}", (plan.d,)) for name in Fences._fields))
    priors, store = [_restore_prior(plan, traits, scaling, h, saved) for h in range(len(plan.labels))], plan.new_store()
    for h, prior in enumerate(priors):
        store.replace(**{f"summaries{h}": np.zeros((0, summary_width(plan.d, len(prior.basis) - 1)))})
    if extras := _extras(plan):
        rows = saved.take("rows", (None, plan.d + 1))
        between = [saved.take(f"rows/{name}", (len(rows), width)) for name, _, width in extras]
        saved.put("rows", np.hstack([rows[:, :-2], *between, rows[:, -2:]]))
    if "errors" not in saved:  # as in format 1
        saved.put("errors", np.zeros(3))
        saved.put("tasks/errors", np.zeros((len(index.ids), ERROR_SUMS)))
    store.replace(errors=np.zeros((0, ERROR_SUMS)))
    store.restore(index, saved)
    plan.keeping.restore(store, saved)
    for name, term in (terms := plan.new_terms()).items():
        term.restore(details, saved, store, plan.at[name], plan.d)
    grounds = Grounds.restored(saved, plan.keeping.drops_rows) if len(priors[0].parameters) else Grounds()
    store.shared = np.zeros(shared_layout(priors).size)
    model = MixedModel(plan, check_integer("seed", details["seed"], 0), store, priors, fences, terms, grounds)
    if lacks_lift := "newcomer_lift" in model.views and "newcomer_lift" not in saved:  # before format 3
        saved.put("newcomer_lift", np.zeros(1))
    saved.fill(model.views)
    records = store.table("records")
    if not ((records[:, KIND] == MOMENTS).all() and (records[:, WEIGHT] > 0).all()):
        raise ValueError("a task's record is invalid")
    if family.of_classes and not np.isin(store.arena.array[:, -2], np.arange(len(classes))).all():
        raise ValueError("a stored row's class is invalid")
    if plan.exposure_at >= 0 and not (store.arena.array[: store.used, plan.exposure_at] > 0).all():
        raise ValueError("a stored row's exposure is invalid")
    if not all((model.summaries(h)[:, :FREEDOM] > 0).all() for h in range(len(priors))):
        raise ValueError("a task's noise is invalid")
    if (store.table("errors")[:, [0, 1, -1]] < 0).any() or (model.errors[:2] < 0).any() or model.errors[2] > 20:
        raise ValueError("its recent errors are invalid")
    if family.is_ordered and model.tallies is not None:
        y = model.grounds.past(NO_NUMBERS, model.tallies).cases.y
        if grounds.evidence.shape != (len(classes) + 2, len(classes) + 1) or not np.isin(y, range(len(classes))).all():
            raise ValueError("the grounds of its thresholds are invalid")
    if lacks_lift:
        note_lift(model)
    return model
