"""Boosted trees that all tasks share. Between calibrations they are fixed, and a stored row keeps its scores.

Known tasks' own effects soak up what the columns say about whole tasks, so the trees never learn it. A second forest
does, for newcomers. It fades from a task as that task's own rows take over.

The tasks' table "tree_codes" has each task's category among the trees' inputs, plus one; or zero for a newcomer.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ..._input.checks import NO_NUMBERS
from ..._input.design import Design
from ..._input.ids import Groups
from ..._input.schema import Schema
from ..._store.layout import SavedArrays
from ..._store.tasks import TaskStore
from ..families import Posteriors
from ..kernels.forecasts import JUDGED
from ..kernels.layout import Scaling
from ..kernels.read import RowScores
from ..shards import Offsets, Shard, Shards
from .forest import Forest
from .term import Query, TaskPart, Term
from .tree_inputs import TreeInputs

_WORTH_A_REFIT = 0.05  # of the loss


def _attach(shard: Shard, at: int, heads: int, scaling: Scaling) -> None:
    for h in range(heads):
        shard.set_offsets("trees", h, Offsets(shard.data.rows[:, at + h].copy()), scaling)


class _TaskScores(NamedTuple):
    columns: np.ndarray
    while_new: np.ndarray  # for the last rows, in so far as the task still follows the population; may be empty
    widening: float

    def add_to(self, out: RowScores, count: int, unit: float, h: int) -> None:
        scores = self.columns[-count:, h]
        if len(self.while_new):
            scores = scores + np.minimum(np.maximum(out.follows[:count], 0.0), 1.0) * self.while_new[:, h]
        out.means[:count] += scores / unit


class Trees(Term):
    def __init__(self, inputs: TreeInputs, forest: Forest, newcomers: Forest, widening: float) -> None:
        self.inputs, self.forest, self.newcomers = inputs, forest, newcomers
        self.widening = (
            widening  # of the noise, or for classes of the log loss: trees fit their own rows better than new ones
        )
        self.needs_follows = len(newcomers) > 0

    @classmethod
    def empty(cls, schema: Schema, heads: int) -> Self:
        return cls(TreeInputs(schema, []), Forest.empty(heads), Forest.empty(heads), 1.0)

    def copy(self, schema: Schema) -> Self:
        return type(self)(TreeInputs(schema, self.inputs.dates), self.forest, self.newcomers, self.widening)

    def columns(self, design: Design, store: TaskStore, tasks: np.ndarray) -> np.ndarray:
        if not (len(self.forest) and store.has_rows):
            return np.zeros((len(design.y), self.forest.outputs))
        codes = np.zeros(len(design.y))
        rows = design.groups.order if len(design.groups.order) else slice(None)
        codes[rows] = np.repeat(store.table("tree_codes")[tasks, 0], np.diff(design.groups.starts))
        return self.forest.score(self.inputs.of(design.X, codes))

    def read_task(self, X: np.ndarray, groupings: Sequence[Groups], slots: np.ndarray, store: TaskStore) -> TaskPart:
        if not (len(self.forest) or len(self.newcomers)):
            return _TaskScores(np.zeros((len(X), self.forest.outputs)), NO_NUMBERS, 1.0)
        code = store.tables["tree_codes"].array.item(slot) if (slot := slots.item()) >= 0 else 0.0
        inputs = self.inputs.of(X, code)
        while_new = NO_NUMBERS if code or not len(self.newcomers) else self.newcomers.score(inputs[-JUDGED:])
        return _TaskScores(self.forest.score(inputs), while_new, self.widening)

    def growth_due(self) -> float:
        """More rows close the gap between the trees' loss on their own rows and on new ones, half from each side."""
        attainable = (1 - 1 / self.widening) / 2
        return _WORTH_A_REFIT / (attainable - _WORTH_A_REFIT) if attainable > _WORTH_A_REFIT else 1.0

    def attach(self, shards: Shards, at: int, store: TaskStore, scaling: Scaling) -> None:
        if len(self.forest):
            list(shards.map(_attach, at, self.forest.outputs, scaling))

    def add_to(self, scores: list[Posteriors], query: Query) -> list[Posteriors]:
        if not (len(self.forest) or len(self.newcomers)):
            return scores
        known, codes = query.slots >= 0, np.zeros(len(query.slots))
        codes[known] = query.store.table("tree_codes")[query.slots[known], 0]
        inputs = self.inputs.of(query.table.features, codes)
        added, new = self.forest.score(inputs, query.threads), codes == 0
        if len(self.newcomers) and new.any():
            shares = np.clip(np.column_stack(query.follows)[new], 0, 1)
            added[new] += shares * self.newcomers.score(inputs[new], query.threads)
        return [
            score._replace(means=score.means + own, noises=self.widening * score.noises)
            for score, own in zip(scores, added.T)
        ]

    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {"trees/dates": np.array(self.inputs.dates, np.int64), "trees/widening": np.array([self.widening])}
        for prefix, forest in (("trees", self.forest), ("newcomers", self.newcomers)):
            arrays |= {f"{prefix}/{name}": array for name, array in forest.arrays().items()}
        return {}, arrays

    def restore(self, details: dict[str, Any], saved: SavedArrays, store: TaskStore, at: int, d: int) -> None:
        schema, heads = self.inputs.schema, self.forest.outputs
        dates, self.widening = (
            saved.take("trees/dates", (None,), np.int64).tolist(),
            saved.take("trees/widening", (1,)).item(),
        )
        if not (set(dates) <= set(schema.clocks) and len(set(dates)) == len(dates) and self.widening > 0):
            raise ValueError("its trees are invalid")
        codes = store.table("tree_codes")
        if not np.array_equal(codes, np.abs(np.round(codes))):
            raise ValueError("a task's code in its trees is invalid")
        self.inputs = TreeInputs(schema, dates)
        self.forest, self.newcomers = (
            Forest.restored(saved, f"{name}/", self.inputs.width, heads) for name in ("trees", "newcomers")
        )
        self.needs_follows = len(self.newcomers) > 0
