"""What a loss must provide."""

import abc
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..._input.ids import Groups
from ..kernels.layout import Scaling, Traits
from ..kernels.likelihood import Likelihood


class Posteriors(NamedTuple):
    """Of rows' scores, in the user's units. If only means were asked for, the arrays from `variances` on are empty."""

    means: np.ndarray
    exposures: np.ndarray | float
    groups: Groups  # whose keys are the tasks' slots
    noise_unit: float  # for counts, their grain
    variances: np.ndarray
    unseen: np.ndarray  # whether the row's task or one of its levels is new
    noises: np.ndarray  # one a group, in that unit: the variance of y, or for counts its dispersion
    freedom: np.ndarray  # one a group: the degrees of freedom behind that noise


class Target(NamedTuple):
    """y, over all tasks that are not wild."""

    weight: float
    mean: float
    within: float  # its variance within tasks
    grain: float  # these two only if the family `has_grain`
    exposure: float  # the mean


class Family(abc.ABC):
    name: ClassVar[str]  # the `loss`, and the name in a file
    traits: ClassVar[Traits]
    link: ClassVar[Any]  # as `_linalg.glm` describes it
    on_rows: ClassVar[Likelihood]
    on_moments: ClassVar[Likelihood | None] = None  # where a task's moments say all that its rows do
    of_classes: ClassVar[bool] = False
    has_grain: ClassVar[bool] = False  # whether y comes in units, which tasks must then keep track of
    couples_classes: ClassVar[bool] = False  # whether each class's linear model sees the others as an offset
    takes_exposure: ClassVar[bool] = False
    positive_only: ClassVar[bool] = False

    # Where calibration starts. A first coupling of zero stays so.
    first_coupling: ClassVar[float] = 0.0
    psi_kept: ClassVar[float] = 1.0  # the share of ψ that is left when L is started from the same scatter

    @property
    def has_noise(self) -> bool:
        return self.traits.least_noise < self.traits.most_noise

    def check_target(self, y: np.ndarray, exposures: np.ndarray, column: Any) -> None:
        """Refuse values that this loss cannot take. Whether they are finite is left to the kernels.

        `exposures` is empty, or comes from the `column` of that name.
        """
        if self.positive_only and (y < 0).any():
            row = int(np.argmax(y < 0))
            raise ValueError(f"y, row {row} is negative ({y[row]}), but loss={self.name!r} needs counts")

    def with_units(self, scaling: Scaling, target: Target) -> tuple[Scaling, float]:
        """With the origin and unit of a score and the unit of the noise; and the noise to start from."""
        return scaling, 1.0

    def pool_noise(self, rss: float, dof: float, earlier: float) -> float:
        """The noise of all tasks together. It is never steadier than the family's own variance."""
        return max((rss + earlier) / (dof + 1), 1.0)

    @abc.abstractmethod
    def expected(self, scores: list[Posteriors]) -> np.ndarray:
        """The mean of y. There is a score for each linear model."""

    def expected_one(self, mean: float, variance: float, exposure: float) -> Any:
        """`expected` for one row of one linear model, in Python's numbers."""
        rest: list[Any] = [None] * 3
        scores = Posteriors(np.array([mean]), exposure, rest[0], 1.0, np.array([variance]), *rest)
        return self.expected([scores])[0].tolist()

    def interval(self, scores: Posteriors, coverage: float) -> np.ndarray:
        """Bounds for a new observation, as (rows, 2)."""
        raise NotImplementedError(f"loss={self.name!r} has no intervals")
