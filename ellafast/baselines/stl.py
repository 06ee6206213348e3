"""Single-task learning: the base learner alone."""

import numpy as np

from .._ella.learners import Learner
from .._ella.settings import Settings
from .._ella.summarizer import Summarizer
from .._input.design import Design
from .._input.schema import Schema
from ._baseline import Baseline, Fit, single_task_fits


class STL(Baseline):
    """Each task on its own: θ minimises the task's mean loss + ½·ridge·‖θ‖², as in `ELLA.summary`.

    Parameters
    ----------
    ridge : the L2 penalty, the intercept included.
    learner : "linear", "logistic", or an object with `summarize` and `predict`.
    fit_intercept : whether a constant 1 is added as the last feature.

    >>> STL(ridge=0).fit([[0.0], [1.0]], [1.0, 3.0], task="north").predict([[3.0]], task="north").round(1)
    array([7.])
    """

    def __init__(self, *, ridge: float = 1e-2, learner: str | Learner = "linear", fit_intercept: bool = True) -> None:
        self._settings = checked = Settings(1, ridge=ridge, learner=learner, fit_intercept=fit_intercept)
        self.ridge, self.learner, self.fit_intercept = checked.ridge, checked.learner, checked.fit_intercept

    def _fit(self, rows: Design, schema: Schema, classes: np.ndarray | None) -> Fit:
        summarizer = Summarizer(self._settings, schema)
        store = summarizer.summarize(rows)
        return Fit(schema, classes, store.index, single_task_fits(summarizer, store))
