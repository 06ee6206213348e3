"""Some tasks with their rows, and what calibration asks of them. A thread and a Dask worker run the same code."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._input.checks import NO_INTEGERS, NO_NUMBERS
from .._linalg.solvers import task_work_size
from .._linalg.sums import Sums, sums_shapes
from .._runtime.memory import scratch
from .._runtime.threads import in_order
from .families import Family
from .kernels.layout import NOISE, THETA, Prior, TaskData, TaskFits, code_columns, stand_in_width, summary_width
from .kernels.stream import ADD, update_sums
from .kernels.sweep import ADVANCE, ENCODE, SETTLE, START, sweeping
from .scaling import NOTHING


class Overflow(ArithmeticError):
    """Its argument is the slot of the task whose fit is not finite."""


class PassTotals(NamedTuple):
    """What the reduce needs from one pass over tasks: A and b, and then a row for each task."""

    blocks: np.ndarray
    b: np.ndarray
    states: np.ndarray
    codes: np.ndarray
    code_variances: np.ndarray
    noises: np.ndarray
    evidence: np.ndarray


def _writable(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return np.require(value, requirements=["C", "A", "W"])
    if isinstance(value, dict):
        return {name: _writable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(map(_writable, value))
    return value


class Shard:
    """Methods rebind attributes and never write into their arrays, so a shallow copy is a snapshot."""

    def __init__(self, family: Family, slots: np.ndarray, data: TaskData, stand_ins: list[np.ndarray]) -> None:
        self.family, self.slots, self.data = family, slots, data
        self.stand_ins = stand_ins  # one array a linear model, or none
        self.states: dict[int, np.ndarray] = {}  # by linear model

    def __sizeof__(self) -> int:
        """Dask spills by this."""
        return self.data.rows.nbytes + self.data.records.nbytes

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """What came over the wire or from disk may be read-only or unaligned."""
        vars(self).update(_writable(fields))

    def __copy__(self) -> "Shard":
        shard = object.__new__(Shard)
        vars(shard).update(vars(self))
        return shard

    def select(self, chosen: np.ndarray) -> "Shard":
        """The tasks whose slots are marked."""
        data, picked = self.data, chosen[self.slots]
        if len(data.starts):
            counts = np.diff(data.starts)
            data = data._replace(
                rows=data.rows[np.repeat(picked, counts)], starts=np.append(0, np.cumsum(counts[picked]))
            )
        stand_ins = [array[picked] for array in self.stand_ins]
        return Shard(self.family, self.slots[picked], data._replace(records=data.records[picked]), stand_ins)

    def fit(
        self, h: int, mode: int, prior: Prior, work: np.ndarray | None = None, clock: np.ndarray = NO_INTEGERS
    ) -> TaskFits:
        """One sweep of linear model h."""
        count, d, k = len(self.slots), len(prior.psi), len(prior.basis) - 1
        fits = TaskFits(
            np.empty((count, THETA + d)) if mode in (START, SETTLE) else self.states[h].copy(),
            np.empty((count, summary_width(d, k))),
            np.empty((count, 2 * d)) if mode == ADVANCE else NOTHING,
            np.empty((count, stand_in_width(d - 1))) if self.stand_ins else NOTHING,
        )
        data = self.data._replace(stand_ins=self.stand_ins[h]) if self.stand_ins else self.data
        sweep = sweeping(self.family.on_rows if len(data.starts) else self.family.on_moments)
        if (
            failed := sweep(mode, data, prior, fits, clock, scratch(task_work_size(d, k)) if work is None else work)
        ) >= 0:
            raise Overflow(int(self.slots[failed]))
        self.states = self.states | {h: fits.states}
        return fits

    def start(self, h: int, prior: Prior) -> np.ndarray:
        return self.fit(h, START, prior).states

    def totals(self, h: int, mode: int, prior: Prior) -> PassTotals:
        """With the basis's own uncertainty in the prior, this is a second sweep, which leaves out A and b."""
        fits, d, k = self.fit(h, mode, prior), len(prior.psi), len(prior.basis) - 1
        sums = Sums(NOTHING, NOTHING, NOTHING, NO_NUMBERS)
        if not len(prior.basis_covariance):
            sums = Sums(*map(np.zeros, sums_shapes(d, k + 1).values()))
            update_sums(sums, fits.summaries, ADD, 0.0)
        codes, variances = (fits.summaries.take(columns, axis=1) for columns in code_columns(d, k))
        return PassTotals(
            sums.blocks, sums.b, fits.states, codes, variances, fits.summaries[:, NOISE].copy(), fits.evidence
        )

    def finish(
        self, priors: list[Prior], work: np.ndarray | None = None, clock: np.ndarray = NO_INTEGERS
    ) -> list[TaskFits]:
        """The fits to keep, from the states that calibration left or else from scratch."""
        mode = ENCODE if self.states else SETTLE
        return [self.fit(h, mode, prior, work, clock) for h, prior in enumerate(priors)]


class Shards(Protocol):
    """Shards that live somewhere."""

    slots: list[np.ndarray]  # of each shard's tasks

    def select(self, chosen: np.ndarray) -> "Shards":
        """The tasks whose slots are marked."""

    def map(self, method: Callable[..., Any], *shared: Any) -> Iterator[Any]:
        """`method(shard, *shared)` for each shard, in order. What it changes in a shard stays."""


class LocalShards:
    def __init__(self, shards: list[Shard], threads: int) -> None:
        self.shards, self.threads, self.slots = shards, threads, [shard.slots for shard in shards]

    def select(self, chosen: np.ndarray) -> "LocalShards":
        return LocalShards([shard.select(chosen) for shard in self.shards if chosen[shard.slots].any()], self.threads)

    def map(self, method: Callable[..., Any], *shared: Any) -> Iterator[Any]:
        return in_order(lambda shard, _: method(shard, *shared), self.shards, self.threads, NO_NUMBERS)
