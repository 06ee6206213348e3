"""Fit and predict on a Dask DataFrame. Rows stay on the workers; summaries and the shared state travel."""

import copy
import operator
from typing import Any, TypeVar

import numpy as np

from ._runtime.errors import missing_extra

try:
    import dask
    import dask.dataframe
    import pandas
except ImportError as error:
    raise missing_extra("dask", error) from error

from ._cluster import worker
from ._cluster.remote import RemoteTasks, literal
from ._ella.settings import Settings
from ._facade.persistent import Persistent
from ._input.ids import key_of
from ._input.labels import find_classes
from ._input.schema import Schema, check_not_numbers, is_declared_categorical, sorted_levels
from ._mixed.kernels.layout import COUNTS, GAUSSIAN, LOGISTIC, stand_in_width
from ._mixed.model import SEEN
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


def _survey(frame: Any, names: list[Any], task: int | None, categories: bool, labels: Any) -> tuple[Schema, Any]:
    """The columns with all their levels, and the distinct labels. Plain numbers need no pass over the rows."""
    numeric = all(getattr(frame.dtypes[name], "kind", "O") in "fiub" for c, name in enumerate(names) if c != task)
    if labels is None and (numeric or not categories):
        return Schema(len(names), names, task), None
    look = dask.delayed(worker.survey)
    found = [
        part
        for part in dask.compute(*(look(p, literal(names), task, categories, labels) for p in frame.to_delayed()))
        if part
    ]
    if not found:
        raise ValueError("the frame has no rows")
    levels = {
        c: sorted_levels({level for part, _ in found for level in part.levels.get(c, [])}) for c in found[0][0].levels
    }
    for c, texts in levels.items():
        if not is_declared_categorical(frame[names[c]]):
            check_not_numbers(texts, names[c])
    distinct = None if labels is None else np.concatenate([seen for _, seen in found])
    return Schema(len(names), names, task, levels), distinct


def _summaries(frame: Any, reader: worker.Reader, settings: Settings) -> worker.Summaries:
    """Every task's moments, merged up a tree on the workers, in order of first appearance."""
    shared = literal(reader), literal(settings)
    parts = [dask.delayed(worker.summarize)(partition, *shared) for partition in frame.to_delayed()]
    while len(parts) > 1:
        parts = [dask.delayed(worker.merge)(*parts[at : at + _FAN_IN]) for at in range(0, len(parts), _FAN_IN)]
    if (merged := parts[0].compute()) is None:
        raise ValueError("the frame has no rows")
    return worker.Summaries(merged.ids, np.array(merged.records))


def _fit_ella(model: ELLA, frame: Any, reader: worker.Reader, ids: list[Any], records: np.ndarray) -> Any:
    engine, keys = model._new_state(reader.columns, reader.classes), list(map(key_of, ids))
    if model.learner == "linear":
        engine.summarizer.check_unique(records, ids)
    else:
        shared, slots = (literal(reader), literal(model._settings)), dict(zip(keys, range(len(keys))))
        whole_tasks = frame.shuffle(on=[reader.task]).to_delayed()
        for part in filter(None, dask.compute(*(dask.delayed(worker.summarize)(p, *shared) for p in whole_tasks))):
            records[[slots[key_of(task)] for task in part.ids]] = part.records
    engine.store.atomically(engine.learn_records, records, ids, keys)
    return engine


def _fit_estimator(model: Any, frame: Any, reader: worker.Reader, ids: list[Any], records: np.ndarray) -> Any:
    state = model._state_for(reader.columns, reader.classes)

    def calibrate(_: np.ndarray) -> None:
        remote = None
        state.store.table("records")[:] = records
        state.store.shared[SEEN] = state.rows_seen().sum()
        if state.family != GAUSSIAN:  # each pass expands the rows again, so it runs where they are
            load, shared = dask.delayed(worker.load_shard), literal(reader)
            shards = dask.persist(
                *(load(p, shared, state.family) for p in frame.shuffle(on=[reader.task]).to_delayed())
            )
            own_ids = dask.compute(*(dask.delayed(operator.getitem)(shard, 0) for shard in shards))
            slots = [state.store.index.find_keys(list(map(key_of, own))) for own in own_ids]
            remote = RemoteTasks(list(shards), slots, stand_in_width(state.d - 1))
        state.calibrate(model._options(), remote)

    state.change(ids, list(map(key_of, ids)), calibrate)
    return state


def fit(model: AnyModel, frame: Any, *, y: Any, task: Any) -> AnyModel:
    """`model.fit` on a Dask DataFrame, whose columns other than `y` and `task` are the features.

    A task's rows may span partitions. The model is an ordinary one that holds no rows, so for
    classes, counts or your own learner it must have `keep_rows=False`.
    """
    own: Any = model
    _check(own, frame, y=y, task=task)
    is_ella = isinstance(own, ELLA)
    family = {"linear": GAUSSIAN, "logistic": LOGISTIC}.get(str(own.learner)) if is_ella else own._family()
    if family != GAUSSIAN and own.keep_rows:
        raise ValueError("the rows stay on the workers, so a model of classes or counts needs keep_rows=False")
    names = [name for name in frame.columns if name != y]
    position = None if is_ella else own._task_position(names, len(names))
    if position is None:
        names = [name for name in names if name != task]
    elif names[position] != task:
        raise ValueError(f"task={task!r} differs from the model's task_column, {names[position]!r}")
    if not names or y == task:
        raise ValueError("the frame needs separate columns for y, the task and at least one feature")
    if not is_ella:
        own._options()  # to refuse bad settings before any work
    columns, labels = _survey(frame, names, position, not is_ella, y if family == LOGISTIC else None)
    classes = None if labels is None else find_classes(labels, None, 2 if is_ella else None)
    reader = worker.Reader(columns, classes, y, task, family == COUNTS)
    summaries = _summaries(frame, reader, Settings(k=1))
    state = (_fit_ella if is_ella else _fit_estimator)(own, frame, reader, *summaries)
    with own._lock:
        own._state = state
    return model


def predict(model: Any, frame: Any, *, task: Any) -> Any:
    """`model.predict` on each partition, as a lazy Dask Series. Schema that the model did not learn are ignored."""
    _check(model, frame, task=task)
    model = copy.deepcopy(model)  # the model as it is now, whenever the result is computed
    state = model._learned()
    names = state.columns.names or [name for name in frame.columns if name != task or state.columns.task is not None]
    if missing := [name for name in names if name not in list(frame.columns)]:
        raise ValueError(f"the frame lacks the model's columns {missing}")
    dtype = float if state.classes is None else pandas.Series(state.classes).dtype
    empty = pandas.Series([], index=frame._meta.index, dtype=dtype, name="prediction")
    return frame.map_partitions(worker.predict, literal(model), names, task, literal(empty), meta=empty)
