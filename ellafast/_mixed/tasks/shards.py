"""Some tasks with their rows, and what calibration asks of them. A thread and a Dask worker run the same code."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..._input.checks import NO_INTEGERS, NO_NUMBERS
from ..._jit.kernel import unchecked
from ..._linalg.solvers import task_work_size
from ..._runtime.memory import own_scratch
from ..._runtime.threads import in_order
from ..._store.records import WEIGHT
from ..families import Family
from ..layout import (
    NOISE,
    NOTHING,
    THETA,
    Prior,
    Scaling,
    TaskData,
    TaskFits,
    code_columns,
    stand_in_width,
    summary_width,
)
from .kernels.rows import Linearised, differentiate, linearise, score_class, softmax_loss, subtract_rivals
from .kernels.stand_ins import shift_stand_ins
from .kernels.sums import add_tasks
from .kernels.sweep import (
    ABREAST_WORK,
    ADVANCE,
    ENCODE,
    RESUME,
    SETTLE,
    START,
    WIDEST_ABREAST,
    sweep_abreast,
    sweep_moments,
    sweep_rows,
    sweep_whitened,
)
from .units import unmixed

_MOST_ROUNDS = 30  # over the classes of a softmax


class Overflow(ArithmeticError):
    """Its argument is the slot of the task whose fit is not finite."""


class PassTotals(NamedTuple):
    """What the reduce needs from one pass over tasks: three sums, and then a row for each task."""

    blocks: np.ndarray
    b: np.ndarray
    moments: np.ndarray  # of the codes, packed
    states: np.ndarray
    noises: np.ndarray
    evidence: np.ndarray
    codes: np.ndarray  # only if asked for


class Offsets(NamedTuple):
    """What one term adds to one linear model. The last three are one a task, or empty."""

    scores: np.ndarray  # one a row, in the user's units
    spent: np.ndarray = NO_NUMBERS  # degrees of freedom
    shifts: np.ndarray = NO_NUMBERS  # how far the scores of rows that were not kept have risen since their stand-in
    tilts: np.ndarray = NOTHING  # what a stand-in's h loses beside that, as slopes in those scores have risen


_NO_OFFSETS = Offsets(NO_NUMBERS)


def log_totals(scores: np.ndarray) -> np.ndarray:
    """log Σ exp over the classes. SciPy's takes longer than the rest of a small step."""
    top = scores.max(axis=0)
    return top + np.log(np.exp(scores - top).sum(axis=0))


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
        self.whitened: dict[int, np.ndarray] = {}  # by linear model: under a clock, all that a fit reads
        self.states: dict[int, np.ndarray] = {}  # by linear model
        self.offsets: dict[tuple[str, int], Offsets] = {}  # by term and linear model
        self.scores = NOTHING  # of a softmax: each class's score of each row
        self.notes: dict[str, Any] = {}  # what terms keep between calls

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

    def set_offsets(self, term: str, h: int, offsets: Offsets, scaling: Scaling) -> None:
        self.offsets = self.offsets | {(term, h): offsets}
        self._rescore(h, scaling)

    def set_states(self, h: int, states: np.ndarray, scaling: Scaling) -> None:
        self.states = self.states | {h: states}
        self._rescore(h, scaling)

    def _summed(self, h: int) -> Offsets:
        own = [offsets for (_, head), offsets in self.offsets.items() if head == h]
        if len(own) < 2:
            return own[0] if own else _NO_OFFSETS
        parts = ([part for part in field if len(part)] for field in zip(*own))
        return Offsets(*(sum(present[1:], present[0]) if present else NO_NUMBERS for present in parts))

    def _rescore(self, h: int, scaling: Scaling) -> None:
        if len(self.scores):
            scores, data = self.scores.copy(), self.data._replace(offsets=self._summed(h).scores)
            unchecked(score_class)(data, self.family.traits, scaling, self.states[h], scores[h])
            self.scores = scores

    def couple(self, scaling: Scaling) -> None:
        """Once every class has its states, let each see the others."""
        if self.family.couples_classes:
            self.scores = np.zeros((len(self.states), len(self.data.rows)))
            for h in self.states:
                self._rescore(h, scaling)

    def data_of(self, h: int) -> TaskData:
        """As linear model h sees it."""
        if self.whitened:
            return TaskData(self.whitened[h], NOTHING, NO_INTEGERS, NOTHING, NO_NUMBERS, NO_NUMBERS, -1)
        data = self.data._replace(stand_ins=self.stand_ins[h]) if self.stand_ins else self.data
        if not (self.offsets or len(self.scores)):
            return data
        scores, spent, shifts, tilts = self._summed(h)
        if len(self.scores):
            scores = scores.copy() if len(scores) else np.zeros(len(data.rows))
            subtract_rivals(self.scores, h, data.starts, self.family.traits, self.states[h], scores)
        if len(shifts):
            data = data._replace(stand_ins=data.stand_ins.copy())
            shift_stand_ins(data.stand_ins, shifts)
            if len(tilts):
                data.stand_ins[:, 2 * tilts.shape[1] - 1 : 3 * tilts.shape[1] - 1] -= tilts
        return data._replace(offsets=scores, spent=spent)

    def fit(
        self, h: int, mode: int, prior: Prior, work: np.ndarray | None = None, clock: np.ndarray = NO_INTEGERS
    ) -> TaskFits:
        """One sweep of linear model h."""
        data, d, k = self.data_of(h), len(prior.psi), len(prior.basis) - 1
        fits, has_rows = self._new_fits(h, mode, d, k), len(data.starts) > 0
        is_narrow = not (has_rows or self.whitened) and d <= WIDEST_ABREAST
        if not is_narrow or unchecked(sweep_abreast)(mode, data, prior, fits, clock, own_scratch(ABREAST_WORK)) >= 0:
            fits = self._new_fits(h, mode, d, k) if is_narrow else fits
            sweep = unchecked(sweep_rows if has_rows else sweep_whitened if self.whitened else sweep_moments)
            work = own_scratch(task_work_size(d, k)) if work is None else work
            if (failed := sweep(mode, data, prior, fits, clock, work)) >= 0:
                raise Overflow(int(self.slots[failed]))
        if mode != ENCODE:
            self.set_states(h, fits.states, prior.scaling)
        return fits

    def _new_fits(self, h: int, mode: int, d: int, k: int) -> TaskFits:
        count = len(self.slots)
        return TaskFits(
            np.empty((count, THETA + d)) if mode in (START, SETTLE) else self.states[h].copy(),
            np.empty((count, summary_width(d, k))),
            np.empty((count, 2 * d)) if mode == ADVANCE else NOTHING,
            np.empty((count, stand_in_width(d - 1))) if self.stand_ins else NOTHING,
        )

    def start(self, h: int, prior: Prior) -> np.ndarray:
        return self.fit(h, START, prior).states

    def totals(self, h: int, mode: int, prior: Prior, with_codes: bool = False) -> PassTotals:
        """With the basis's own uncertainty in the prior, this is a second sweep, which leaves out the sums."""
        (states, summaries, evidence, _), (rows, d) = self.fit(h, mode, prior), prior.basis.shape
        sums, pairs = (NOTHING, NOTHING, NO_NUMBERS), rows * (rows + 1) // 2
        if not len(prior.basis_covariance):
            sums = np.zeros((pairs, d * (d + 1) // 2)), np.zeros((rows, d)), np.zeros(pairs)
            unchecked(add_tasks)(summaries, *sums, own_scratch(32 * pairs + 8))
        codes = summaries[:, code_columns(d, rows - 1)].copy() if with_codes else NOTHING
        return PassTotals(*sums, states, summaries[:, NOISE].copy(), evidence, codes)

    def weights(self) -> np.ndarray:
        return self.data.records[:, WEIGHT].copy()

    def linearise(self, h: int, prior: Prior) -> tuple[Linearised, np.ndarray]:
        """The rows' loss as a quadratic, and the precision of m that it gives."""
        fits, data, count, d = self.fit(h, ENCODE, prior), self.data_of(h), len(self.slots), len(prior.psi)
        sizes: list[Any] = [len(data.rows), len(data.rows), (count, d), (count, d * d), (count, d)]
        loss, precision = Linearised(data.rows, data.starts, *map(np.empty, sizes)), np.zeros((d, d))
        work, noises = own_scratch(task_work_size(d, len(prior.basis))), fits.summaries[:, NOISE].copy()
        unchecked(differentiate)(data, prior, fits.states, noises, loss.slopes, loss.curvatures, work)
        unchecked(linearise)(fits.states, fits.summaries, prior, loss, precision, work)
        self.notes = self.notes | {"noises": noises, "summaries": fits.summaries}
        return loss, precision

    def class_loss(self) -> float:
        """The log loss of a softmax, at the states."""
        return unchecked(softmax_loss)(self.scores, self.data.rows, own_scratch(16))

    def overshoot(self, share: float, scaling: Scaling) -> None:
        """Go on by this share of the way that the states have come since the last call."""
        earlier, self.notes = self.notes.get("states", self.states), self.notes | {"states": self.states}
        for h, states in self.states.items() if share else ():
            ahead = states.copy()
            ahead[:, THETA:] += share * (states[:, THETA:] - earlier[h][:, THETA:])
            self.set_states(h, ahead, scaling)

    def settle(
        self, priors: list[Prior], work: np.ndarray | None = None, clock: np.ndarray = NO_INTEGERS
    ) -> list[TaskFits]:
        """Fit the tasks under fixed priors, from their states if they have any."""
        if not self.family.couples_classes:
            mode = RESUME if self.states else SETTLE
            return [self.fit(h, mode, prior, work, clock) for h, prior in enumerate(priors)]
        if not self.states:
            self.start_from(priors, [unmixed(prior.basis[:1], prior.scaling) for prior in priors])
        loss, streak = self.class_loss(), 0
        for _ in range(_MOST_ROUNDS):
            self.overshoot(streak / (streak + 3), priors[0].scaling)
            fits = [self.fit(h, ADVANCE, prior, work, clock) for h, prior in enumerate(priors)]
            earlier, loss = loss, self.class_loss()
            if abs(earlier - loss) <= 1e-3 * loss + 1e-3:
                break
            streak = streak + 1 if loss < earlier else 0
        return fits

    def restart(self, priors: list[Prior]) -> None:
        """Find the states afresh under these priors."""
        self.states, self.scores = {}, NOTHING
        self.settle(priors)

    def start_from(self, priors: list[Prior], thetas: list[np.ndarray]) -> None:
        for h, prior in enumerate(priors):
            self.start(h, prior)[:, THETA:] = thetas[h]  # nobody else has seen these states yet
        self.couple(priors[0].scaling)

    def finish(self, priors: list[Prior]) -> list[TaskFits]:
        """The fits to keep, at the states that calibration left or else from scratch."""
        return [self.fit(h, ENCODE, prior) for h, prior in enumerate(priors)] if self.states else self.settle(priors)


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
        if len(self.shards) == 1:
            return iter([method(self.shards[0], *shared)])
        return in_order(lambda shard, _: method(shard, *shared), self.shards, self.threads, NO_NUMBERS)
