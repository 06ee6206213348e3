"""Calibrations beside the stream.

When one falls due, a thread takes a snapshot of the model, and makes that call and all later ones on it, just as
`auto_refine=True` would. Meanwhile the old model stands in: it takes each call as a step. Once the thread has caught
up, its model takes over. So timing decides when that happens, but not what is learned. And the stand-in has every
row, so the thread's work can be dropped at any time.

A large store is compacted in the same way, since a snapshot has no garbage.
"""

import atexit
import collections
import contextlib
import functools
import io
import math
import pickle
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._mixed.model import MixedModel
from .._mixed.options import Options
from .._mixed.stream.step import CalibrationDue
from .._runtime.errors import HeldWarning, InputTypeError, holding_warnings, warn
from .._runtime.memory import prefer_small_pages
from .._store.snapshot import Snapshot
from .._store.tasks import LEAST_GARBAGE

_MOMENT, _WHILE = 2e-5, 1e-3  # seconds: to let another thread have a lock, and between looks at what it has done
_FAR_BEHIND = 100_000  # calls; for each so many, a call gives way once more, which bounds the backlog
_MUCH_GARBAGE = 10_000  # rows; less is quicker to compact away than a thread is to start
_PLAIN = frozenset({float, int, bool, str, bytes, frozenset, type(None)})


def check_auto_refine(value: Any) -> bool:
    """Whether calibrations follow the schedule."""
    if isinstance(value, bool | np.bool_) or (isinstance(value, str) and value == "background"):
        return bool(value)
    raise InputTypeError(f"auto_refine must be True, False or 'background', not {value!r}")


class Pace(NamedTuple):
    """What a call may do about calibrations."""

    follows_schedule: bool
    may_calibrate: bool

    def applied(self, options: Options) -> Options:
        auto_refine = options.auto_refine and self.follows_schedule
        return options._replace(auto_refine=auto_refine, may_calibrate=self.may_calibrate)


PACES = _AS_EVER, _UNLESS_DUE, _STEP_ONLY = Pace(True, True), Pace(True, False), Pace(False, False)


class _Dropped(Exception):
    """Ends a thread whose work is no longer wanted."""


def _kept(value: Any) -> Any:
    """A copy that the caller cannot change afterwards. Ids stay the objects that they are."""
    if (kind := type(value)) in _PLAIN or isinstance(value, np.generic):
        return value
    if kind is dict:
        return {key: item if type(item) in _PLAIN else _kept(item) for key, item in value.items()}
    if kind is list or isinstance(value, tuple):
        return getattr(value, "_make", kind)([item if type(item) in _PLAIN else _kept(item) for item in value])
    if isinstance(value, np.ndarray):
        return value.copy("K")
    if kind.__module__.partition(".")[0] == "pandas" and hasattr(value, "copy"):
        return value.copy()
    return pickle.loads(pickle.dumps(value)) if hasattr(value, "__len__") or hasattr(value, "__array__") else value


class _Notary(pickle.Pickler):
    """Notes calls for later. One that has only Python's own types becomes bytes, which the garbage collector ignores:
    a backlog of rows would bring on full collections, each far longer than any other pause."""

    def __init__(self) -> None:
        super().__init__(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        self.file = file

    def reducer_override(self, value: Any) -> Any:
        raise pickle.PicklingError

    def noted(self, method: str, arguments: tuple[Any, ...]) -> bytes | tuple[Any, ...] | None:
        """None for a call that cannot be copied."""
        self.file.seek(0)
        self.file.truncate()
        self.clear_memo()
        try:
            self.dump((method, *arguments))
            return self.file.getvalue()
        except pickle.PicklingError:
            pass
        try:
            return method, *_kept(arguments)
        except (TypeError, AttributeError, pickle.PickleError):
            return None


class _Job:
    """One thread's work, from a calibration that is due until it has caught up."""

    def __init__(self, owner: Any) -> None:
        """Call with both of the owner's locks held."""
        model, self.owner, self.lock = owner._learned(), weakref.ref(owner), owner._lock
        self.twin = twin = owner.__new__(type(owner))
        vars(twin).update({name: value for name, value in vars(owner).items() if not name.startswith("_")})
        vars(twin).update(_rows_stayed=owner._rows_stayed, _progress=self._progress)
        grounds = model.grounds._replace(cases=model.grounds.cases.copy())
        parts = {"priors": model.priors, "fences": model.fences, "terms": model.copied_terms(), "grounds": grounds}
        self.model_on: Any = functools.partial(MixedModel, model.plan, model.seed, **parts)
        self.calls: collections.deque[Any] = collections.deque()  # each stays until the twin has made it
        self.notary = _Notary()
        self.warnings: list[HeldWarning] = []
        self.stand_ins_warnings: list[HeldWarning] = []
        self.error: str | None = None
        self.is_over = self.is_catching_up = False
        self.is_open = False  # while the stand-in may have a call that `calls` lacks
        self.retired: Any = None
        self.thread = threading.Thread(target=self._run, name="ellafast-calibration", daemon=True)
        self.snapshot: Snapshot | None = Snapshot(model.store)
        self.store, model.store.least_garbage = weakref.ref(model.store), math.inf

    def end(self) -> None:
        if not self.is_over and (store := self.store()) is not None:
            store.least_garbage = LEAST_GARBAGE
        self.is_over = True
        if snapshot := self.snapshot:
            snapshot.close()

    def _check(self, share: float = 0.0) -> None:
        if self.is_over or self.owner() is None:
            raise _Dropped

    @contextlib.contextmanager
    def _progress(self, delay: float) -> Iterator[Callable[[float], None]]:
        yield self._check

    def _in_turn(self, function: Callable[..., Any], *arguments: Any) -> None:
        time.sleep(_MOMENT)  # locks are not fair
        with self.lock:
            self._check()
            function(*arguments)

    def _make(self, method: str, *arguments: Any) -> None:
        if method == "__setattr__":
            return setattr(self.twin, *arguments)
        call, warned = getattr(self.twin, method), len(self.warnings)
        with contextlib.suppress(CalibrationDue):
            return call(*arguments, _UNLESS_DUE)
        del self.warnings[warned:]
        self.is_catching_up = False
        call(*arguments, _AS_EVER)

    def _offer(self) -> None:
        """A stream that has gone quiet gets the model too."""
        if (owner := self.owner()) is not None and owner._write_lock.acquire(blocking=False):
            try:
                owner._background.look(owner)
            finally:
                owner._write_lock.release()

    def _follow(self) -> None:
        while True:
            self._check()
            if self.calls:
                self._make(*(pickle.loads(call) if type(call := self.calls[0]) is bytes else call))
                self.calls.popleft()
                self.is_catching_up = True
            else:
                self._offer()
                time.sleep(_WHILE)

    def _run(self) -> None:
        try:
            assert self.snapshot is not None
            prefer_small_pages()
            self.twin._state = self.model_on(self.snapshot.completed(self._in_turn))
            self.snapshot = self.model_on = None
            holding_warnings(self.warnings, self._follow)
        except _Dropped:
            pass
        except Exception as error:
            self.error = f"{type(error).__name__}: {error}"
        finally:
            self.end()
            self.twin = self.retired = self.snapshot = self.model_on = None  # freeing a model takes time too


_jobs: weakref.WeakSet[_Job] = weakref.WeakSet()


@atexit.register
def _end_all() -> None:
    """The interpreter must not be taken apart under a kernel."""
    for job in (jobs := list(_jobs)):
        job.end()
    for job in jobs:
        if job.thread.is_alive():
            job.thread.join()


class Background:
    """An estimator's way to learn once it has had `auto_refine="background"`. Call with its write lock held."""

    def __init__(self) -> None:
        self.job: _Job | None = None
        self.late: collections.deque[HeldWarning] = collections.deque()
        self.has_failed = False  # then the next calibration runs in its call, which gets any error

    def learn(self, owner: Any, method: str, *arguments: Any) -> None:
        """Make a call to a method of the estimator that takes a `Pace` last."""
        self.look(owner)
        self._warn()
        call = getattr(owner, method)
        if self.job and self._stand_in(self.job, call, method, arguments):
            return
        self.wait(owner)
        if isinstance(owner.auto_refine, str) and owner._state is not None:
            store = owner._state.store
            if self.has_failed or store.garbage <= _MUCH_GARBAGE or 2 * store.garbage <= store.used:
                with contextlib.suppress(CalibrationDue):
                    return call(*arguments, _UNLESS_DUE)
            if not self.has_failed and self._begin(owner, call, method, arguments):
                return
            self.drop()
        self.has_failed = False
        call(*arguments, _AS_EVER)

    def _begin(self, owner: Any, call: Callable[..., Any], method: str, arguments: tuple[Any, ...]) -> bool:
        self.job = job = owner._exclusively(_Job, owner)
        if not self._stand_in(job, call, method, arguments):
            return False
        _jobs.add(job)
        try:
            job.thread.start()
        except RuntimeError as error:  # no thread is to be had
            job.error = str(error)
        return True

    def _stand_in(self, job: _Job, call: Callable[..., Any], method: str, arguments: tuple[Any, ...]) -> bool:
        """False for a call that cannot be taken without a calibration."""
        start = time.thread_time()
        if (noted := job.notary.noted(method, arguments)) is None:
            return False
        job.is_open = True
        try:
            holding_warnings(job.stand_ins_warnings, call, *arguments, _STEP_ONLY)
        except (CalibrationDue, ValueError, TypeError) as error:  # the call was undone
            job.is_open = False
            if isinstance(error, CalibrationDue):
                return False
            raise
        job.calls.append(noted)
        job.is_open = False
        # Both threads need the GIL, so a stream that never rests would stay ahead for ever.
        if turns := job.is_catching_up + len(job.calls) // _FAR_BEHIND:
            time.sleep(turns * (time.thread_time() - start))
        return True

    def look(self, owner: Any) -> None:
        """Have the thread's model take over if it has caught up, or drop a job that has gone wrong."""
        if (job := self.job) is None:
            return
        twin = job.twin
        if job.is_over or job.is_open or job.thread.ident is None:
            if job.error:
                message = f"a calibration in the background failed ({job.error}). The model has kept all its rows"
                self.late.append((message, RuntimeWarning))
                self.has_failed = True
            self.drop()
        elif not job.calls:
            job.retired, job.is_open = (owner._state, owner._events), True
            owner._take_over(twin._state)
            job.stand_ins_warnings = job.warnings
            self.drop()

    def drop(self) -> None:
        """Go on with the model that the estimator has. This needs no lock, so a forked child can call it."""
        if job := self.job:
            job.end()
            self.job = None
            self.late += job.stand_ins_warnings

    def wait(self, owner: Any) -> None:
        """Until the estimator has the model that `auto_refine=True` would have given it."""
        self.look(owner)
        while self.job:
            time.sleep(_WHILE)
            self.look(owner)
        self._warn()

    def note_setting(self, name: str, value: Any) -> None:
        if job := self.job:
            job.calls.append(("__setattr__", name, value))

    def _warn(self) -> None:
        while self.late:
            warn(*self.late.popleft())
