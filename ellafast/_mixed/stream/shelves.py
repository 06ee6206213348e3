"""Keeping the shelves of `whole_step` true to a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._input.checks import FLOAT
from ..._jit.kernel import unchecked
from ..._jit.shelf import SHELF
from ..._store.tasks import TaskStore
from ..layout import NOTHING
from ..model import MixedModel
from ..terms.levels.row_kernels import LevelView
from .journal import new_journal
from .kernels.forecasts import Forecasts
from .kernels.frames import shelve_call, shelve_frame, shelve_table

_NO_LEVELS = LevelView(NOTHING, NOTHING, NOTHING, NOTHING, NOTHING, 0, 0)


def heads_of(model: MixedModel, digests: Sequence[np.ndarray]) -> list[Any]:
    """The fields of each linear model's `Head`."""
    tables, least_rows = model.store.tables, model.plan.keeping.least_rows
    return [
        (own.prior, own.sums, tables[own.name].array, digests[h] if digests else NOTHING, least_rows, own.memo)
        for h, own in enumerate(model.effects)
    ]


class Shelves:
    def __init__(self, model: MixedModel, ledger: np.ndarray) -> None:
        store, plan, self.ledger = model.store, model.plan, ledger
        levels: Any = model.terms.get("levels")
        self.levels = levels
        self.journal, self.restore = new_journal(model, levels.storage if levels else None)
        self.all = np.empty((1 + len(model.effects) + len({*store.tables, *plan.keeping.passing}), SHELF))
        self.array, self.for_call = self.all[:0], self.all[0]
        self.lease: list[bool] = []
        self.tables: Any = None
        self.arena: Any = None
        self.rises: list[np.ndarray] = []  # nobody else keeps these alive

    def hold_for(self, store: TaskStore) -> Any:
        """Whether every table is still where the frames have it."""
        return self.lease and self.tables is store.tables and self.arena is store.arena

    def put_call(self, call: Any, made: Forecasts) -> None:
        unchecked(shelve_call)(self.for_call, (call, made))

    def put_frames(self, model: MixedModel) -> None:
        store, plan, lease, count = model.store, model.plan, self.lease, len(model.effects)
        lease.clear()
        store.arena.lend(lease)
        arrays = {name: table.lend(lease) for name, table in store.tables.items()}
        digests = [arrays[name] for name in (*plan.keeping.lasting, *plan.keeping.passing) if name in arrays]
        record, self.rises = (arrays["errors"], model.errors), []
        common = plan.tables_of(store), self.ledger, model.fences, model.schedule.counters, record, self.journal, count
        for h, head in enumerate(heads_of(model, digests)):
            levels = (
                self.levels.view(h, plan.at["levels"], arrays["homes"], head[0], lease) if self.levels else _NO_LEVELS
            )
            self.rises.append(levels.rises)
            trees_at = plan.at["trees"] + h if plan.extras["trees"] else -1
            unchecked(shelve_frame)(self.all[1 + h], (*common, head, levels, plan.exposure_at, trees_at))
        for shelf, array in zip(self.all[1 + count :], arrays.values()):
            unchecked(shelve_table)(shelf, array.view(FLOAT))
        self.array, self.tables, self.arena = self.all[: 1 + count + len(arrays)], store.tables, store.arena
        lease.append(True)
