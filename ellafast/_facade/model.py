"""What every model shares: the locks around its learned state, and a place for the profiler's clock."""

import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np

from .._input.checks import NO_INTEGERS
from .._runtime.errors import NotFittedError

_models: weakref.WeakSet["Model"] = weakref.WeakSet()
LOCKS = ("_lock", "_write_lock")
Method = TypeVar("Method", bound=Callable[..., Any])


def under(lock: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    with lock: return function(*arguments)  # noqa: E701 # fmt: skip


def locked(method: Method) -> Method:
    """Run a model's method under its lock."""

    @functools.wraps(method)
    def run(self: "Model", /, *arguments: Any, **keywords: Any) -> Any:
        # On one line, so that not even a debugger's interrupt can land between the call and the release.
        with self._lock: return method(self, *arguments, **keywords)  # noqa: E701 # fmt: skip

    return cast(Method, run)


def writing(method: Method) -> Method:
    """Run a model's method while nobody else may change the model. It must not be called from a `locked` one."""

    @functools.wraps(method)
    def run(self: "Model", /, *arguments: Any, **keywords: Any) -> Any:
        with self._write_lock: return method(self, *arguments, **keywords)  # noqa: E701 # fmt: skip

    return cast(Method, run)


class Model:
    """All that is learned lives in `_state`, which has a `store` and `columns`. It is None until then.

    `_lock` is held to read the state, to change it in place or to replace it. `_write_lock` is held for the whole of
    a change. They are one lock, unless the model does its long work aside, where readers need not wait for it.
    Only a holder of `_write_lock` may replace the state or change what it has learned.
    """

    _lock: Any
    _write_lock: Any
    _works_aside: ClassVar[bool] = False
    _state: Any = None
    _clock: np.ndarray = NO_INTEGERS

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        model = super().__new__(cls)
        model._make_locks()
        _models.add(model)
        return model

    def _make_locks(self) -> None:
        lock = threading.RLock()
        vars(self).update(_lock=lock, _write_lock=threading.RLock() if self._works_aside else lock)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in LOCKS}

    @locked
    def _exclusively(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def _standing(self) -> Any:
        """The state, or None. Its store may have vacant slots. Call with the lock held."""
        state = self._state
        if state is not None and state.store.undo is not None:
            state.store.recover()
        return state

    def _learned(self) -> Any:
        """The same, for a model that must have one."""
        state = self._standing()
        if state is None:
            raise self._not_fitted(f"this {type(self).__name__} has learned no task yet: call fit or partial_fit first")
        return state

    def _all_tasks(self) -> Any:
        """The state with no vacant slot, to read whole tables of tasks from. It may be a copy: never write to it."""
        state = self._learned()
        return state.on(state.store.closed_up()) if state.store.index.vacant else state

    @writing
    @locked
    def _adopt(self, state: Any) -> None:
        """Take a state that was learned elsewhere, or aside."""
        self._standing()
        self._state = state

    def _not_fitted(self, message: str) -> Exception:
        return NotFittedError(message)

    @property
    @locked
    def tasks_(self) -> list[Any]:
        """The ids of the learned tasks, in order of first appearance."""
        return self._learned().store.ids()

    @locked
    def _summary_of_state(self) -> str:
        """What a repr adds once the model has learned."""
        state = self._state
        if state is None:
            return ""
        return f" <tasks: {state.store.count:,}, features: {state.schema.features}>"

    @property
    @locked
    def feature_names_(self) -> list[str]:
        """What each column of `coef_` stands for. A level of a categorical column reads "column=level"."""
        return self._learned().schema.feature_names()

    def _after_fork(self) -> None:
        for lock in (self._lock, self._write_lock):
            if not lock.acquire(blocking=False):
                return self._make_locks()  # its holder is not in this process; the next call undoes what it had begun
            lock.release()


def _repair_after_fork() -> None:
    for model in _models:
        model._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_repair_after_fork)
