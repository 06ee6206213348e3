"""The map of calibration: pure functions of some tasks' data, which run as well in a thread as on a worker."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from .._input.checks import NO_INTEGERS
from .._jit.kernel import specialize
from .._linalg.solvers import task_work_size
from .._runtime.memory import scratch
from .kernels import laplace, layout
from .kernels.layout import GAUSSIAN, NOISE, THETA, code_columns, stand_in_width, terms_width
from .kernels.stream import add_terms
from .kernels.sweep import ADVANCE, sweep
from .prior import Prior

NOTHING = np.zeros((0, 0))


class Overflow(ArithmeticError):
    """Its argument is the slot of the task whose fit is not finite."""


@functools.cache
def sweep_kernel(family: int) -> Any:
    if family == GAUSSIAN:
        return sweep
    return specialize(
        sweep, start=laplace.start_laplace, expand=laplace.expand_laplace, advance=laplace.advance_laplace
    )


def empty_sums(d: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """A as packed blocks, and b, for m and k components."""
    return np.zeros(((k + 1) * (k + 2) // 2, d * (d + 1) // 2)), np.zeros((k + 1, d))


class TaskFits(NamedTuple):
    """A row for each task of a shard."""

    states: np.ndarray
    terms: np.ndarray
    evidence: np.ndarray
    stand_ins: np.ndarray


class PassTotals(NamedTuple):
    """What the reduce needs from one pass over a shard."""

    states: np.ndarray
    blocks: np.ndarray
    b: np.ndarray
    codes: np.ndarray
    code_variances: np.ndarray
    noises: np.ndarray
    evidence: np.ndarray


@dataclasses.dataclass(frozen=True)
class Shard:
    data: layout.Data
    slots: np.ndarray

    def run(
        self,
        mode: int,
        prior: layout.Prior,
        states: np.ndarray | None = None,
        work: np.ndarray | None = None,
        clock: np.ndarray = NO_INTEGERS,
    ) -> TaskFits:
        count, d, k = len(self.slots), len(prior[3]), len(prior[4]) - 1
        out = TaskFits(
            np.empty((count, THETA + d)) if states is None else states.copy(),
            np.empty((count, terms_width(d, k))),
            np.empty((count, 2 * d)) if mode == ADVANCE else NOTHING,
            np.empty((count, stand_in_width(d - 1))) if len(self.data[3]) else NOTHING,
        )
        work = scratch(task_work_size(d, k)) if work is None else work
        failed = sweep_kernel(prior[0][layout.FAMILY])(mode, self.data, self.slots, prior, *out, clock, work)
        if failed >= 0:
            raise Overflow(int(self.slots[failed]))
        return out


def run_shard(shard: Shard, states: np.ndarray | None, mode: int, prior: Prior) -> TaskFits:
    return shard.run(mode, prior.for_kernels(False), states)


def digest_shard(shard: Shard, states: np.ndarray, mode: int, prior: Prior, second_sweep: bool) -> PassTotals:
    """A second sweep takes in the uncertainty of the basis, and adds nothing to A and b."""
    swept, (d, k) = shard.run(mode, prior.for_kernels(second_sweep), states), (len(prior.psi), prior.k)
    blocks, b = (NOTHING, NOTHING) if second_sweep else empty_sums(d, k)
    if not second_sweep:
        add_terms(blocks, b, swept.terms, 1.0)
    codes, variances = (swept.terms.take(columns, axis=1) for columns in code_columns(d, k))
    return PassTotals(swept.states, blocks, b, codes, variances, swept.terms[:, NOISE].copy(), swept.evidence)
