"""GO-MTL (Kumar and Daumé, 2012): the batch method that ELLA approximates."""

import dataclasses
from typing import Any

import numpy as np

from .._ella.learners import BUILT_IN
from .._ella.refine import principal_basis
from .._ella.settings import Settings
from .._ella.summarizer import Summarizer
from .._input.checks import check_choice, check_flag, check_integer, check_number
from .._input.design import Design
from .._input.schema import Schema
from .._runtime.limits import check_sizes
from ._alternation import LinearProblem, LogisticProblem, Problem
from ._baseline import Baseline, Fit, index_of, single_task_fits, stored_rows


@dataclasses.dataclass
class _Factors(Fit):
    L: np.ndarray
    codes: np.ndarray
    objective: list[float]


class GOMTL(Baseline):
    """Minimises mean(loss(Ls) + μ‖s‖₁) + λ‖L‖² over all tasks at once, by alternation.

    L starts as the top singular vectors of the single-task fits. A round updates L and then every code.

    Parameters
    ----------
    k : the number of components in the basis.
    mu : the L1 penalty on codes.
    lam : the L2 penalty on the basis.
    ridge : the L2 penalty of the single-task fits. It shapes the start, and is no part of the objective.
    learner : "linear" or "logistic".
    fit_intercept : whether a constant 1 is added as the last feature.
    tol : stop when a round lowers the objective by no more than this. It is absolute, as in the ELLA
        paper, so lower it for a y of small scale.
    max_iter : the most rounds.
    warm_start : start from the last fit, whose features and classes then stay; the tasks may change.
        A fit that left components unused is not built on, since they would stay so.

    >>> model = GOMTL(k=1).fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0], task="north")
    >>> model.predict([[3.0]], task="north").round(1)
    array([7.])
    """

    _keep_the_fit = frozenset({"tol", "max_iter", "warm_start"})

    def __init__(
        self,
        k: int = 5,
        *,
        mu: float = 1e-4,
        lam: float = 1e-4,
        ridge: float = 1e-2,
        learner: str = "linear",
        fit_intercept: bool = True,
        tol: float = 1e-3,
        max_iter: int = 2000,
        warm_start: bool = False,
    ) -> None:
        self._settings = checked = Settings(
            k, mu, lam, ridge, check_choice("learner", learner, BUILT_IN), fit_intercept
        )
        self.k, self.mu, self.lam, self.ridge = checked.k, checked.mu, checked.lam, checked.ridge
        self.learner, self.fit_intercept = checked.learner, checked.fit_intercept
        self.tol = check_number("tol", tol)
        self.max_iter = check_integer("max_iter", max_iter, 1)
        self.warm_start = check_flag("warm_start", warm_start)

    def _describe_data(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> tuple[Schema, np.ndarray | None]:
        if self.warm_start and self._state is not None:
            return self._state.schema, self._state.classes
        return super()._describe_data(X, y, sample_weight, classes)

    def _fit(self, rows: Design, schema: Schema, classes: np.ndarray | None) -> Fit:
        d = schema.features + self.fit_intercept
        check_sizes(d, self.k, 0)
        last = self._state if self.warm_start else None
        warm = last is not None and last.L.any(axis=1).sum() >= min(self.k, d)
        if warm and self.learner == "logistic":
            index = index_of(rows.groups)
        else:
            summarizer = Summarizer(self._settings, schema)
            store = summarizer.summarize(rows)
            index = store.index
        with np.errstate(over="ignore", invalid="ignore"):  # the objective shows an overflow
            if self.learner == "linear":
                problem: Problem = LinearProblem(self._settings, schema.features, store.table("records"))
            else:
                problem = LogisticProblem(self._settings, stored_rows(rows, schema), rows.groups.starts, self.tol)
            if warm:
                start = self._carry_over(rows)
            else:
                thetas = single_task_fits(summarizer, store)
                L = np.ascontiguousarray(principal_basis(thetas, self.k))
                start = L, thetas @ L.T
            L, codes, objective = problem.minimize(*start, self.tol, self.max_iter)
        return _Factors(schema, classes, index, codes @ L, L, codes, objective)

    def _carry_over(self, rows: Design) -> tuple[np.ndarray, np.ndarray]:
        """The last basis, and the last codes of these tasks. Linear codes need no start."""
        last, codes = self._state, np.zeros((len(rows.groups.ids), self.k))
        if self.learner == "logistic":
            slots = last.index.find_keys(rows.groups.keys)
            codes[slots >= 0] = last.codes[slots[slots >= 0]]
        return last.L, codes

    @property
    def basis_(self) -> np.ndarray:
        """L, as (d, k). The intercept is the last row."""
        return self._learned().L.T.copy()

    @property
    def codes_(self) -> np.ndarray:
        """Each task's code, as (tasks, k)."""
        return self._learned().codes.copy()

    @property
    def objective_(self) -> np.ndarray:
        """The objective at the start and after each round. It never rises."""
        return np.array(self._learned().objective)
