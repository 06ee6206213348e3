"""What a loss must provide."""

import abc
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from ..._input.checks import NO_INTEGERS, NO_NUMBERS
from ..._jit.kernel import Number, VectorIn, inline_kernel
from ..layout import Prior, Scaling, Traits, flattening

_flattening = flattening.py_func  # type: ignore[attr-defined]


class Posteriors(NamedTuple):
    """Of rows' scores, in the user's units. If only means were asked for, just `means` and `exposures` are set."""

    means: np.ndarray
    variances: np.ndarray
    exposures: np.ndarray | float = 1.0
    groups: Any = None  # the rows' `Groups`, whose keys are the tasks' slots
    unseen: np.ndarray = NO_NUMBERS  # whether the row's task or one of its levels is new
    noise_unit: float = 1.0  # for counts, their grain
    noises: np.ndarray = NO_NUMBERS  # one a group, in that unit
    freedom: np.ndarray = NO_NUMBERS  # one a group: the degrees of freedom behind that noise
    lifts: np.ndarray | float = 0.0  # under a log link, from the median of unseen tasks and levels to their mean
    anchored: np.ndarray | None = None  # under `monotone`, variances that do not move with the constrained columns

    @property
    def blurs(self) -> np.ndarray:
        """The variances that flatten a probability."""
        return self.variances if self.anchored is None else self.anchored

    def of_rows(self, rows: np.ndarray) -> "Posteriors":
        """Each of them is then a group of its own."""
        each, groups = (
            np.zeros(len(self.means)),
            self.groups._replace(keys=[], starts=np.arange(len(rows) + 1), order=NO_INTEGERS),
        )
        means, variances, exposures, lifts = ((each + field)[rows] for field in (*self[:3], self.lifts))
        noises, freedom = (self.groups.spread(field)[rows] for field in (self.noises, self.freedom))
        anchored = None if self.anchored is None else self.anchored[rows]
        return Posteriors(
            means, variances, exposures, groups, self.unseen[rows], self.noise_unit, noises, freedom, lifts, anchored
        )


class Target(NamedTuple):
    """y, over all tasks that are not wild."""

    weight: float
    mean: float
    within: float  # its variance within tasks
    grain: float  # these two only if the family `has_amounts`
    exposure: float  # the mean
    classes: int = 0


class Setting(NamedTuple):
    """What a family's kernels are told."""

    label: float  # the class that counts as a success
    parameters: VectorIn


# A row's expected curvature; what turns its slope into its residual; and a factor on its squared Pearson residual, for
# a family whose noise is better measured in another way.
Spread = tuple[Number, Number, Number]


@inline_kernel
def _canonical_spread(
    setting: Setting, score: Number, exposure: Number, weight: Number, bend: Number, noise: float
) -> Spread:
    return bend, 1.0, 1.0


class Family(abc.ABC):
    """The mean of y is a function of the score, and its variance is the task's noise times a function of that mean."""

    name: ClassVar[str]  # the `loss`, and the name in a file
    traits: Traits
    parameters = NO_NUMBERS  # of a `Shaped` one

    # Kernels. The link need not be the canonical one, so its curvature need not be the variance.
    link: ClassVar[Any]  # the loss and its two derivatives in the score, as `_linalg.glm` describes it
    row_spread: ClassVar[Any] = staticmethod(_canonical_spread)
    first_level: ClassVar[Any]  # about the best intercept, from the slope and expected curvature at a score of zero

    is_ordered: ClassVar[bool] = False
    couples_classes: ClassVar[bool] = False  # whether each class's linear model sees the others as an offset
    has_amounts: ClassVar[bool] = False  # whether tasks must keep track of the unit of y, and of their exposure
    takes_exposure: ClassVar[bool] = False
    positive_only: ClassVar[bool] = False

    # Where calibration starts. A first coupling of zero stays so.
    first_coupling: ClassVar[float] = 0.0
    psi_kept: ClassVar[float] = 1.0  # the share of ψ that is left when L is started from the same scatter
    least_error: ClassVar[float] = 0.0  # `Skew`'s, beside other terms. Under a canonical link they keep the total.

    @property
    def settings(self) -> dict[str, Any]:
        """What the user chose."""
        return {"family": self.name}

    @property
    def of_classes(self) -> bool:
        return self.traits.of_classes

    @property
    def has_noise(self) -> bool:
        return self.traits.least_noise < self.traits.most_noise

    @property
    def needs_variances(self) -> bool:
        """Of the scores, for the mean of y."""
        return self.traits.blur > 0

    def flattening(self, variances: Any) -> Any:
        """The kernel of that name, for an array."""
        return _flattening(self.traits, variances)

    def given(self, parameters: np.ndarray) -> Self:
        return self

    def derivatives(self, scores: np.ndarray, y: np.ndarray, exposures: np.ndarray, label: float = 1.0) -> Any:
        """Of each row's loss, at a weight and a noise of one."""
        slopes, curvatures = scores.copy(), np.ones(len(y))
        self.link(Setting(label, self.parameters), slopes, *map(np.ascontiguousarray, (y, exposures)), curvatures)
        return slopes, curvatures

    def takes_one(self, y: float, exposure: float) -> bool:
        """Whether `check_target` would pass a row whose exposure is above zero."""
        return y >= 0 or not self.positive_only

    def check_target(self, y: np.ndarray, exposures: np.ndarray, column: Any) -> None:
        """Refuse values that this loss cannot take. Whether they are finite is left to the kernels.

        `exposures` is empty, or comes from the `column` of that name.
        """
        if self.positive_only and (y < 0).any():
            row = int(np.argmax(y < 0))
            raise ValueError(
                f"y, row {row} is negative ({y[row]}), but loss={self.name!r} needs counts or amounts: "
                "loss='squared_error' takes any number"
            )

    def with_units(self, scaling: Scaling, target: Target) -> tuple[Scaling, float]:
        """With the origin and unit of a score and the unit of the noise; and the noise to start from."""
        return scaling, 1.0

    def first_parameters(self, target: Target) -> np.ndarray:
        return NO_NUMBERS

    def are_valid(self, parameters: np.ndarray, classes: int) -> Any:
        return not len(parameters)

    def traits_in_time(self, traits: Traits, is_sparse: bool) -> Traits:
        """For tasks with paths. y `is_sparse` if a typical row is worth only an event or two."""
        return traits

    def renew_noise_law(self, prior: Prior, states: np.ndarray) -> tuple[Prior, np.ndarray]:
        """Learn how noise follows the mean, in each pass. Returns the states too, with the residuals that are left."""
        return prior, states

    def pool_noise(self, rss: float, dof: float, prior: Prior) -> float:
        """The noise of all tasks together."""
        return max((rss + prior.typical_noise) / (dof + 1), prior.traits.least_noise)

    def figures(self, prior: Prior) -> dict[str, float]:
        """Rows for `population_table`. The prior's typical noise is here the mean over tasks."""
        return {}

    def mode_bias(self, means: np.ndarray) -> Any:
        """The trait, for rows with these means."""
        return self.traits.mode_bias

    def variance(self, means: np.ndarray, exposures: Any) -> Any:
        """Of y at these means, at a noise of one."""
        raise NotImplementedError(f"loss={self.name!r} has no noise")

    @abc.abstractmethod
    def draw(self, rng: np.random.Generator, means: np.ndarray, exposures: Any, noises: Any) -> np.ndarray:
        """A y for each row of `expected`, with `noises` times the `variance`."""

    def observe(self, rng: np.random.Generator, means: np.ndarray, exposures: Any, noises: Any, unit: float) -> Any:
        """`draw`, for noises in this unit."""
        return self.draw(rng, means, exposures, noises * unit)

    def draw_loudness(self, rng: np.random.Generator, freedom: np.ndarray, count: int) -> np.ndarray:
        """For each task, factors on all its variances, which stand for the error of its noise."""
        return np.ones((len(freedom), 1))

    @abc.abstractmethod
    def expected(self, scores: list[Posteriors]) -> np.ndarray:
        """The mean of y. There is a score for each linear model."""

    def expected_one(self, mean: float, variance: float, exposure: float) -> Any:
        """`expected` for one row of one linear model, in Python's numbers."""
        return self.expected([Posteriors(np.array([mean]), np.array([variance]), exposure)])[0].tolist()

    def medians(self, scores: Posteriors) -> np.ndarray:
        """Of the scores' normal posteriors."""
        return scores.means

    def means_at(self, scores: list[np.ndarray], exposures: Any) -> np.ndarray:
        """`expected`, for scores that are known."""
        return self.expected([Posteriors(own, np.zeros(len(own)), exposures) for own in scores])

    def mean_quantiles(self, scores: Posteriors, levels: np.ndarray) -> np.ndarray:
        medians, deviations = self.medians(scores), np.sqrt(scores.variances)
        return np.column_stack([self.means_at([medians + z * deviations], scores.exposures) for z in ndtri(levels)])

    def draw_mean(self, rng: np.random.Generator, score: tuple[float, float, float, bool], exposure: float) -> Any:
        """For one row, from its score's mean, variance and degrees of freedom, and whether it is unseen."""
        return self.expected_one(score[0] + score[1] ** 0.5 * rng.standard_normal(), 0.0, exposure)

    def firmness(self, scores: Posteriors) -> np.ndarray:
        """About the curvature of each row's loss, at a noise of one."""
        y = np.zeros(len(scores.means)) if self.of_classes else self.expected([scores])
        return self.derivatives(scores.means, y, np.zeros(len(y)) + scores.exposures)[1]

    def interval(self, scores: Posteriors, coverage: float) -> np.ndarray:
        return self.quantiles(scores, np.array([1 - coverage, 1 + coverage]) / 2)

    # These are of a new observation, with all doubt about its score. Classes have none of them.
    def quantiles(self, scores: Posteriors, levels: np.ndarray) -> np.ndarray:
        """As (rows, levels). The levels rise."""
        raise NotImplementedError

    def cdf(self, scores: Posteriors, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def log_density(self, scores: Posteriors, y: np.ndarray) -> np.ndarray:
        """For a count or a zero, the log of its chance."""
        raise NotImplementedError
