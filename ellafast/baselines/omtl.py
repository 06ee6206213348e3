"""Online multi-task learning, after Saha, Rai, Daumé and Venkatasubramanian (2011)."""

from typing import Any, NoReturn

import numpy as np

from .._input.checks import check_flag, check_integer, check_number
from .._input.design import Design
from .._input.schema import Schema
from .._runtime.limits import check_memory
from ._baseline import Baseline, Fit, index_of, stored_rows
from ._kernels.omtl import train_perceptrons


class OMTL(Baseline):
    """A perceptron a task, for two classes, with an interaction matrix M that starts as I/T.

    Tasks come in order of first appearance, and each gets all its passes before the next. A mistake
    on a row (x, y) of task i adds y·(M⁻¹)ⱼᵢ·x to the weights of every task j. After the burn-in it
    then adds rate·WᵀW to M⁻¹, where W has a task's weights in each column.

    Parameters
    ----------
    rate : how fast M is learned. With 0 the tasks are independent. Too high a rate overflows.
    burn_in : how many rows are shown, over all tasks and passes, before M starts to change.
    passes : how many times a task's rows are shown.
    fit_intercept : whether a constant 1 is added as the last feature.

    >>> OMTL().fit([[-1.0], [1.0]], ["no", "yes"], task="north").predict([[3.0]], task="north").tolist()
    ['yes']
    """

    def __init__(self, *, rate: float = 1e-10, burn_in: int = 100, passes: int = 5, fit_intercept: bool = True) -> None:
        self.rate = check_number("rate", rate)
        self.burn_in = check_integer("burn_in", burn_in, 0)
        self.passes = check_integer("passes", passes, 1)
        self.fit_intercept = check_flag("fit_intercept", fit_intercept)

    learner = "logistic"  # labels are read as for that learner

    def _fit(self, rows: Design, schema: Schema, classes: np.ndarray | None) -> Fit:
        tasks, d = len(rows.groups.ids), schema.features + self.fit_intercept
        work_size = 2 * (tasks + 1) * tasks + 2 * d + 64
        check_memory(work_size, f"OMTL's interactions between {tasks:,} tasks", "use fewer tasks")
        stored, W = stored_rows(rows, schema), np.zeros((d, tasks))
        if not train_perceptrons(
            stored, rows.groups.starts, self.passes, self.burn_in, self.rate, W, np.zeros(work_size)
        ):
            raise ValueError(f"the weights overflow with rate={self.rate:g}: lower it, or rescale the features")
        return Fit(schema, classes, index_of(rows.groups), np.ascontiguousarray(W.T))

    def predict_proba(self, X: Any, task: Any) -> NoReturn:
        """Not available: a perceptron's scores are not log odds."""
        raise AttributeError("OMTL gives no probabilities: rank rows with decision_function")
