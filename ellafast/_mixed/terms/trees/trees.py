"""Boosted trees that all tasks share. Between calibrations they are fixed, and a stored row keeps its scores.

Known tasks' own effects soak up what the columns say about whole tasks, so the trees never learn it. A second forest
does, for newcomers. It fades from a task as that task's own rows take over. Each grouping has such a forest too.

The tasks' table "tree_codes" has each task's category among the trees' inputs, plus one; or zero for a newcomer.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ...._forest.forest import Forest
from ...._forest.inputs import TreeInputs
from ...._input.ids import Groups
from ...._input.schema import Schema
from ...._store.layout import SavedArrays
from ...._store.tasks import TaskStore
from ...layout import Scaling
from ...tasks.kernels.read import ITS_NOISE, RowScores
from ...tasks.shards import Offsets, Shard, Shards
from ..term import Part, Scored, Term

_WORTH_A_REFIT = 0.05  # of the loss


def _attach(shard: Shard, at: int, heads: int, scaling: Scaling) -> None:
    for h in range(heads):
        shard.set_offsets("trees", h, Offsets(shard.data.rows[:, at + h].copy()), scaling)


class NewLevels(NamedTuple):
    """The forest for the levels of a grouping that came after the trees."""

    grouping: int
    known: int  # the slots below this are of levels that came before
    forest: Forest


class Use(NamedTuple):
    """Some rows' use of a newcomers' forest. The last two are by such row."""

    grouping: int  # or -1 for the tasks
    forest: Forest
    rows: np.ndarray
    divisors: np.ndarray  # of its scores
    fades: np.ndarray  # marks those where it counts only as far as the task follows the population


class _Scores:
    """Of some rows, as (rows, linear models)."""

    unseen = False

    def __init__(self, trees: "Trees", columns: np.ndarray, while_new: Callable[[], np.ndarray] | None = None) -> None:
        self.columns, self.widening, self.find_more = columns, trees.widening, while_new
        self.while_new: np.ndarray | None = None  # which rows that are only stored never need

    def add_to(self, out: RowScores, scored: Scored, h: int) -> None:
        scores, means = self.columns[:, h], out.means
        if self.find_more:
            self.while_new, self.find_more = self.find_more(), None
        if self.while_new is not None:
            whole, shared = self.while_new[:, :, h]
            scores = scores + whole + np.minimum(np.maximum(out.follows, 0.0), 1.0) * shared
        means += scores / scored[1].scaling.unit
        if len(out.tasks):
            out.tasks[:, ITS_NOISE] *= self.widening


class Trees(Term):
    _levels: Any  # the model's term of that name

    def __init__(
        self, inputs: TreeInputs, forest: Forest, newcomers: Forest, new_levels: list[NewLevels], widening: float
    ) -> None:
        self.inputs, self.forest, self.newcomers, self.new_levels = inputs, forest, newcomers, [*new_levels]
        self._indexes: list[Any] = []
        # Of the noise, or for classes of the log loss: trees fit their own rows better than new ones.
        self.widening = widening
        self.needs_follows = bool(newcomers or new_levels)

    @classmethod
    def empty(cls, schema: Schema, heads: int) -> Self:
        return cls(TreeInputs(schema, []), Forest.empty(heads), Forest.empty(heads), [], 1.0)

    def copy(self, schema: Schema) -> Self:
        inputs = TreeInputs(schema, self.inputs.dates)
        return type(self)(inputs, self.forest, self.newcomers, self.new_levels, self.widening)

    def join(self, terms: dict[str, Any]) -> None:
        """Since an earlier call, levels may have been forgotten. The later ones have then moved down in a new index."""
        self._levels = terms.get("levels")
        indexes = [self._levels.stores[new.grouping].index for new in self.new_levels]
        for at, (new, earlier, index) in enumerate(zip(self.new_levels, self._indexes, indexes)):
            self.new_levels[at] = new._replace(known=int((index.find_keys([*earlier.slots][: new.known]) >= 0).sum()))
        self._indexes = indexes

    def codes_of(self, tasks: np.ndarray, store: TaskStore) -> np.ndarray:
        table = store.tables["tree_codes"].array
        if len(tasks) == 1:
            return table[slot] if (slot := tasks.item()) >= 0 else np.zeros(1)
        codes = np.zeros(len(tasks))
        codes[tasks >= 0] = table[tasks[tasks >= 0], 0]
        return codes

    def read(
        self, X: np.ndarray, groupings: Sequence[Groups], tasks: np.ndarray, store: TaskStore, threads: int = 1
    ) -> Part:
        if not (len(self.forest) or self.needs_follows):
            return _Scores(self, np.zeros((len(X), self.forest.outputs)))
        scores = self.forest.score(inputs := self.inputs.of(X, codes := self.codes_of(tasks, store)), threads)
        if not self.new_levels and (not self.newcomers or codes.all()):
            return _Scores(self, scores)
        uses = self.uses(groupings, np.broadcast_to(tasks, len(X)), np.broadcast_to(codes == 0, len(X)), store)
        return _Scores(self, scores, functools.partial(self._while_new, inputs, uses, threads))

    def uses(
        self, groupings: Sequence[Groups], tasks: np.ndarray, is_new: np.ndarray, store: TaskStore
    ) -> Iterator[Use]:
        """Of the newcomers' forests, by rows with these tasks, of which the marked ones have no code."""
        if self.newcomers and len(rows := np.flatnonzero(is_new)):
            yield Use(-1, self.newcomers, rows, np.ones((len(rows), self.forest.outputs)), np.ones(len(rows), bool))
        for g, known, forest in self.new_levels:
            slots = groupings[g].spread(self._levels.stores[g].index.find_keys(groupings[g].keys))
            if len(rows := np.flatnonzero((slots < 0) | (slots >= known))):
                slots, divisors = slots[rows], np.ones((len(rows), forest.outputs))
                # A level's effect is shrunk to zero by this share, which the forest makes up for.
                rooms = self._levels.split(self._levels.tables[g][slots[slots >= 0]])[1]
                divisors[slots >= 0] += self._levels.variances[:, g] * rooms[..., 0, 0]
                at_home = (slots >= 0) & (tasks[rows] >= 0)
                at_home[at_home] = store.table("homes")[tasks[rows[at_home]], g] == slots[at_home] + 1
                yield Use(g, forest, rows, divisors, at_home)

    def _while_new(self, inputs: np.ndarray, uses: Iterator[Use], threads: int) -> np.ndarray:
        """From the newcomers' forests: what counts whole, and what counts as far as the task follows the population."""
        while_new = np.zeros((2, len(inputs), self.forest.outputs))
        for _, forest, rows, divisors, fades in uses:
            while_new[fades.astype(np.intp), rows] += forest.score(inputs[rows], threads) / divisors
        return while_new

    def growth_due(self) -> float:
        """More rows close the gap between the trees' loss on their own rows and on new ones, half from each side."""
        attainable = (1 - 1 / self.widening) / 2
        return _WORTH_A_REFIT / (attainable - _WORTH_A_REFIT) if attainable > _WORTH_A_REFIT else 1.0

    def attach(self, shards: Shards, at: int, store: TaskStore, scaling: Scaling) -> None:
        if len(self.forest):
            list(shards.map(_attach, at, self.forest.outputs, scaling))

    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {"trees/dates": np.array(self.inputs.dates, np.int64), "trees/widening": np.array([self.widening])}
        forests = {"trees": self.forest, "newcomers": self.newcomers}
        for g, known, forest in self.new_levels:
            forests[f"new_levels{g}"], arrays[f"new_levels{g}/known"] = forest, np.array([known], np.int64)
        for prefix, forest in forests.items():
            arrays |= {f"{prefix}/{name}": array for name, array in forest.arrays().items()}
        return {}, arrays

    def restore(self, details: dict[str, Any], saved: SavedArrays, store: TaskStore, at: int, d: int) -> None:
        schema, heads = self.inputs.schema, self.forest.outputs
        dates = saved.take("trees/dates", (None,), np.int64).tolist()
        self.widening = saved.take("trees/widening", (1,)).item()
        if not (set(dates) <= {*schema.clocks, *schema.dates} and len(set(dates)) == len(dates) and self.widening > 0):
            raise ValueError("its trees are invalid")
        codes = store.table("tree_codes")
        if not np.array_equal(codes, np.abs(np.round(codes))):
            raise ValueError("a task's code in its trees is invalid")
        self.inputs = TreeInputs(schema, dates)
        forest = functools.partial(Forest.restored, saved, inputs=self.inputs.width, outputs=heads)
        self.forest, self.newcomers = forest("trees/"), forest("newcomers/")
        self.new_levels = [
            NewLevels(g, saved.take(f"new_levels{g}/known", (1,), np.int64).item(), forest(f"new_levels{g}/"))
            for g in range(len(schema.groups) + len(schema.wide))
            if f"new_levels{g}/known" in saved
        ]
        self.needs_follows = bool(self.newcomers or self.new_levels)
