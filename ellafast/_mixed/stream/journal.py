"""Undoing a step of one task from its journal, which `kernels/frames.py` writes."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from ..._jit.kernel import unchecked
from ..._store.table import Table
from ..._store.tasks import Restore, TaskStore
from ..model import MixedModel, shared_layout
from ..tasks.effects import TaskEffects
from ..tasks.kernels.sums import exchange
from .kernels.frames import CHANGE, KEYS, Journal

_ENTRIES = 16  # steps to a copy of A


def _spans(store: TaskStore) -> dict[str, slice]:
    """Of the tables in an entry. Those that a change added come last, so they are not missed."""
    edges = list(itertools.accumulate((table.array.shape[1] for table in store.tables.values()), initial=1))
    return dict(zip(store.tables, map(slice, edges, edges[1:])))


def _exchange_again(entries: np.ndarray, effects: TaskEffects, store: TaskStore) -> None:
    """Those of the steps before the last. What one left of its task is in the task's next entry, or in the tables."""
    spans, slots = _spans(store), entries[:, 0].astype(np.int64).tolist()
    were_wild = entries[:, spans["wild"].start]
    for at, slot in enumerate(slots[:-1]):
        earlier = entries[at, spans[effects.name]]
        later, is_wild = store.table(effects.name)[slot], store.table("wild").item(slot, 0)
        if slot in slots[at + 1 :]:
            later, is_wild = entries[then := slots.index(slot, at + 1), spans[effects.name]], were_wild[then]
        earlier = np.zeros_like(earlier) if were_wild[at] else earlier
        unchecked(exchange)(effects.sums, earlier, later, not is_wild, 0.0, effects.work)


def _restore(
    journal: Journal, effects: Sequence[TaskEffects], levels: Table | None, store: TaskStore, change: int
) -> None:
    made_for, lag, *keys = journal.marks.tolist()
    if made_for != change:  # the kernel never began
        return
    entry = journal.entries[lag]
    for name, span in _spans(store).items() if entry[0] < len(store) else ():
        store.table(name)[int(entry[0])] = entry[span].view(store.table(name).dtype)
    if levels is not None:
        levels.array[keys] = entry[len(entry) - len(keys) * levels.array.shape[1] :].reshape(len(keys), -1)
    store.shared[...] = journal.backup
    for own in effects:
        _exchange_again(journal.entries[: lag + 1], own, store)
    for first, last in journal.stretches.tolist():
        store.shared[first:last] = journal.backup[first:last]


def new_journal(model: MixedModel, levels: Table | None) -> tuple[Journal, Restore]:
    store, keeping, groupings = model.store, model.plan.keeping, model.plan.groupings
    widths = dict.fromkeys(keeping.passing, keeping.width + 1)
    widths |= {name: table.array.shape[1] for name, table in store.tables.items()}
    width = 1 + sum(widths.values()) + (0 if levels is None else groupings * levels.array.shape[1])
    spans = (shared_layout(model.priors).spans[f"effects{h}/A"] for h in range(len(model.effects)))
    edges = [0, *(edge for span in spans for edge in (span.start, span.stop)), len(store.shared)]
    stretches, marks = np.array(edges, np.int64).reshape(-1, 2), np.zeros(KEYS + groupings, np.int64)
    marks[CHANGE] = -1
    journal = Journal(store.shared, np.empty_like(store.shared), stretches, np.empty((_ENTRIES, width)), marks)
    return journal, functools.partial(_restore, journal, model.effects, levels)
