"""From a draft with all its rows to one with new curves and trees."""

from collections.abc import Callable

import numpy as np

from ...._store.tasks import TaskStore
from ...options import Options
from ...plan import DataPlan
from ..rebuild import Draft, screen
from .in_time import find_trees
from .rows import TaskRows, in_place_of
from .search import Bends, find_bends

SAMPLE_ROWS = 200_000  # bounds the time and memory of a search
_LEAST_TASKS = 100  # in a sample, however large they are


def choose_tasks(plan: DataPlan, store: TaskStore, counts: np.ndarray, seed: int) -> np.ndarray:
    """Marks whole tasks, none of them wild, with a bounded number of rows. `thinned` bounds a few huge ones."""
    order = np.random.default_rng(seed).permutation(np.flatnonzero(screen(plan, store)[2]))
    chosen, sizes = np.zeros(len(counts), bool), np.minimum(counts[order], SAMPLE_ROWS // _LEAST_TASKS)
    chosen[order[np.cumsum(sizes) <= SAMPLE_ROWS]] = True
    return chosen


def row_cap(counts: np.ndarray) -> int:
    """The most rows that any one task may keep, for all to have a bounded number."""
    rising = np.sort(counts)
    totals = np.cumsum(rising) - rising  # of the smaller tasks
    caps = (SAMPLE_ROWS - totals) // np.arange(len(rising), 0, -1)
    return int(caps[np.argmax(caps < rising)]) if counts.sum() > SAMPLE_ROWS else SAMPLE_ROWS


def thinned(rows: TaskRows, cap: int, seed: int) -> TaskRows:
    if rows.counts.max(initial=0) <= cap:
        return rows
    kept = [np.random.default_rng([seed, count]).permutation(count) < cap for count in rows.counts]
    return rows.take_rows(np.concatenate(kept))


def codes_of(chosen: np.ndarray) -> np.ndarray:
    return (np.cumsum(chosen) * chosen)[:, None].astype(float)


def search_for(plan: DataPlan) -> Callable[..., Bends]:
    return find_trees if plan.clock else find_bends


def with_bends(rows: TaskRows, bends: Bends, codes: np.ndarray, threads: int) -> tuple[DataPlan, TaskStore]:
    """The rows stored anew, with their curves and the trees' scores. `codes` has a row for each task."""
    plan, trees, scores = rows.plan.with_curves(bends.curves), bends.trees, None
    if len(trees.forest):
        each, parts = np.repeat(codes, rows.counts), range(SAMPLE_ROWS, len(rows.rows), SAMPLE_ROWS)
        inputs = map(trees.inputs.of, np.split(rows.rows, parts), np.split(each, parts))  # never all at once
        scores = np.vstack([trees.forest.score(part, threads) for part in inputs])
    store = rows.stored(plan, scores, threads)
    store.replace(tree_codes=codes)
    return plan, store


def bent(draft: Draft, options: Options) -> Draft:
    old, rows = draft.data, TaskRows.of(draft.plan, draft.data)
    chosen = choose_tasks(draft.plan, old, rows.counts, draft.seed)
    sample, codes = thinned(rows.take_tasks(chosen), row_cap(rows.counts[chosen]), draft.seed), codes_of(chosen)
    with options.progress() as tick:
        bends = search_for(draft.plan)(sample, draft.terms, draft.seed, options.max_components, options.threads, tick)
    plan, store = with_bends(rows, bends, codes, options.threads)
    store = in_place_of(old, store, plan.schema)
    return draft._replace(plan=plan, data=store, terms=draft.terms | {"trees": bends.trees}, priors=bends.priors)
