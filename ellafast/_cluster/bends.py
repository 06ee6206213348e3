"""Curves and trees for tasks on Dask's workers. One worker finds them, on a bounded sample of the rows."""

from typing import Any

import dask
import numpy as np

from .._input.ids import key_of
from .._mixed.calibration.nonlinear import bend
from .._mixed.calibration.nonlinear.rows import TaskRows
from .._mixed.calibration.nonlinear.search import Bends
from .._mixed.calibration.rebuild import Draft
from .._mixed.options import Options
from .._mixed.plan import DataPlan
from .._mixed.tasks.shards import Shard
from .._mixed.terms.term import Term
from .._store.records import ROWS
from .remote import RemoteShards, literal


def _rows_of(shard: Shard, plan: DataPlan) -> TaskRows:
    return TaskRows(plan, shard.data.rows, np.diff(shard.data.starts))


def _sample(shard: Shard, plan: DataPlan, chosen: np.ndarray, cap: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows, and the slot of each one's task."""
    own = chosen[shard.slots]
    rows = bend.thinned(_rows_of(shard, plan).take_tasks(own), cap, seed)
    return rows.rows, np.repeat(shard.slots[own], rows.counts)


def _find(parts: list[Any], plan: DataPlan, terms: dict[str, Term], seed: int, most: int, threads: int) -> Bends:
    rows, slots = map(np.concatenate, zip(*parts))
    sample = TaskRows(plan, rows[np.argsort(slots, kind="stable")], np.unique(slots, return_counts=True)[1])
    return bend.search_for(plan)(sample, terms, seed, most, threads, lambda share: None)


def _lay_out(shard: Shard, plan: DataPlan, bends: Bends, codes: np.ndarray) -> tuple[Shard, dict[str, np.ndarray]]:
    """The shard with its curves and the trees' scores, and its tasks' tables."""
    curved, store = bend.with_bends(_rows_of(shard, plan), bends, codes[shard.slots], 1)
    new = curved.shard(store, np.arange(len(store), dtype=np.int64))
    new.slots = shard.slots
    return new, {name: store.table(name) for name in curved.widths if name not in curved.keeping.lasting}


def bent(draft: Draft, remote: RemoteShards, options: Options) -> tuple[Draft, RemoteShards]:
    """`bend.bent`, for a draft whose rows are remote."""
    counts, seed, old = draft.data.table("records")[:, ROWS].astype(np.int64), draft.seed, literal(draft.plan)
    chosen = bend.choose_tasks(draft.plan, draft.data, counts, seed)
    marks, cap = literal(chosen), bend.row_cap(counts[chosen])
    parts = [dask.delayed(_sample)(shard, old, marks, cap, seed) for shard in remote.shards]
    find, terms = dask.delayed(_find), literal(draft.terms)
    bends = find(parts, old, terms, seed, options.max_components, options.threads).compute()

    shared = old, literal(bends), literal(bend.codes_of(chosen))
    pairs = [dask.delayed(_lay_out)(shard, *shared) for shard in remote.shards]
    both = dask.persist(*(pair[side] for side in (0, 1) for pair in pairs))
    plan, ids = draft.plan.with_curves(bends.curves), draft.data.index.ids
    store = plan.new_store()
    store.admit(ids, list(map(key_of, ids)))
    for slots, tables in zip(remote.slots, dask.compute(*both[len(pairs) :])):
        for name, table in tables.items():
            store.table(name)[slots] = table
    draft = draft._replace(plan=plan, data=store, terms=draft.terms | {"trees": bends.trees}, priors=bends.priors)
    return draft, RemoteShards(list(both[: len(pairs)]), remote.slots)
