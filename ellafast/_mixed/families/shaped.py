"""Families with parameters of their own, which calibration learns. Their noise stays at one."""

import abc
import copy
from typing import ClassVar, NamedTuple, Self

import numpy as np

from .family import Family


class Cases(NamedTuple):
    """Rows, each with the mean and variance that its score has without it. A fit cannot flatter these."""

    means: np.ndarray
    variances: np.ndarray
    y: np.ndarray
    exposures: np.ndarray
    weights: np.ndarray


class Shaped(Family):
    most_cases: ClassVar[float] = 32_768  # more would add nothing that a prediction could feel

    def given(self, parameters: np.ndarray) -> Self:
        twin = copy.copy(self)
        twin.parameters = parameters
        return twin

    @abc.abstractmethod
    def evidence(self, cases: Cases) -> np.ndarray:
        """The information about the parameters, with the gradient as a last row. It adds over cases."""

    @abc.abstractmethod
    def improved(self, evidence: np.ndarray, first: np.ndarray, scores_follow: bool) -> tuple[Self, float]:
        """After a Newton step, with the step's squared length in standard errors.

        A weak prior may lean on the `first` parameters. If the scores will follow, the step may allow for that.
        """
