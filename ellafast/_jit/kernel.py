"""The one place where functions are handed to Numba.

A kernel has exactly one signature, read from its annotations, and is compiled on first use. It
releases the GIL and cannot allocate: without Numba's runtime, array views cost no atomic
reference counts, and an exception can leak nothing. Scratch space comes from `workspace`.

A kernel that varies by learner, solver or family is a closure over the kernels that vary, made by a
cached function. A model then compiles only its own parts.
"""

import contextlib
import functools
import hashlib
import inspect
import re
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast

import numpy as np
from numba import config, types
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from .fields import Fields
from .linking import EntryCompiler, compile_callee, with_globals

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

Function = TypeVar("Function", bound=Callable[..., Any])

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
# Fused multiply-adds and nothing else. Even "reassoc" lets LLVM fold math.isfinite to True.
_FAST_MATH = frozenset({"contract"})
_RELATIVE_IMPORT = re.compile(r"^from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def _numba_type(annotation: Any) -> Any:
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    if typing.get_origin(annotation) is Annotated:
        return annotation.__metadata__[0]
    if typing.get_origin(annotation) is tuple:
        return types.BaseTuple.from_types([_numba_type(member) for member in typing.get_args(annotation)])
    members = typing.get_type_hints(annotation, include_extras=True).values()
    return Fields([_numba_type(member) for member in members], annotation)


@functools.cache
def _read_source(path: Path) -> tuple[bytes, list[Path]]:
    """A file's bytes, and the files that it imports with a relative `from`."""
    source, imported = path.read_bytes(), []
    for dots, module, names in _RELATIVE_IMPORT.findall(source.decode()):
        base = path.parents[len(dots) - 1].joinpath(*module.split("."))
        if base.is_dir():
            imported += [base / f"{name}.py" for name in ("__init__", *re.findall(r"\w+", names))]
        else:
            imported.append(base.with_suffix(".py"))
    return source, [file for file in imported if file.is_file()]


def _source_digest(files: set[Path]) -> str:
    """A hash of these files and of all that they import. Numba's own key covers one file only."""
    reached, pending = set(), list(files)
    while pending:
        if (path := pending.pop()) not in reached:
            reached.add(path)
            pending += _read_source(path)[1]
    digest = hashlib.sha256(repr(config.BOUNDSCHECK).encode())
    for path in sorted(reached):
        digest.update(_read_source(path)[0])
    return digest.hexdigest()[:16]


class _Cache(FunctionCache):
    """A file's name already stands for the code. Numba's own key would pickle the kernels in a closure."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return signature, codegen.magic_tuple()


class Kernel(CPUDispatcher):
    """A dispatcher that converts arguments to its declared signature instead of specialising."""

    def __init__(self, function: Any, options: dict[str, Any], files: set[Path]) -> None:
        super().__init__(function, targetoptions=options, pipeline_class=EntryCompiler)
        parts = [cell.cell_contents for cell in function.__closure__ or ()]
        if not all(isinstance(part, Kernel) for part in parts):
            raise TypeError(f"{function.__qualname__} may close over kernels only")
        files = files.union(*(part.files for part in parts))
        # Hash now, while the files on disk are still the ones that were imported.
        self.digest = _source_digest(files)
        self.files = files
        self.label: str = "_".join([function.__name__, *(part.label for part in parts)])
        if not parts:
            self.label = function.__qualname__
        function.__qualname__ = self.label

    def ensure_compiled(self) -> None:
        with global_compiler_lock:
            if not self._can_compile:
                return
            signature = self._declared_signature()
            parts = hashlib.sha256(self.label.encode()).hexdigest()[:8]  # a whole label can be too long for a file name
            self.py_func.__qualname__ = f"{self.py_func.__name__}_{parts}_{self.digest}"
            with contextlib.suppress(RuntimeError):  # no writable folder: compile in each process
                self._cache = _Cache(self.py_func)
            try:
                self.compile(signature)
            except OSError:  # the cache folder is full or unreadable
                if not self.overloads:
                    self._cache.disable()
                    self.compile(signature)
            self.disable_compile()

    def _compile_for_args(self, *args: Any, **kwargs: Any) -> "Kernel":
        self.ensure_compiled()
        return self

    @functools.cached_property
    def _numba_type_(self) -> Any:
        """What Numba sees where another kernel names this one."""
        with global_compiler_lock:
            return compile_callee(self, self._declared_signature())

    def _declared_signature(self) -> tuple[Any, ...]:
        hints = typing.get_type_hints(self.py_func, include_extras=True)
        return tuple(_numba_type(hints[name]) for name in inspect.signature(self.py_func).parameters)


def _make(function: Function, **extra: Any) -> Function:
    options = {"nopython": True, "nogil": True, "_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}
    return cast(Function, Kernel(function, options | extra, {Path(function.__code__.co_filename)}))


def kernel(function: Function) -> Function:
    """Compile with multiplications and additions free to fuse."""
    return _make(function, fastmath=set(_FAST_MATH))


def exact_kernel(function: Function) -> Function:
    """Compile with arithmetic exactly as written, for code that depends on the order of rounding."""
    return _make(function, fastmath=False)


def inline_kernel(function: Function) -> Function:
    """A small helper that is always merged into its caller."""
    return _make(function, fastmath=set(_FAST_MATH), forceinline=True)


@functools.cache
def specialize(template: Function, **parts: Any) -> Function:
    """A copy of a kernel in which some global names stand for other kernels.

    A model then compiles only its own learner and solver. Closures would do the same, but Numba
    cannot cache one that holds a kernel.
    """
    original = cast(Kernel, template)
    source = original.py_func
    function = with_globals(source, **parts)
    function.__qualname__ = "_".join([source.__name__, *(part.label for part in parts.values())])
    files = original.files.union(*(part.files for part in parts.values()))
    return cast(Function, Kernel(function, original.targetoptions, files))
