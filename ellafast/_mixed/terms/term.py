"""What the rest of the model asks of a term."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from ..._input.design import Design
from ..._input.ids import Groups
from ..._input.schema import Schema, Table
from ..._store.layout import SavedArrays
from ..._store.tasks import TaskStore
from ..families import Posteriors
from ..kernels.layout import Prior, Scaling
from ..kernels.read import RowScores
from ..shards import Shard, Shards


class Query(NamedTuple):
    """Rows to predict."""

    table: Table
    slots: np.ndarray  # of each row's task, or -1
    store: TaskStore
    follows: list[np.ndarray]  # for each linear model, as in `RowScores`
    threads: int


class TaskPart(Protocol):
    """A term's part in some rows of one task."""

    @property
    def columns(self) -> np.ndarray:
        """As they would be stored."""

    @property
    def widening(self) -> float:
        """Of the noise."""

    def add_to(self, out: RowScores, count: int, unit: float, h: int) -> None:
        """To linear model h's forecasts, in this unit, of the last `count` rows. Those are `JUDGED` or fewer."""


class Refit:
    """A term's part in the passes of one calibration. This one has none."""

    learns, is_settled = False, True

    def step(self, h: int, prior: Prior) -> tuple[Prior, float]:
        """Improve the term for linear model h. Returns the prior, whose m may have moved with it, and how much of what
        the tasks' intercepts seem to tell of their variance the term has taken."""
        return prior, 0.0

    def finish(self, priors: list[Prior]) -> None:
        pass


class Term(abc.ABC):
    """A term has some columns of the stored rows to itself, and any tables of the tasks that the plan names."""

    needs_every_task = False  # in calibration's passes, where a sample would otherwise do
    needs_follows = False
    is_fixed = False  # then a stream never changes it, and its stored columns are its scores and stand last

    @abc.abstractmethod
    def copy(self, schema: Schema) -> Self:
        """One that a calibration may change, for these columns. They may have grown."""

    @abc.abstractmethod
    def columns(self, design: Design, store: TaskStore, tasks: np.ndarray) -> np.ndarray:
        """Its columns for new rows, whose `tasks` have these slots. A change to the term is undone with the store."""

    @abc.abstractmethod
    def read_task(self, X: np.ndarray, groupings: Sequence[Groups], slots: np.ndarray, store: TaskStore) -> TaskPart:
        """`slots` has one entry, which is -1 for a task never seen."""

    def open_task(self, design: Design, slots: np.ndarray, store: TaskStore) -> TaskPart:
        """The same for rows that are to be learned, with what `columns` does."""
        return self.read_task(design.X, design.groupings, slots, store)

    def merge(self, other: Self) -> None:  # noqa: B027
        """Before any calibration, take in what `columns` told another term."""

    @abc.abstractmethod
    def attach(self, shards: Shards, at: int, store: TaskStore, scaling: Scaling) -> None:
        """Set the shards' offsets from the term as it is. Its columns start `at` this one."""

    def refit(self, shards: Shards, at: int, store: TaskStore, priors: list[Prior], has_all_rows: bool) -> Refit:
        return Refit()

    def growth_due(self) -> float:
        """By what share the rows may grow before a refit of the term is worth its time."""
        return 1.0

    def follow(self, shard: Shard, at: int, store: TaskStore, priors: list[Prior], news: "News") -> None:  # noqa: B027
        """In a stream, learn from a settled shard's new rows, and leave it settled."""

    def note_fits(self, shards: Shards, at: int, store: TaskStore, has_all_rows: bool) -> None:  # noqa: B027
        """These tasks' summaries have just been made under the term as it is."""

    def can_spare(self, slot: int, at: int, store: TaskStore) -> bool:
        """Whether `withdraw` can take this task out."""
        return True

    def withdraw(  # noqa: B027
        self, settled: Callable[[], Shard], has_say: bool, at: int, store: TaskStore, priors: list[Prior]
    ) -> None:
        """In place, as part of the store's change. `settled` gives the task as a shard; a wild one had no say."""

    def forget(self, rows: np.ndarray, at: int, store: TaskStore) -> None:  # noqa: B027
        """The task with these stored rows has left the store. Both the term and the store are copies."""

    def adjust(self, thetas: np.ndarray, h: int, store: TaskStore, prior: Prior, work: np.ndarray) -> None:  # noqa: B027
        """Bring the tasks' θ up to date with how the term has moved since their summaries were made."""

    @abc.abstractmethod
    def add_to(self, scores: list[Posteriors], query: Query) -> list[Posteriors]:
        """At prediction."""

    @abc.abstractmethod
    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Its entries for the header's details, and its arrays."""

    @abc.abstractmethod
    def restore(self, details: dict[str, Any], saved: SavedArrays, store: TaskStore, at: int, d: int) -> None:
        """Into an empty term, with the store restored already. Refuses what does not fit it."""


class News(NamedTuple):
    """What a streaming step brought to a shard."""

    rows: np.ndarray  # how many of each task's last rows are new
    counted: np.ndarray  # marks the tasks that are not wild
    faded: float  # the weight that decay took, over the weight that came
