"""Rows that lie behind their task's latest time. The smoother scores them, among the task's kept rows."""

import numpy as np

from ..._runtime.threads import chunks
from ..._store.rows import COUNT
from ..layout import NOTHING
from ..model import MixedModel
from ..terms.paths.kernels.state import STARTED, STEP
from ..terms.paths.own import look_back
from ..terms.paths.paths import Paths


def smoothed(model: MixedModel, paths: Paths, X: np.ndarray, slots: np.ndarray) -> list[np.ndarray]:
    """For each linear model, as `score_in_time` takes it. `slots` has each row's task."""
    store, heads = model.store, len(model.priors)
    if model.plan.keeping.drops_rows or not len(store):
        return [NOTHING] * heads
    filters, steps = store.tables["filters0"].array, paths.clock.steps(X, model.schema.shown)
    behind = np.flatnonzero((slots >= 0) & (filters[slots, STARTED] > 0) & (steps < filters[slots, STEP]))
    if not len(behind):
        return [NOTHING] * heads
    twins = originals = behind[:0]
    if model.constraint:  # the smoother rounds equal rows differently, which would turn a flat line by an ulp
        keys = np.ascontiguousarray(np.column_stack([slots[behind], X[behind]]))
        _, firsts, kinds = np.unique(keys.view(f"V{keys[0].nbytes}").ravel(), return_index=True, return_inverse=True)
        twins, originals, behind = behind, behind[firsts[kinds]], behind[firsts]
    behind, out = behind[np.argsort(slots[behind], kind="stable")], np.full((heads, len(X), 2), -1.0)
    tasks, starts = np.unique(slots[behind], return_index=True)
    starts = np.append(starts, len(behind))
    for run in chunks(1000.0 * (store.extents[tasks, COUNT] + np.diff(starts))):
        rows, counts = behind[starts[run.start] : starts[run.stop]], np.diff(starts[run.start : run.stop + 1])
        shard = model.plan.shard(store, tasks[run].astype(np.int64))
        out[:, rows] = look_back(shard, paths, model.certain_priors, paths.slope_scores(store), X[rows], counts)
    out[:, twins] = out[:, originals]
    return list(out)
