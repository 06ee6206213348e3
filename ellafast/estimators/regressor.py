"""`ELLARegressor`."""

from typing import Any, Self

import numpy as np

from .._facade.model import locked
from .._input.checks import check_choice, check_finite, check_flag, read_numbers, read_quantiles
from .._mixed.families import FAMILIES, Family, Posteriors, Tweedie
from .._mixed.plan import DataPlan
from .._mixed.predict.rows import of_means
from .._mixed.stream import track_record
from .._runtime.limits import check_memory
from ._attributes import check_coverage
from ._base import SelfTuning
from ._future import Forecaster
from ._sklearn import Regressor, sklearn

_LOSSES = {name: family for name, family in FAMILIES.items() if not family.of_classes}


class ELLARegressor(Regressor, SelfTuning, Forecaster):
    """A linear model for each task, which borrows from all the others, with nothing to tune.

    A task's coefficients are the population's, plus a few shared components, plus a part of its own.
    The number of components, every penalty, the scaling and each task's noise come from the data.

    Parameters
    ----------
    task_column : the name or position of the column of X that holds the task's id. Without it, pass `task=`.
    loss : "squared_error"; "poisson" or "negative_binomial" for counts; "gamma" for amounts above zero, or "tweedie"
        for amounts with zeros; or "binomial" for successes out of trials.
    power : of the mean in Tweedie's variance, between 1 and 2. None learns it.
    exposure_column : the column that multiplies the mean of counts or amounts, or that holds the trials.
    group_columns : columns of further ids, crossed or nested. Each level has an effect on the intercept.
    group_slopes : such as {"brand": ["price"]}. The levels of one of `group_columns` differ in these slopes too.
    shared_columns : features whose coefficient is the same for all tasks.
    monotone : such as {"price": -1}. No prediction of any task rises with that column, or with 1, falls.
    time_column : the column of dates, periods or numbers that says when a row happened. Each task, each level of a
        grouping and all together then get a level, a trend and seasons that move in time.
    season_length : one length or several, in steps, or () for none. With dates the default follows the step.
    missing : whether a gap in a feature or a grouping is an error ("error") or is learned from ("learn").
    nonlinear : whether to add smooth curves for each task, and boosted trees that all share. It needs LightGBM.
    max_components : the most shared components; the data may choose fewer.
    unknown_task : a task never seen gets the population's model with a warning ("warn"), silently
        ("population"), or an error ("error"). Under a log link that is the median task's; "average" gives an unseen
        task or level the mean over all, so that totals hold.
    auto_refine : whether `partial_fit` calibrates again as the data doubles, or when it stops fitting the prior.
        With "background" it does so on a thread, and the stream goes on meanwhile.
    keep_rows : if False, a quadratic stands in for earlier rows. Squared error keeps rows only with groupings.
    n_jobs : threads for fits, calibration and prediction. Results do not depend on it.
    verbose : whether to show a progress bar.
    random_state : the seed of the sample on which thousands of tasks are calibrated. None is a fixed seed.

    >>> X, y = [[0.0], [1.0], [2.0], [3.0]] * 2, [1, 3, 5, 7, 2, 4, 6, 8]
    >>> model = ELLARegressor().fit(X, y, task=["north"] * 4 + ["south"] * 4)
    >>> model.predict([[4.0]], task="south").round(1)
    array([10.])
    """

    _kind = "ELLARegressor"

    def __init__(
        self,
        task_column: Any = None,
        *,
        loss: str = "squared_error",
        power: float | None = None,
        exposure_column: Any = None,
        group_columns: Any = None,
        group_slopes: Any = None,
        shared_columns: Any = None,
        monotone: Any = None,
        time_column: Any = None,
        season_length: Any = None,
        missing: str = "error",
        nonlinear: bool = False,
        max_components: int = 10,
        unknown_task: str = "warn",
        auto_refine: bool | str = True,
        keep_rows: bool = True,
        n_jobs: int | None = None,
        verbose: bool = False,
        random_state: Any = None,
    ) -> None:
        self.task_column, self.loss, self.max_components = task_column, loss, max_components
        self.power, self.exposure_column = power, exposure_column
        self.group_columns, self.shared_columns, self.missing = group_columns, shared_columns, missing
        self.group_slopes, self.monotone = group_slopes, monotone
        self.time_column, self.season_length, self.nonlinear = time_column, season_length, nonlinear
        self.unknown_task, self.auto_refine, self.keep_rows = unknown_task, auto_refine, keep_rows
        self.n_jobs, self.verbose, self.random_state = n_jobs, verbose, random_state

    def fit(self, X: Any, y: Any, task: Any = None, *, sample_weight: Any = None) -> Self:
        """Learn all tasks from scratch. `task` is one id, or one a row. A weight of 2 is the row twice."""
        return self._learn(True, X, y, task, sample_weight, None, 1.0)

    def partial_fit(self, X: Any, y: Any, task: Any = None, *, sample_weight: Any = None, decay: float = 1.0) -> Self:
        """Learn new tasks, or more rows of known ones. `decay` first multiplies the weight of their earlier rows."""
        return self._learn(False, X, y, task, sample_weight, None, decay)

    def predict(self, X: Any, task: Any = None) -> np.ndarray:
        """The expected y of each row. `unknown_task` says what a task never seen gets."""
        scores, model = self._scores(X, task, in_full=False)
        return model.family.expected(scores)

    def learn_one(self, row: Any, y: Any, task: Any = None, *, decay: float = 1.0) -> Self:
        """`partial_fit` for one row, which is a dict by column or a sequence."""
        with self._write_lock: return self._learn_one(row, y, task, None, decay)  # noqa: E701 # fmt: skip

    def predict_one(self, row: Any, task: Any = None) -> float:
        """`predict` for one row."""
        with self._lock: return self._expected_one(row, task)  # noqa: E701 # fmt: skip

    def predict_interval(self, X: Any, task: Any = None, *, coverage: float = 0.9, noise: bool = True) -> np.ndarray:
        """Bounds as (rows, 2): for a new observation, from the loss's own distribution, or with no `noise` its mean.

        They widen for known tasks while a stream's rows keep falling outside them.
        """
        coverage, noise = check_coverage(coverage), check_flag("noise", noise)
        scores, family = self._widened_scores(X, task, coverage, noise)
        levels = np.array([1 - coverage, 1 + coverage]) / 2
        return family.quantiles(scores, levels) if noise else family.mean_quantiles(scores, levels)

    @locked
    def predict_quantiles(self, X: Any, task: Any = None, *, quantiles: Any) -> np.ndarray:
        """Of a new observation, as (rows, quantiles). Each lies strictly between 0 and 1."""
        levels, ((scores,), model) = read_quantiles(quantiles), self._scores(X, task, in_full=True)
        check_memory(len(scores.means) * len(levels), "these quantiles", "ask for fewer rows or quantiles at a time")
        out = np.empty((len(scores.means), len(levels)))
        for q, level in enumerate(levels):
            out[:, [q]] = model.family.quantiles(track_record.widened(model, scores, abs(2 * level - 1)), levels[[q]])
        return out

    def predict_cdf(self, X: Any, task: Any = None, *, y: Any) -> np.ndarray:
        """The chance that a new observation is at most y, which is one number, or one a row."""
        scores, family = self._widened_scores(X, task, track_record.USUAL_COVERAGE)
        y = read_numbers(y if np.ndim(y) else [y] * len(scores.means), "y", len(scores.means))
        check_finite(np.where(np.isinf(y), 0.0, y), "y")
        return np.where(np.isinf(y), y > 0, family.cdf(scores, np.where(np.isinf(y), 0.0, y)))

    @locked
    def _widened_scores(self, X: Any, task: Any, coverage: float, noise: bool = True) -> tuple[Posteriors, Family]:
        (scores,), model = self._scores(X, task, in_full=True)
        return track_record.widened(model, scores if noise else of_means(model, scores), coverage), model.family

    def score(self, X: Any, y: Any, task: Any = None, *, sample_weight: Any = None) -> float:
        """R² over all rows."""
        return sklearn("metrics").r2_score(y, self.predict(X, task), sample_weight=sample_weight)

    def _foretell(self, X: Any, y: np.ndarray, coverage: float) -> dict[str, np.ndarray]:
        scores, family = self._widened_scores(X, None, coverage)
        lower, upper = family.interval(scores, coverage).T
        return {"prediction": family.expected([scores]), "lower": lower, "upper": upper}

    def _family(self) -> Family:
        if isinstance(family := _LOSSES[check_choice("loss", self.loss, _LOSSES)], Tweedie):
            return family.of_power(self.power)
        if self.power is not None:
            raise ValueError(f"power={self.power!r} needs loss='tweedie', not {self.loss!r}")
        return family

    def _read_target(self, plan: DataPlan, y: Any, rows: int, weights: np.ndarray, classes: Any) -> np.ndarray:
        return read_numbers(y, "y", rows)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = any(self.loss == name and loss.positive_only for name, loss in _LOSSES.items())
        return tags
