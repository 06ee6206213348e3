"""What the rest of the model asks of a term."""

import abc
from typing import Any, NamedTuple, Self

import numpy as np

from ..._input.design import Design
from ..._input.schema import Schema, Table
from ..._store.layout import SavedArrays
from ..._store.tasks import TaskStore
from ..families import Posteriors
from ..kernels.layout import Prior, Scaling
from ..shards import Shard, Shards


class Query(NamedTuple):
    """Rows to predict."""

    table: Table
    slots: np.ndarray  # of each row's task, or -1
    store: TaskStore
    follows: list[np.ndarray]  # for each linear model, as in `RowScores`
    threads: int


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

    @abc.abstractmethod
    def copy(self, schema: Schema) -> Self:
        """One that a calibration may change, for these columns. They may have grown."""

    @abc.abstractmethod
    def columns(self, design: Design, store: TaskStore, tasks: np.ndarray) -> np.ndarray:
        """Its columns for new rows, whose `tasks` have these slots. A change to the term is undone with the store."""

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


class FixedScores(NamedTuple):
    """What a term adds to one task's rows, in the user's units."""

    scores: np.ndarray
    while_new: np.ndarray  # for the last rows, in so far as the task still follows the population; may be empty
    widening: float  # of the noise

    def expected(self, follows: np.ndarray) -> np.ndarray:
        """For the last rows."""
        last = self.scores[-len(follows) :]
        return last + np.minimum(np.maximum(follows, 0.0), 1.0) * self.while_new if len(self.while_new) else last


class FixedTerm(Term):
    """One that a stream never changes. Its stored column is its score, and follows all other terms' columns."""

    @abc.abstractmethod
    def score_task(self, X: np.ndarray, slot: int, store: TaskStore, last: int) -> FixedScores:
        """For one linear model. The slot is -1 for a task never seen; so many `last` rows are to be predicted."""


class News(NamedTuple):
    """What a streaming step brought to a shard."""

    rows: np.ndarray  # how many of each task's last rows are new
    counted: np.ndarray  # marks the tasks that are not wild
    faded: float  # the weight that decay took, over the weight that came
    has_all_rows: bool
