"""Fit and predict on a Dask DataFrame. Rows stay on the workers; summaries and the shared state travel."""

import contextlib
import copy
from typing import Any, TypeVar

import numpy as np

from ._runtime.errors import missing_extra, warn

try:
    import dask
    import dask.dataframe
    import distributed  # noqa: F401
    import pandas
except ImportError as error:
    raise missing_extra("dask", error) from error

from ._cluster import bends, worker
from ._cluster.remote import RemoteShards, literal
from ._cluster.resident import WorkerLost, resident_shards
from ._facade.persistent import Persistent
from ._input.checks import NO_NUMBERS
from ._input.clock import Timing
from ._input.ids import key_of, keys_of
from ._input.labels import find_classes
from ._input.libraries import ordered_levels
from ._input.ranks import first_order
from ._input.schema import Schema
from ._input.survey import merged_schema, numeric_schema
from ._input.weights import WeightSurvey
from ._mixed.calibration.rebuild import Draft, calibrated
from ._mixed.calibration.reclock import with_new_clock
from ._mixed.families import FAMILIES
from ._mixed.model import MixedModel
from ._mixed.options import Options
from ._mixed.plan import DataPlan
from ._mixed.tasks.shards import Shards
from ._mixed.wild_warnings import warn_of_wild
from ._store.records import WEIGHT
from .ella import ELLA

__all__ = ["fit", "predict"]

AnyModel = TypeVar("AnyModel")
_FAN_IN = 8


def _check(model: Any, frame: Any, **columns: Any) -> None:
    if not isinstance(model, Persistent):
        raise TypeError(f"model must be an ELLA, ELLARegressor or ELLAClassifier, not a {type(model).__name__}")
    if not isinstance(frame, dask.dataframe.DataFrame):
        raise TypeError(f"frame must be a Dask DataFrame, not a {type(frame).__name__}")
    for argument, name in columns.items():
        if name not in list(frame.columns):
            raise ValueError(f"{argument}={name!r} is not a column of the frame, which has {list(frame.columns)[:20]}")


def _survey(frame: Any, schema: Schema, categories: bool, labels: Any, weights: Any) -> tuple[Schema, Any]:
    """The columns with all their levels, and the distinct labels. Plain numbers need no pass over the rows."""
    numeric = all(getattr(frame.dtypes[schema.name(c)], "kind", "O") in "fiub" for c in schema.encoding.columns)
    if labels is None and schema.time is None and not schema.learns_missing and (numeric or not categories):
        return schema, None
    look, settings = dask.delayed(worker.survey), [literal(value) for value in (schema, categories, labels, weights)]
    if not (found := list(filter(None, dask.compute(*(look(part, *settings) for part in frame.to_delayed()))))):
        raise ValueError("the frame has no rows")
    findings, seen = zip(*found)
    return merged_schema(schema, list(findings)), None if labels is None else np.concatenate(seen)


def _stated_order(labels: Any) -> list[Any] | None:
    if not getattr(labels.dtype, "ordered", False):
        return None
    return ordered_levels((labels if labels.cat.known else labels.cat.as_known())._meta)


def _summaries(frame: Any, reader: worker.Reader) -> worker.Summaries:
    """Every task's tables, merged up a tree on the workers, in order of first appearance."""
    how, what = literal(reader), literal(reader.plan)
    parts = [dask.delayed(worker.summarize)(partition, how) for partition in frame.to_delayed()]
    while len(parts) > 1:
        parts = [dask.delayed(worker.merge)(what, *parts[at : at + _FAN_IN]) for at in range(0, len(parts), _FAN_IN)]
    if (merged := parts[0].compute()) is None:
        raise ValueError("the frame has no rows")
    return merged._replace(tables={name: np.array(table) for name, table in merged.tables.items()})


def _with_clock(frame: Any, reader: worker.Reader) -> worker.Reader:
    shared = literal(reader), len(frame)
    parts = list(
        filter(None, dask.compute(*(dask.delayed(worker.time_rows)(part, *shared) for part in frame.to_delayed())))
    )
    if not parts:
        raise ValueError("the frame has no rows")
    plan = with_new_clock(reader.plan, timing := Timing.merged(parts), may_hold_rows=False)
    if plan.clock and (strays := timing.rows[~plan.clock.spans(plan.clock.steps(timing.stamps[:, None], 0))].sum()):
        name = plan.schema.name(plan.schema.time or 0)
        warn(f"column {name!r}: in {strays:,.0f} rows the time is far from all others, so they are left out")
    return reader._replace(plan=plan)


def _whole_tasks(frame: Any, task: Any) -> list[Any]:
    """Partitions in which each task has all its rows."""
    meta = worker.with_task_hashes(frame._meta, task, "hash")
    hashed = frame.map_partitions(worker.with_task_hashes, literal(task), "hash", meta=meta, enforce_metadata=False)
    names = literal(frame.columns)
    return [dask.delayed(worker.with_names)(part, names) for part in hashed.shuffle(on="hash").to_delayed()]


def _fit_ella(model: ELLA, frame: Any, reader: worker.Reader) -> Any:
    ids, tables = _summaries(frame, reader)[:2]
    state = model._new_state(reader.plan.schema, reader.plan.classes)
    keys, records = keys_of(ids), tables["records"]
    if model.learner == "linear":
        state.summarizer.check_unique(records, ids)
    else:
        shared, slots = (literal(reader), literal(model._settings)), dict(zip(keys, range(len(keys))))
        fits = (dask.delayed(worker.fit_tasks)(part, *shared) for part in _whole_tasks(frame, reader.task))
        for part in filter(None, dask.compute(*fits)):
            records[[slots[key_of(task)] for task in part.ids]] = part.tables["records"]
    state.store.atomically(state.learn_records, records, ids, keys)
    return state


def _calibrated(draft: Draft, options: Options, remote: Shards | None) -> MixedModel:
    draft = draft._replace(terms=copy.deepcopy(draft.terms))
    if remote and draft.plan.curves is not None:
        draft = bends.bent(draft, remote, options)
    return calibrated(draft, options, remote)


def _calibrated_on_rows(draft: Draft, options: Options, frame: Any, reader: worker.Reader) -> MixedModel:
    """Each pass expands the rows again, so it runs where they are."""
    with contextlib.suppress(WorkerLost), resident_shards(frame.to_delayed(), reader, draft) as resident:
        if resident:
            return _calibrated(draft, options, resident)
    load, shared = dask.delayed(worker.load_shard), list(map(literal, (reader, draft.data.index, draft.terms)))
    shards = dask.persist(*(load(part, *shared) for part in _whole_tasks(frame, reader.task)))
    slots = dask.compute(*map(dask.delayed(worker.slots_of), shards))
    return _calibrated(draft, options, RemoteShards(list(shards), list(slots)))


def _fit_estimator(model: Any, frame: Any, reader: worker.Reader) -> Any:
    plan, options = reader.plan, model._options()
    (ids, tables, weights, terms), data = _summaries(frame, reader), plan.new_store()
    if weights:
        WeightSurvey.merged(weights).check(is_first=True)
    data.admit(ids, keys_of(ids))
    data.replace(**tables)
    draft = Draft(plan, model._seed(), data, terms, tables["records"][:, WEIGHT].sum())
    has_rows = plan.keeping.has_rows
    state = _calibrated_on_rows(draft, options, frame, reader) if has_rows else _calibrated(draft, options, None)
    warn_of_wild(state, np.flatnonzero(~state.tame()))
    return state


def fit(model: AnyModel, frame: Any, *, y: Any, task: Any, sample_weight: Any = None) -> AnyModel:
    """`model.fit` on a Dask DataFrame, whose columns other than `y`, `task` and `sample_weight` are X.

    A task's rows may span partitions. The model is an ordinary one that holds no rows, so for
    classes, other losses or your own learner it must have `keep_rows=False`. With groupings, a clock or trees,
    squared error goes on as if it had that too.
    """
    own: Any = model
    others = {"y": y, "task": task} | ({} if sample_weight is None else {"sample_weight": sample_weight})
    _check(own, frame, **others)
    is_ella = isinstance(own, ELLA)
    family, roles = (None, {}) if is_ella else (own._family(), own._roles())
    of_classes = own.learner == "logistic" if family is None else family.of_classes
    if own.keep_rows and (own.learner != "linear" if family is None else not family.traits.is_quadratic):
        raise ValueError("the rows stay on the workers, so a model of classes, counts or amounts needs keep_rows=False")
    has_ids = roles.get("task_column") is not None
    names = [name for name in frame.columns if name not in others.values() or (name == task and has_ids)]
    if not names or len(set(others.values())) < len(others):
        raise ValueError(f"the frame needs separate columns for {', '.join(others)} and at least one feature")
    schema = numeric_schema(frame._meta_nonempty[names], roles)
    if schema.task is not None and names[schema.task] != task:
        raise ValueError(f"task={task!r} differs from the model's task_column, {names[schema.task]!r}")
    if not is_ella:
        own._options()  # to refuse bad settings before any work
    schema, labels = _survey(frame, schema, not is_ella, y if of_classes else None, sample_weight)
    classes: np.ndarray | None
    if family and family.is_ordered:
        classes = first_order(labels, NO_NUMBERS, len(labels), _stated_order(frame[y]))
    else:
        classes = None if labels is None else find_classes(labels, None, 2 if is_ella else None)
    plan = DataPlan(schema, classes, FAMILIES["squared_error"], False) if is_ella else own._plan(schema, classes)
    if rows_stay := plan.keeping.has_rows and plan.keep_rows:  # squared error with other terms
        plan = DataPlan(schema, classes, plan.family, False, plan.curves, plan.clock)
    reader = worker.Reader(plan, y, task, sample_weight)
    reader = _with_clock(frame, reader) if plan.clock else reader
    own._adopt((_fit_ella if is_ella else _fit_estimator)(own, frame, reader))
    if not is_ella:
        own._rows_stayed = rows_stay
    return model


def predict(model: Any, frame: Any, *, task: Any) -> Any:
    """`model.predict` on each partition, as a lazy Dask Series. Columns that the model did not learn are ignored."""
    _check(model, frame, task=task)
    model = copy.deepcopy(model)  # the model as it is now, whenever the result is computed
    state = model._learned()
    names = state.schema.names or [name for name in frame.columns if name != task or state.schema.task is not None]
    if missing := [name for name in names if name not in list(frame.columns)]:
        raise ValueError(f"the frame lacks the model's columns {missing}")
    dtype = float if state.classes is None else pandas.Series(state.classes).dtype
    empty = pandas.Series([], index=frame._meta.index, dtype=dtype, name="prediction")
    return frame.map_partitions(worker.predict, literal((model, names, task, empty)), meta=empty)
