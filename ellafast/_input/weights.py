"""A weight is a number of rows. This notices those that plainly are not."""

from typing import NamedTuple

import numpy as np

from .._runtime.errors import warn
from .design import Design

_ROUNDING = 0.02  # of one event: how far a stored share times its weight may be from the count behind it


def _are_large(least: float, mean: float) -> bool:
    return least >= 5 or mean >= 10


def _is_tabulated(X: np.ndarray) -> bool:
    """Whether its values are whole, or come again in every column, as beside the counts of successes and failures."""
    with np.errstate(invalid="ignore"):  # infinity is refused later, by its place
        return all(not (column % 1).any() or len(np.unique(column)) < 0.9 * len(column) for column in X.T)


class WeightSurvey(NamedTuple):
    """Of positive weights. Those of several partitions can be merged."""

    rows: int
    total: float
    least: float
    whole: bool  # whether all are whole numbers
    discrete: bool  # whether y is
    tabulated: bool  # whether X could be that of a table of counts
    are_trials: bool  # whether y could be shares of successes, weighted by their trials
    are_exposures: bool  # whether y could be rates of events, weighted by their exposures

    @classmethod
    def of(cls, design: Design, loss: str) -> "WeightSurvey":
        weights, y = design.weights[design.weights > 0], design.y
        total, least, discrete = weights.sum(), weights.min(), bool((y == np.floor(y)).all())
        tabulated = not (discrete and _are_large(least, total / len(weights))) or _is_tabulated(design.X)
        whole, tallies = not (weights % 1).any(), False
        if loss in ("binomial", "poisson") and not len(design.exposures):
            with np.errstate(invalid="ignore", over="ignore"):
                counts = y * design.weights
                tallies = bool((np.abs(counts - np.rint(counts)) <= _ROUNDING + 1e-7 * counts).all())  # or in singles
        are_trials, are_exposures = tallies and whole and loss == "binomial", tallies and loss == "poisson"
        return cls(len(weights), total, least, whole, discrete, tabulated, are_trials, are_exposures)

    @classmethod
    def merged(cls, parts: "list[WeightSurvey]") -> "WeightSurvey":
        rows, total, least, whole, discrete, tabulated, trials, exposures = zip(*parts)
        return cls(
            sum(rows), sum(total), min(least), all(whole), all(discrete), any(tabulated), all(trials), all(exposures)
        )

    def check(self, is_first: bool) -> None:
        mean, many = self.total / self.rows, self.rows > 10
        if self.are_trials and not self.discrete:
            return
        if is_first and many and abs(self.total - 1) < 1e-6:
            warn("sample_weight sums to 1, but a weight is a number of rows: scale it to mean 1")
        elif (
            (is_first and many and mean < 0.1)
            or (not self.whole and mean >= (2 if many else 10))
            or (many and not (self.discrete and self.tabulated) and _are_large(self.least, mean))
        ):
            advice = "For survey or importance weights, divide them by their mean"
            if self.are_exposures and not self.discrete:  # the dispersion of rates would be spread over their weights
                advice = "If y is counts over these weights, pass the counts, and the weights as exposure_column"
            warn(
                f"sample_weight has a mean of {mean:.3g} and does not look like counts, but a weight is a number "
                f"of rows, so the model would be {'over' if mean > 1 else 'under'}confident. {advice}"
            )
