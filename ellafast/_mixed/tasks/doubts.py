"""How the errors of rows' scores go together. They are a sum of independent *doubts*, in the user's units."""

from typing import NamedTuple, Protocol

import numpy as np

from ..._jit.kernel import unchecked
from ..._linalg.dense import unpack
from ..layout import NOTHING, Prior
from .effects import TaskEffects
from .kernels.doubts import draw_factors, factor_tasks, sum_factors
from .kernels.read import RowGroups

Runs = tuple[np.ndarray, np.ndarray]  # `starts` and `order`, as in `Groups`


class Doubt(Protocol):
    @property
    def size(self) -> int:
        """The normals that one draw takes."""

    @property
    def is_net(self) -> np.ndarray | bool:
        """Marks the rows whose task has already given way to it."""

    def draw(self, rng: np.random.Generator, out: np.ndarray) -> None:
        """Add to `out`, which is (rows, draws)."""

    def add_variances(self, weights: np.ndarray, runs: Runs, out: np.ndarray) -> None:
        """Of the weighted sum over each run of rows."""


class Factors(NamedTuple):
    """Each key has some standard normals. A row has a few keys, and loadings on the normals of each."""

    keys: np.ndarray
    loadings: np.ndarray
    size: int
    pinned: np.ndarray = NOTHING  # orthonormal columns, along which the normals are zero
    is_net: np.ndarray | bool = False

    def draw(self, rng: np.random.Generator, out: np.ndarray) -> None:
        normals = rng.standard_normal((self.size, out.shape[1]))
        if len(self.pinned):
            normals -= self.pinned @ (self.pinned.T @ normals)
        unchecked(draw_factors)(self.keys, self.loadings, normals, out)

    def add_variances(self, weights: np.ndarray, runs: Runs, out: np.ndarray) -> None:
        sum_factors(
            self.keys, self.loadings, self.pinned, weights, runs, np.zeros(self.size + self.pinned.shape[1]), out
        )


def doubt_of_mean(effects: TaskEffects, tasks: int) -> np.ndarray:
    """The covariance of m, with no pass over the tasks. The sums take the codes as known, so L is added."""
    if len(few := effects.prior.basis_covariance):
        return few
    unpack(effects.sums.blocks[0], precision := np.empty((effects.d, effects.d)))
    precision.flat[:: effects.d + 1] += effects.prior.ridge[0]
    return np.linalg.inv(precision) + effects.basis[1:].T @ effects.basis[1:] / max(tasks, 1)


def task_factors(
    Z: np.ndarray, groups: RowGroups, summaries: np.ndarray, prior: Prior, doubt: np.ndarray, work: np.ndarray
) -> tuple[Factors, np.ndarray]:
    """Of standardised rows under a certain prior: each task given m, and then m. With the root of its doubt."""
    keys, loadings, root = out = (
        np.empty((len(Z), 2), np.int64),
        np.empty((len(Z), 2 * len(doubt))),
        np.empty(doubt.shape),
    )
    unchecked(factor_tasks)(Z, groups, summaries, prior, doubt, out, work)
    return Factors(keys, loadings, (len(groups.slots) + 1) * len(doubt)), root
