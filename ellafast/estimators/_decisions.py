"""What people decide with: joint draws, totals, explanations, and the fit of rows that were learned."""

import os
from typing import Any

import numpy as np

from .._facade.inspection import check_coverage
from .._facade.model import locked
from .._input.by import read_by
from .._input.checks import (
    NO_NUMBERS,
    check_finite,
    check_flag,
    check_integer,
    check_room,
    count_threads,
    draw_seed,
    read_numbers,
    read_weights,
)
from .._input.frames import count_rows
from .._input.one_row import row_cells
from .._mixed.explain.scores import check_size, explained
from .._mixed.families import Posteriors
from .._mixed.model import MixedModel
from .._mixed.predict.average import averaged
from .._mixed.predict.draws import draws_of
from .._mixed.predict.joint import Query
from .._mixed.predict.rows import of_means
from .._mixed.predict.totals import total_bounds
from .._mixed.report.left_out import LeftOut, leave_out
from .._mixed.stream.track_record import USUAL_COVERAGE, widened
from .._runtime.errors import UnknownTaskError

_unseeded: list[np.random.Generator] = []  # making one takes longer than a draw
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unseeded.clear)


def _generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.Generator):
        return random_state
    if random_state is not None:
        return np.random.default_rng(draw_seed(random_state))
    if not _unseeded:
        _unseeded.append(np.random.default_rng())
    return _unseeded[0]


def _spread(model: MixedModel, scores: list[Posteriors], noise: bool, coverage: float) -> list[Posteriors]:
    return [widened(model, own if noise else of_means(model, own), coverage) for own in scores]


class Decisions:
    _all_tasks: Any
    _class_position: Any
    _events: Any
    _find_events: Any
    _learned: Any
    _lock: Any
    _read_query: Any
    _read_table: Any
    _read_target: Any
    _score_table: Any
    n_jobs: int | None

    def _query(self, X: Any, task: Any) -> Query:
        """Call with the lock held."""
        model, table, slots = self._read_query(X, task)
        waves = len(model.plan.clock.dial.waves) if model.plan.clock else 0
        check_room(
            len(table.features) * ((3 * model.plan.d + waves + 16) * len(model.priors)), "the joint doubt of these rows"
        )
        return Query(model, table, slots, self._score_table(model, table, slots, True))

    @locked
    def sample(
        self, X: Any, task: Any = None, *, n_draws: int = 1000, noise: bool = True, random_state: Any = None
    ) -> np.ndarray:
        """Joint draws, as (draws, rows). Rows share those of the population, and of their task, levels and paths.

        They are new observations, or with `noise=False` their means. A classifier's are labels, or with `noise=False`
        probabilities, as (draws, rows, classes). A `Generator` is used as it is.
        """
        count, noise, rng = check_integer("n_draws", n_draws, 1), check_flag("noise", noise), _generator(random_state)
        model = (query := self._query(X, task)).model
        draws = draws_of(query, _spread(model, query.scores, noise, USUAL_COVERAGE), count, noise, rng)
        return model.classes[draws.astype(np.intp)] if noise and model.classes is not None else draws

    def sample_one(self, row: Any, task: Any = None, *, random_state: Any = None) -> Any:
        """One draw of one row's mean, for Thompson sampling. A classifier's is a dict from label to probability."""
        rng = random_state if type(random_state) is np.random.Generator else _generator(random_state)
        with self._lock: return self._draw_one(row, task, rng)  # noqa: E701 # fmt: skip

    def _draw_one(self, row: Any, task: Any, rng: np.random.Generator) -> Any:
        events = self._events
        if events is None or events.store.undo is not None:
            events = self._find_events()
        if (drawn := events.drawn(row, task, rng)) is None:
            drawn = self.sample(row_cells(row, events.model.schema), task, n_draws=1, noise=False, random_state=rng)[
                0, 0
            ].tolist()
        return dict(zip(events.labels, drawn)) if events.labels else drawn

    @locked
    def predict_total(
        self,
        X: Any,
        task: Any = None,
        *,
        by: Any = None,
        weights: Any = None,
        coverage: float = USUAL_COVERAGE,
        noise: bool = True,
        label: Any = None,
    ) -> dict[Any, Any]:
        """The weighted sum of the rows, with its interval, as the columns of `by`, `prediction`, `lower` and `upper`.

        `by` is a column of X, which the model need not know, a list of them, or a dict from a name to one label a row.
        Weights of +1 and -1 give a contrast. With `noise=False` the interval is for the sum of the means. A classifier
        counts the rows with `label`, which of two classes is by default the second.
        """
        asked = self._class_position(label), check_coverage(coverage), check_flag("noise", noise)
        cells, groups, labels = read_by(self._learned().schema, X, by)
        model, table, slots, scores = query = self._query(cells, task)
        weights = np.ones(cells.rows) if weights is None else read_numbers(weights, "weights", cells.rows)
        check_finite(weights, "weights")
        expected, owners = model.family.expected(scores), groups.spread(np.arange(len(groups.starts) - 1))
        totals = np.bincount(owners, weights * (expected if expected.ndim == 1 else expected[:, asked[0]]))
        wide = _spread(model, averaged(model, table, slots, scores), noise, coverage)
        lower, upper = total_bounds(query, wide, groups, weights, asked).T.copy()
        return labels | {"prediction": totals, "lower": lower, "upper": upper}

    @locked
    def explain(self, X: Any, task: Any = None, *, label: Any = None) -> dict[Any, np.ndarray]:
        """A dict of columns that add up to each row's score: `base`, and one for each column of X.

        The score is `predict` for squared error, its log for counts and amounts, the log odds of a trial for the
        binomial, and `decision_function` for classes, of which `label` picks one. Each part is measured from the
        training mean. The id's is its task's level, and the time's its paths. With no `task_column`, the task's level
        is in `base`. If X has a column named "base", the first key is "base_".
        """
        model = self._learned()
        is_plain_rank = label is None and model.family.is_ordered and len(model.classes) > 2
        position = None if is_plain_rank else self._class_position(label)
        check_size(model, count_rows(X))
        model, table, slots = self._read_query(X, task)
        query = Query(model, table, slots, self._score_table(model, table, slots, False))
        *parts, base = explained(query, position, count_threads(self.n_jobs))
        names, first = model.schema.names or [f"x{c}" for c in range(model.schema.count)], "base"
        while first in names:
            first += "_"
        return {first: base} | dict(zip(names, parts))

    @locked
    def _leave_out(self, X: Any, y: Any, task: Any, sample_weight: Any) -> tuple[LeftOut, np.ndarray | None]:
        """With the classes."""
        model = self._all_tasks()
        table = self._read_table(model, model.schema, X, task, warns=True)
        slots, unknown = model.store.index.find(table.task, rows := len(table.features))
        if unknown:
            raise UnknownTaskError(
                f"{model.store.index.describe_unknown(unknown)}: leave_one_out is for rows that the model has learned"
            )
        if model.paths and model.plan.keeping.drops_rows:
            raise ValueError("with a time_column, leave_one_out needs keep_rows=True: call ellafast.backtest instead")
        weights = read_weights(sample_weight, rows)
        check_finite(y := self._read_target(model.plan, y, rows, NO_NUMBERS, None), "y")
        model.plan.design(table, y, NO_NUMBERS)  # which refuses a y that the loss cannot have
        query = Query(model, table, slots, self._score_table(model, table, slots, True))
        return leave_out(query, y, weights), model.classes

    def leave_one_out(self, X: Any, y: Any, task: Any = None, *, sample_weight: Any = None) -> dict[str, np.ndarray]:
        """For rows that the model has learned, each as if it had been left out, with the variances held.

        The columns are `prediction`, `residual`, in standard deviations, and `log_density`, whose sum compares two
        models. Pass `sample_weight` if the rows had any.
        """
        (expected, residuals, logs), classes = self._leave_out(X, y, task, sample_weight)
        predictions = expected if classes is None else classes[expected.argmax(axis=1)]
        return {"prediction": predictions, "residual": residuals, "log_density": logs}
