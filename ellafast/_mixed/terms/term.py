"""What the rest of the model asks of a term."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from ..._input.design import Design
from ..._input.ids import Groups
from ..._input.schema import Schema
from ..._store.layout import SavedArrays
from ..._store.tasks import TaskStore
from ..layout import Prior, Scaling
from ..tasks.kernels.read import RowScores
from ..tasks.shards import Shard, Shards

Scored = tuple[np.ndarray, Prior]  # some rows' features with any curves or waves, and the prior that scored them


class Part(Protocol):
    """A term's part in some rows."""

    @property
    def columns(self) -> np.ndarray:
        """As they would be stored."""

    @property
    def unseen(self) -> np.ndarray | bool:
        """Marks the rows of which it knows nothing."""

    def add_to(self, out: RowScores, scored: Scored, h: int) -> None:
        """To the standardised scores of linear model h, with its uncertainty."""


class Term(abc.ABC):
    """A term scores rows, with its uncertainty, and stores itself. It has some columns of the stored rows to itself,
    and any tables of the tasks that the plan names.

    Unless it is a `LearningTerm`, a stream never changes it, and its stored columns are its scores and stand last.
    """

    needs_follows = False

    @property
    def work_size(self) -> int:
        """Of scratch, beyond a task's."""
        return 0

    def join(self, terms: dict[str, Any]) -> None:  # noqa: B027
        """It has become part of a model or a calibration with these terms, or they have forgotten a task."""

    @abc.abstractmethod
    def read(
        self, X: np.ndarray, groupings: Sequence[Groups], tasks: np.ndarray, store: TaskStore, threads: int = 1
    ) -> Part:
        """Score rows. `tasks` has the slot of each one's task, or one for all; -1 is a task never seen."""

    @abc.abstractmethod
    def attach(self, shards: Shards, at: int, store: TaskStore, scaling: Scaling) -> None:
        """Score stored rows: set the shards' offsets. Its columns start `at` this one."""

    def refit(
        self, shards: Shards, at: int, store: TaskStore, priors: list[Prior], has_all_rows: bool
    ) -> "Refit | None":
        """Its part in a calibration's passes, if it has one."""
        return None

    def growth_due(self) -> float:
        """By what share the rows may grow before a refit of the term is worth its time."""
        return 1.0

    @abc.abstractmethod
    def copy(self, schema: Schema) -> Self:
        """One that a calibration may change, for these columns. They may have grown."""

    @abc.abstractmethod
    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Its entries for the header's details, and its arrays."""

    @abc.abstractmethod
    def restore(self, details: dict[str, Any], saved: SavedArrays, store: TaskStore, at: int, d: int) -> None:
        """Into an empty term, with the store restored already. Refuses what does not fit it."""


class Refit:
    """A term's part in the passes of one calibration."""

    least_passes = 0  # or else as many as the tasks' own effects take
    basis_pass = 0  # if L should wait for the term: the pass after which it is started

    @property
    def is_settled(self) -> bool:
        return True

    def step(self, h: int, prior: Prior) -> tuple[Prior, float]:
        """Improve the term for linear model h. Returns the prior, whose m may have moved with it, and how much of what
        the tasks' intercepts seem to tell of their variance the term has taken."""
        return prior, 0.0

    def discount(self, evidence: np.ndarray) -> None:
        """After a `step`, take the same for the tasks' slopes out of a pass's `evidence`."""

    def finish(self, priors: list[Prior]) -> None:
        """After the last pass."""

    def extend(self, everyone: Shards) -> None:
        """To all tasks, if the passes ran on some."""

    def note_fits(self, everyone: Shards) -> None:
        """All tasks' summaries have just been made under the finished term."""


class LearningTerm(Term):
    """One that learns from the loss's gradients, beside the tasks, and so has to unlearn too.

    A calibration's passes then run on every task.
    """

    @abc.abstractmethod
    def admit(self, design: Design, store: TaskStore) -> None:
        """Make room for what is new in rows that are to be learned. That is undone with the store's change."""

    @abc.abstractmethod
    def follow(self, shard: Shard, at: int, store: TaskStore, priors: list[Prior], news: "News") -> None:
        """In a stream, learn from a settled shard's new rows, and leave it settled."""

    @abc.abstractmethod
    def adjust(self, thetas: np.ndarray, h: int, store: TaskStore, prior: Prior, work: np.ndarray) -> None:
        """Bring the tasks' θ up to date with how the term has moved since their summaries were made."""

    @abc.abstractmethod
    def merge(self, other: Self) -> None:
        """Before any calibration, take in what another term has admitted."""

    @abc.abstractmethod
    def withdraw(self, leaving: "Leaving", at: int, store: TaskStore, priors: list[Prior]) -> bool:
        """As part of the store's change. Returns False if something of theirs is left that only `forget` removes."""

    @abc.abstractmethod
    def fade_unkept(self, design: Design, store: TaskStore, tasks: np.ndarray, decay: float) -> None:
        """In place of `withdraw` where no rows are kept, before a call's rows are taken in under a strong decay."""

    @abc.abstractmethod
    def forget(self, rows: np.ndarray, at: int, store: TaskStore) -> None:
        """The task with these stored rows has left the store. Both the term and the store are copies."""


def learning(terms: dict[str, Term]) -> dict[str, LearningTerm]:
    return {name: term for name, term in terms.items() if isinstance(term, LearningTerm)}


class News(NamedTuple):
    """What a streaming step brought to a shard."""

    rows: np.ndarray  # how many of each task's last rows are new
    counted: np.ndarray  # marks the tasks that are not wild
    recounts: bool  # whether all earlier rows were withdrawn from the counts
    faded: float  # the weight that a mild decay took, over the weight that came
    has_all_rows: bool = True  # false where stand-ins hold some


class Leaving(NamedTuple):
    """Open tasks whose kept rows are about to decay, or to go."""

    tasks: np.ndarray  # their slots
    rows: np.ndarray
    settled: Callable[[], Shard] | None  # gives those that are not wild, if there are any
    decay: float
