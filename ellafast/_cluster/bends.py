"""Curves and trees for tasks on Dask's workers. The learner finds them, on a bounded sample of the rows."""

import numpy as np

from .._input.ids import keys_of
from .._mixed.calibration.nonlinear import bend
from .._mixed.calibration.nonlinear.rows import TaskRows
from .._mixed.calibration.nonlinear.search import Bends
from .._mixed.calibration.rebuild import Draft
from .._mixed.options import Options
from .._mixed.plan import DataPlan
from .._mixed.tasks.shards import Shard, Shards
from .._store.records import ROWS


def _rows_of(shard: Shard, plan: DataPlan) -> TaskRows:
    return TaskRows(plan, shard.data.rows, np.diff(shard.data.starts))


def _sample(shard: Shard, plan: DataPlan, chosen: np.ndarray, cap: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows, and the slot of each one's task."""
    own = chosen[shard.slots]
    rows = bend.thinned(_rows_of(shard, plan).take_tasks(own), cap, seed)
    return rows.rows, np.repeat(shard.slots[own], rows.counts)


def _lay_out(shard: Shard, plan: DataPlan, bends: Bends, codes: np.ndarray) -> dict[str, np.ndarray]:
    """Give the shard its curves and the trees' scores. Returns its tasks' tables."""
    curved, store = bend.with_bends(_rows_of(shard, plan), bends, codes[shard.slots], 1)
    vars(shard).update(vars(curved.shard(store, np.arange(len(store), dtype=np.int64))), slots=shard.slots)
    return {name: store.table(name) for name in curved.widths if name not in curved.keeping.lasting}


def bent(draft: Draft, remote: Shards, options: Options) -> Draft:
    """`bend.bent`, for a draft whose rows are remote."""
    counts, seed, old = draft.data.table("records")[:, ROWS].astype(np.int64), draft.seed, draft.plan
    chosen = bend.choose_tasks(old, draft.data, counts, seed)
    rows, slots = map(np.concatenate, zip(*remote.map(_sample, old, chosen, bend.row_cap(counts[chosen]), seed)))
    sample = TaskRows(old, rows[np.argsort(slots, kind="stable")], np.unique(slots, return_counts=True)[1])
    with options.progress() as tick:
        bends = bend.search_for(old)(sample, draft.terms, seed, options.max_components, options.threads, tick)

    plan, ids = old.with_curves(bends.curves), draft.data.index.ids
    store = plan.new_store()
    store.admit(ids, keys_of(ids))
    for slots, tables in zip(remote.slots, remote.map(_lay_out, old, bends, bend.codes_of(chosen))):
        for name, table in tables.items():
            store.table(name)[slots] = table
    return draft._replace(plan=plan, data=store, terms=draft.terms | {"trees": bends.trees}, priors=bends.priors)
