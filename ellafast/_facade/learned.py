"""What the tables, the plots and task selection may read from a model, whichever it is."""

import abc
from typing import Any, NamedTuple

import numpy as np

from .._input.design import Design
from .._store.records import ROWS


class CoefficientReport(NamedTuple):
    """One linear model a task, in the user's units, with the intercept last where there is one."""

    label: Any  # the class, where there is a model for each; otherwise None
    thetas: np.ndarray
    errors: np.ndarray | None
    codes: np.ndarray
    misfits: np.ndarray  # on a scale that is the same for small and large tasks
    population: np.ndarray | None
    basis: np.ndarray  # (d, k), in the units that the model learns in


class CandidateFit(NamedTuple):
    """Tasks that the model has not learned, as it sees them."""

    curvatures: np.ndarray  # each task's packed D
    codes: np.ndarray
    misfits: np.ndarray  # ‖θ - Ls‖²_D
    blocks: np.ndarray  # the model's A
    ridge: np.ndarray  # what is added to A's diagonal once one more task is learned


class Learned(abc.ABC):
    """A view of a model's learned state. It is valid while the model's lock is held."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def tasks(self) -> list[Any]:
        return list(self.model.store.index.ids)

    def feature_names(self) -> list[str]:
        return self.model.schema.feature_names()

    def rows_seen(self) -> np.ndarray:
        return self.model.store.table("records")[:, ROWS].astype(np.int64)

    def flagged(self) -> np.ndarray:
        """Marks the tasks that are odd whatever their misfit."""
        return np.zeros(len(self.model.store), bool)

    def more_columns(self) -> dict[str, np.ndarray]:
        """For the end of the table of tasks."""
        return {}

    @abc.abstractmethod
    def coefficients(self) -> list[CoefficientReport]:
        """One report, or past two classes one for each."""

    @abc.abstractmethod
    def score_gaps(self, slot: int) -> np.ndarray:
        """Each task's mean squared difference from one task's scores, on typical rows."""

    @abc.abstractmethod
    def try_out(self, design: Design) -> list[CandidateFit]:
        """Fit tasks without learning them."""
