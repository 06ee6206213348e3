"""The one place where functions are handed to Numba.

A kernel has exactly one signature, read from its annotations, and is compiled on first use. It
releases the GIL and cannot allocate: without Numba's runtime, array views cost no atomic
reference counts, and an exception can leak nothing. Scratch space comes from `workspace`.

A kernel that varies by learner, solver or likelihood is a closure over the kernels that vary, made by a
cached function. A model then compiles only its own parts.

An argument of type `Number`, `Numbers` or `Grid` takes plain numbers, or registers with a task in each lane. Such a
kernel has a signature for each, and is compiled for those that its callers use. From Python it takes plain numbers.
"""

import contextlib
import functools
import gc
import hashlib
import inspect
import itertools
import os
import typing
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, TypeVar, cast

import llvmlite.binding
import numpy as np
from numba import config, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.types.functions import BaseFunction
from numba.core.typing.context import BaseContext

from .ahead import start_helpers
from .cache import Entry, KernelCache, entry_name, source_digest
from .events import announce_on_a_terminal, on_first_compile
from .fields import Fields
from .linking import EntryCompiler, callee_type
from .lowering import SHORTCUTS
from .simd import LANES_TYPE

Vector = Annotated[np.ndarray, types.Array(types.float64, 1, "C")]
Matrix = Annotated[np.ndarray, types.Array(types.float64, 2, "C")]
Integers = Annotated[np.ndarray, types.Array(types.int64, 1, "C")]
IntegerMatrix = Annotated[np.ndarray, types.Array(types.int64, 2, "C")]
# A window on a matrix, with any strides.
Window = Annotated[np.ndarray, types.Array(types.float64, 2, "A")]
# Inputs: these take writable and read-only arrays alike.
VectorIn = Annotated[np.ndarray, types.Array(types.float64, 1, "C", readonly=True)]
MatrixIn = Annotated[np.ndarray, types.Array(types.float64, 2, "C", readonly=True)]
IntegersIn = Annotated[np.ndarray, types.Array(types.int64, 1, "C", readonly=True)]
WindowIn = Annotated[np.ndarray, types.Array(types.float64, 2, "A", readonly=True)]
# Plain numbers or registers, as the caller has them.
Number = Annotated[Any, types.float64, LANES_TYPE]
Numbers = Annotated[Any, types.Array(types.float64, 1, "C"), types.Array(LANES_TYPE, 1, "C", aligned=False)]
NumbersIn = Annotated[Any, types.Array(types.float64, 1, "C", readonly=True), typing.get_args(Numbers)[2]]
Grid = Annotated[Any, types.Array(types.float64, 2, "C"), types.Array(LANES_TYPE, 2, "C", aligned=False)]
GridIn = Annotated[
    Any, types.Array(types.float64, 2, "A", readonly=True), types.Array(LANES_TYPE, 2, "A", aligned=False)
]

Function = TypeVar("Function", bound=Callable[..., Any])

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
# Fused multiply-adds and nothing else. Even "reassoc" lets LLVM fold math.isfinite to True.
_FAST_MATH = frozenset({"contract"})

# A child would inherit a lock that nobody releases and a compiler stopped half-way, so a fork waits for both.
# The hooks run from last to first, which is the order in which the compiler takes the locks.
if hasattr(os, "register_at_fork"):
    for _lock in (llvmlite.binding.ffi.lib._lock._lock, global_compiler_lock._lock):
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _holds_lanes(kind: Any) -> bool:
    return (
        any(map(_holds_lanes, kind))
        if isinstance(kind, types.BaseTuple)
        else getattr(kind, "dtype", kind) == LANES_TYPE
    )


def _numba_type(annotation: Any, with_lanes: bool) -> Any:
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    if typing.get_origin(annotation) is Annotated:
        return annotation.__metadata__[-1 if with_lanes else 0]
    if typing.get_origin(annotation) is tuple:
        return types.BaseTuple.from_types([_numba_type(member, with_lanes) for member in typing.get_args(annotation)])
    members = typing.get_type_hints(annotation, include_extras=True).values()
    return Fields([_numba_type(member, with_lanes) for member in members], annotation)


def _typed_once(resolve: Callable[..., Any]) -> Callable[..., Any]:
    """Numba would try every overload of an operator again for each use, both to type it and to lower it."""
    known: dict[Any, Any] = {}

    def resolved(owner: Any, subject: Any, args: Any, keywords: Any) -> Any:
        given = (*args, *dict(keywords).values())
        key = owner, subject, *dict(keywords), *(kind if isinstance(kind, types.Type) else repr(kind) for kind in given)
        if known.get(key) is None:
            known[key] = resolve(owner, subject, args, keywords)
        return known[key]

    return resolved


# In force only while a kernel compiles.
_OVERRIDES = [
    (config, "DISABLE_JIT", False),  # kernels have no Python form, so that switch is left to the user's own code
    (BaseContext, "resolve_function_type", _typed_once(BaseContext.resolve_function_type)),
    (BaseFunction, "get_call_type", _typed_once(BaseFunction.get_call_type)),
    *SHORTCUTS,
]


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    with global_compiler_lock, contextlib.ExitStack() as undo:
        if gc.isenabled():  # the compiler makes millions of objects, and searching them takes a tenth of its time
            undo.callback(gc.enable)
            gc.disable()
        for owner, name, value in _OVERRIDES:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def _before_compiling() -> None:
    announce_on_a_terminal()
    start_helpers()


class Kernel(CPUDispatcher):
    """A dispatcher that converts arguments to its declared signature instead of specialising."""

    def __init__(self, function: Any, options: dict[str, Any], alone: "Kernel | None") -> None:
        parts = [cell.cell_contents for cell in function.__closure__ or ()]
        if not all(isinstance(part, Kernel) for part in parts):
            raise TypeError(f"{function.__qualname__} may close over kernels only")
        super().__init__(function, targetoptions=options, pipeline_class=EntryCompiler)
        self.parts = parts
        sources = source_digest(function.__module__)
        self.cacheable: bool = sources is not None and all(part.cacheable for part in parts)
        origin = function.__module__, function.__name__, function.__code__.co_firstlineno, sources
        self.identity: str = hashlib.sha256(repr((origin, [part.identity for part in parts])).encode()).hexdigest()
        # Symbols are named after this, and those of kernels cached by different processes must not clash.
        function.__qualname__ = f"{function.__name__}_{self.identity[:16]}"
        self._alone = alone or self

    @functools.cached_property
    def entry(self) -> Entry:
        name = entry_name(self.py_func, self.identity, self.targetctx.codegen())
        return Entry(self.py_func.__module__, f"{name}.kernel")

    def ensure_compiled(self) -> None:
        with _compiling(), on_first_compile(_before_compiling):
            if self._can_compile:
                if self.cacheable:
                    self._cache = KernelCache(self.entry)
                self.compile(self._signature(itertools.repeat(False)))
                self.disable_compile()

    def _compile_for_args(self, *args: Any, **kwargs: Any) -> "Kernel":
        self.ensure_compiled()
        return self

    @functools.cached_property
    def _numba_type_(self) -> Any:
        """What Numba sees where another kernel names this one."""
        return callee_type(self.py_func.__name__, self._callee_for)

    def _callee_for(self, given: tuple[Any, ...]) -> tuple["Kernel", tuple[Any, ...]]:
        with_lanes = list(map(_holds_lanes, given))
        callee = self if any(with_lanes) else self._alone
        return callee, callee._signature([*with_lanes, *[False] * callee.py_func.__code__.co_argcount])

    def _signature(self, with_lanes: Iterable[bool]) -> tuple[Any, ...]:
        hints = typing.get_type_hints(self.py_func, include_extras=True)
        return tuple(map(_numba_type, map(hints.get, inspect.signature(self.py_func).parameters), with_lanes))


@functools.cache
def entry_of(function: Callable[..., Any]) -> Callable[..., Any]:
    dispatcher = cast(Kernel, function)
    dispatcher.ensure_compiled()
    return next(iter(dispatcher.overloads.values())).entry_point


@functools.cache
def unchecked(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel's own entry, which saves the microseconds of checking many arguments' types.

    Only for arrays that are known to have the declared dtype and layout. With bounds checking on, they are checked.
    """
    entry = entry_of(function)
    return function if config.BOUNDSCHECK else entry


def _make(function: Function, alone: Any = None, **extra: Any) -> Function:
    options = {"nopython": True, "nogil": True, "_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}
    return cast(Function, Kernel(function, options | extra, alone))


def kernel(function: Function) -> Function:
    """Compile with multiplications and additions free to fuse."""
    return _make(function, fastmath=set(_FAST_MATH))


def exact_kernel(function: Function) -> Function:
    """Compile with arithmetic exactly as written, for code that depends on the order of rounding."""
    return _make(function, fastmath=False)


def holding_kernel(function: Function) -> Function:
    """One that keeps the GIL, and so may use `objects`."""
    return _make(function, nogil=False)


def inline_kernel(function: Function) -> Function:
    """A small helper that is always merged into its caller."""
    return _make(function, fastmath=set(_FAST_MATH), forceinline=True)


def abreast(alone: Callable[..., Any], inline: bool = False) -> Callable[[Function], Function]:
    """For the form on registers of a kernel that is tuned for plain numbers. Other kernels may call it with either."""
    return lambda function: _make(function, alone, fastmath=set(_FAST_MATH), forceinline=inline)
