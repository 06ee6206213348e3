"""One linear model of an estimator, between calibrations: its prior, its sums A and b, and its basis.

An estimator has one, or with more than two classes one for each. It sees every other term as an offset.
"""

import functools
import itertools
import math

import numpy as np

from .._input.checks import NO_NUMBERS
from .._jit.interrupt import CHECK_EVERY
from .._linalg.solvers import find_solver, task_work_size
from .._linalg.sums import Sums, sums_shapes
from .._runtime.memory import own_scratch, scratch
from .kernels.layout import Prior
from .kernels.read import describe_tasks
from .kernels.reduce import add_tasks
from .kernels.stream import ADD, WITHDRAW, update_sums
from .prior import as_certain, solve_basis, solver_sizes
from .scaling import NOTHING


def changing_shapes(d: int, k: int) -> dict[str, tuple[int, ...]]:
    """What a stream changes, for k components beside m."""
    memory = solver_sizes(d, k + 1)[0]
    return {"basis": (k + 1, d)} | sums_shapes(d, k + 1) | {"solver/memory": (memory,)}


@functools.cache
def numbers_needed(d: int, k: int) -> int:
    """With scratch space, and the copies that calibration holds."""
    held = sum(map(math.prod, changing_shapes(d, k).values())) + 2 * d * d
    return 6 * held + find_solver("cg").work_size(d, k + 1) + task_work_size(d, k)


class TaskEffects:
    def __init__(self, prior: Prior, views: dict[str, np.ndarray]) -> None:
        """`views` are of the store's shared array, in `changing_shapes`. Their basis takes the place of the prior's."""
        self.basis, self.memory = views["basis"], views["solver/memory"]
        self.k, self.d = len(self.basis) - 1, len(prior.psi)
        self.sums = Sums(*(views[name] for name in sums_shapes(self.d, self.k + 1)))
        self.prior = prior._replace(basis=self.basis)
        # The basis's own uncertainty predates a stream's new rows, and would overcount the freedom that they use.
        self.for_learning = as_certain(self.prior)
        self.work = scratch(solver_sizes(self.d, self.k + 1)[1])

    def exchange(self, old: np.ndarray, new: np.ndarray) -> bool:
        """Put new summaries in place of old ones. Returns whether the sums must now be taken afresh."""
        if len(old):
            update_sums(self.sums, old, WITHDRAW, 0.0)
        return update_sums(self.sums, new, ADD, self.prior.traits.intercept_ridge) and len(old) > 0

    def sum_afresh(self, summaries: np.ndarray, counted: np.ndarray) -> None:
        self.memory[:] = 0.0
        edges = [-1, *(~counted).nonzero()[0].tolist(), len(summaries)]
        for part in self.sums:
            part[...] = 0.0
        moments, most = np.zeros(len(self.sums.blocks)), 1 + int(CHECK_EVERY / self.sums.blocks.size)
        for before, end in itertools.pairwise(edges):
            for first in range(before + 1, end, most):
                part = summaries[first : min(first + most, end)]
                add_tasks(part, self.sums.blocks, self.sums.b, moments, own_scratch(32 * len(moments) + 8))

    def thetas(self, summaries: np.ndarray) -> np.ndarray:
        """Posterior means. A row of zeros is a task with no rows."""
        thetas = np.empty((len(summaries), self.d))
        describe_tasks(summaries, self.prior, thetas, np.empty((len(thetas), self.k)), NOTHING, NO_NUMBERS, self.work)
        return thetas

    def solve(self) -> None:
        solve_basis(self.prior, self.sums.blocks, self.sums.b, self.basis, self.memory, self.work)
