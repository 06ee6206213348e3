"""ELLA: Algorithm 1 of Ruvolo and Eaton (2013)."""

import dataclasses
from typing import Any, Self

import numpy as np

from ._ella import archive
from ._ella.crushed import diagnose
from ._ella.kernels.state import UPDATES
from ._ella.learners import Learner
from ._ella.model import EllaModel
from ._ella.report import EllaReport
from ._ella.settings import Settings
from ._facade.inspection import Inspectable
from ._facade.model import locked, writing
from ._facade.persistent import Persistent
from ._facade.predictor import Predictor
from ._input.checks import as_array, check_number, count_threads, draw_seed
from ._input.design import Design, gather_rows
from ._input.ids import is_one_id, one_id
from ._input.labels import check_same_classes, find_classes
from ._input.schema import Schema, warn_if_id_names_a_column
from ._input.survey import named_like
from ._runtime.errors import warn


def _setting(name: str) -> Any:
    def refuse(model: "ELLA", value: Any) -> None:
        raise AttributeError(f"{name} is fixed when an ELLA is made: make a new one, or call set_params")

    return property(lambda model: getattr(model._settings, name), refuse)


def _warn_if_crushed(state: EllaModel) -> None:
    if message := diagnose(state):
        warn(message)


class ELLA(Predictor, Persistent, Inspectable):
    """Lifelong learning with a shared basis L and a sparse code s for each task.

    It keeps mean(μ‖s‖₁ + ‖θ - Ls‖²_D) + λ‖L‖² low over the tasks seen so far, where (θ, D) summarises
    a task's loss. Each update costs the same however many tasks came before. It scales nothing and
    tunes nothing, and warns once if the penalties crush it: `ellafast.tune` chooses them, and
    `ELLARegressor` and `ELLAClassifier` need none.

    Parameters
    ----------
    k : the number of components in the basis.
    mu : the L1 penalty on codes.
    lam : the L2 penalty on the basis.
    ridge : the L2 penalty of each single-task fit, the intercept included.
    learner : "linear", "logistic", or an object with `summarize` and `predict` (docs/learners.md).
    fit_intercept : whether a constant 1 is added as the last feature.
    solver : "auto", "cholesky", "cg" or "eigen". All give the same basis.
    init : whether an unused component becomes the next task's θ ("tasks") or is drawn ("random").
    refresh : solve for the basis only once the updates since the last solve exceed this fraction of
        the tasks. Predictions always use an up-to-date basis.
    keep_rows : if False, a task's summary stands in for its earlier rows. "linear" never keeps rows.
    recode : how many earlier tasks each step encodes again, so that their codes keep up with the basis.
        0 is the paper's algorithm; 8 makes the order of the tasks matter much less.
    n_jobs : threads for single-task fits and prediction. Results do not depend on it.
    random_state : the seed for `init="random"`.

    >>> model = ELLA(k=2).partial_fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0], task="north")
    >>> model.predict([[3.0]], task="north").round(1)
    array([7.])
    """

    _kind, _view = "ELLA", EllaReport
    _works_aside = True
    _keep_the_fit = frozenset({"n_jobs", "random_state"})
    k, mu, lam, ridge, learner, fit_intercept, solver, init, refresh, keep_rows, recode = (
        _setting(field.name) for field in dataclasses.fields(Settings)
    )

    def __init__(
        self,
        k: int = 5,
        *,
        mu: float = 1e-4,
        lam: float = 1e-4,
        ridge: float = 1e-2,
        learner: str | Learner = "linear",
        fit_intercept: bool = True,
        solver: str = "auto",
        init: str = "tasks",
        refresh: float = 0.0,
        keep_rows: bool = True,
        recode: int = 0,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self._settings = Settings(k, mu, lam, ridge, learner, fit_intercept, solver, init, refresh, keep_rows, recode)
        count_threads(n_jobs)
        self.n_jobs, self.random_state = n_jobs, random_state
        if not isinstance(random_state, np.random.Generator | np.random.RandomState | None):
            draw_seed(random_state)  # to refuse a bad one now

    def _new_state(self, schema: Schema, classes: np.ndarray | None) -> EllaModel:
        return EllaModel(self._settings, schema, classes, draw_seed(self.random_state) if self.init == "random" else 0)

    @writing
    def fit(self, X: Any, y: Any, task: Any, *, sample_weight: Any = None, classes: Any = None) -> Self:
        """`partial_fit` from an empty model."""
        self._exclusively(self._standing)
        self._adopt(self._learn(None, X, y, task, sample_weight, classes, 1.0))
        return self

    def partial_fit(
        self, X: Any, y: Any, task: Any, *, sample_weight: Any = None, classes: Any = None, decay: float = 1.0
    ) -> Self:
        """Learn new tasks, or more rows of known ones, in order of first appearance.

        `task` is one id, or one a row. `decay` first multiplies the weight of these tasks' earlier
        rows. `classes` names both labels, for a first call that does not show them. A call that
        fails changes nothing.
        """
        if sample_weight is None and classes is None and decay == 1.0:
            # On one line, as in `locked`.
            with self._write_lock, self._lock: done = (own := self._state) and own.learn_as_is(X, y, task, self._clock)  # noqa: E701 # fmt: skip
            if done:
                if own.store.shared.item(UPDATES) >= own.look_at:
                    self._exclusively(_warn_if_crushed, own)
                return self
        return self._partial_fit(X, y, task, sample_weight, classes, decay)

    @writing
    def _partial_fit(self, X: Any, y: Any, task: Any, sample_weight: Any, classes: Any, decay: float) -> Self:
        if decay != 1.0:
            decay = check_number("decay", decay, most=1.0)
        state = self._learn(self._exclusively(self._standing), X, y, task, sample_weight, classes, decay)
        self._exclusively(self._take, state)
        return self

    def _take(self, state: EllaModel) -> None:
        self._state = state
        if state.store.shared.item(UPDATES) >= state.look_at:
            _warn_if_crushed(state)

    def _learn(
        self, state: Any, X: Any, y: Any, task: Any, sample_weight: Any, classes: Any, decay: float
    ) -> EllaModel:
        """Returns the state that results. Readers wait only if that is the model's own, changed in place."""
        if state is None:
            state = self._new_state(*self._describe_data(X, y, sample_weight, classes))
            warn_if_id_names_a_column(task, state.schema)
        given = X
        X, y, weights = self._read(state.schema, state.classes, given, y, sample_weight, classes)
        if given is not X and (schema := named_like(state.schema, given)) is not state.schema:
            state = state.with_schema(schema)
        if is_one_id(task) and state.summarizer.built_in and (sample_weight is None or weights.all()):
            change: Any = state.learn_one, X, y, weights, *one_id(task), decay, self._clock
        else:
            rows = gather_rows(X, y, weights, task, state.schema.names)
            if state is self._state and state.store.is_small_beside(len(rows.groups.ids), len(y)):
                state = state.with_schema(state.schema)
            change = state.learn_rows, rows, decay, count_threads(self.n_jobs), self._clock
        if state is self._state:
            self._exclusively(state.store.atomically, *change)
        else:
            state.store.atomically(*change)
        return state

    @writing
    @locked
    def partial_fit_summary(self, theta: Any, D: Any, task: Any, *, classes: Any = None) -> Self:
        """Learn one task from its summary. θ ends in the intercept, and `D=None` is the identity.

        It replaces a known task's summary, and later rows for that task are an error. A logistic
        model that starts from a summary has the classes 0 and 1 unless `classes` says otherwise.
        """
        given, key = one_id(task)
        state = self._standing()
        if state is None:
            features = as_array(theta, "theta").size - self.fit_intercept
            if features < 1:
                raise ValueError("theta needs at least one coefficient besides the intercept")
            pair = find_classes(None, [0, 1] if classes is None else classes, 2) if self.learner == "logistic" else None
            state = self._new_state(Schema(features, None), pair)
        if classes is not None:
            check_same_classes(state.classes, classes)
        record = state.summarizer.record_of(theta, D, given)
        state.store.atomically(state.learn_records, record[None], [given], [key])
        self._take(state)
        return self

    @writing
    @locked
    def _adopt(self, state: Any) -> None:
        super()._adopt(state)
        _warn_if_crushed(state)

    @writing
    def refine(self) -> Self:
        """Refit the basis and every code from the summaries, to convergence. Its cost grows with the tasks."""
        state = self._exclusively(self._learned)
        (state := state.with_schema(state.schema)).refine()
        self._adopt(state)
        return self

    @locked
    def encode(self, X: Any, y: Any, *, sample_weight: Any = None) -> np.ndarray:
        """The code of a task with these rows on today's basis. Nothing is learned."""
        state = self._learned()
        read = self._read(state.schema, state.classes, X, y, sample_weight, None)
        store = state.summarizer.summarize(gather_rows(*read, "to encode", state.schema.names))
        return state.basis.encode(state.L(), store.table("records"))[0][0]

    @locked
    def encode_summary(self, theta: Any, D: Any = None) -> np.ndarray:
        """The code of a task with this summary on today's basis. Nothing is learned."""
        state = self._learned()
        return state.basis.encode(state.L(), state.summarizer.record_of(theta, D, "to encode")[None])[0][0]

    @locked
    def summary(self, task: Any) -> tuple[np.ndarray, np.ndarray]:
        """A task's single-task fit θ, and D, half the Hessian of its loss there."""
        state = self._learned()
        return state.summarizer.summary(state.store.table("records")[state.store.index.slot_of(task)])

    @property
    @locked
    def basis_(self) -> np.ndarray:
        """L, as (d, k). The intercept is the last row."""
        return self._learned().L().T.copy()

    @locked
    def basis_path(self, lams: Any) -> np.ndarray:
        """The basis that the stored codes would give under each λ, as (lams, d, k). Nothing is learned.

        Each λ costs O(d²k²). Solvers other than "eigen" first pay for one eigendecomposition.
        """
        if np.ndim(lams) != 1:
            raise ValueError(f"lams must be a sequence of numbers, but has shape {np.shape(lams)}")
        checked = [check_number("each of lams", lam) for lam in lams]
        state = self._learned()
        return state.basis.path(state.store.shared, checked)

    @property
    @locked
    def n_repairs_(self) -> int:
        """How often the "eigen" solver has had to decompose A afresh. Zero for the other solvers."""
        state = self._learned()
        return int(state.basis.view(state.store.shared).memory[0]) if self.solver == "eigen" else 0

    @property
    @locked
    def codes_(self) -> np.ndarray:
        """Each task's code, as (tasks, k)."""
        return self._learned().store.table("codes").copy()

    def __repr__(self) -> str:
        defaults = vars(Settings()) | {"k": None, "n_jobs": None, "random_state": None}
        changed = [f"{name}={value!r}" for name, value in self._parameters().items() if value != defaults[name]]
        return f"{type(self).__name__}({', '.join(changed)}){self._summary_of_state()}"

    def _first_call(self, X: Any, y: Any, task: Any) -> tuple[Any, dict[str, Any]]:
        """For a stream of these rows: their ids, and the keywords that its first call needs."""
        needs_classes = self.learner == "logistic" and self._state is None
        return task, {"classes": find_classes(as_array(y, "y").ravel(), None, 2)} if needs_classes else {}

    def _read_candidate(self, state: EllaModel, X: Any, y: Any) -> Design:
        return gather_rows(*self._read(state.schema, state.classes, X, y, None, None), 0)

    def _parameters(self) -> dict[str, Any]:
        return vars(self._settings) | {"n_jobs": self.n_jobs, "random_state": self.random_state}

    def _from_parameters(self, parameters: dict[str, Any]) -> None:
        ELLA.__init__(self, **parameters)

    def _export_state(self, state: EllaModel) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return archive.export(state)

    def _restore_state(self, *parts: Any) -> EllaModel:
        return archive.restore(self._settings, *parts)
