"""Every kernel that Python may call, for `ellafast compile`. The others are compiled only as parts of these."""

import dis
import functools
import importlib
import multiprocessing
import pkgutil
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import as_completed
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from types import CodeType, ModuleType
from typing import Any

import numpy as np
from tqdm import tqdm

from .._ella.basis import Basis
from .._ella.kernels import step
from .._ella.kernels.linear import summarize_linear
from .._ella.kernels.logistic import summarize_logistic
from .._jit.ahead import cores
from .._jit.events import announce
from .._jit.kernel import Kernel
from .._linalg.solvers import find_solver
from .._mixed.families import FAMILIES
from .._mixed.tasks.kernels.sweep import sweep_moments, sweep_rows, sweep_whitened
from .._runtime.limits import memory_limit

_WORKER_BYTES = 1e9
_PACKAGE = __name__.rsplit(".", 2)[0]
_SKIPPED = ("__main__", "dask", "_cluster", "plot", "_tools.figures")  # they need extras, and call no kernel themselves


def _modules() -> Iterator[ModuleType]:
    def below(package: ModuleType) -> Iterator[ModuleType]:
        for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            if found.name.removeprefix(f"{_PACKAGE}.") not in _SKIPPED:
                yield (module := importlib.import_module(found.name))
                yield from below(module) if found.ispkg else ()

    return below(importlib.import_module(_PACKAGE))


def _named_in(code: CodeType, names: dict[str, Any]) -> Iterator[Kernel]:
    """The kernels that a module's Python functions name, as `name` or `module.name`."""
    if isinstance(names.get(code.co_qualname), Kernel) or _makes_kernels(code):
        return
    value = None
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            value = names.get(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(value, ModuleType):
            value = vars(value).get(instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            value = None
        if isinstance(value, Kernel):
            yield value
    for inner in code.co_consts:
        yield from _named_in(inner, names) if isinstance(inner, CodeType) else ()


def _makes_kernels(code: CodeType) -> bool:
    loaded = {instruction.argval for instruction in dis.get_instructions(code) if instruction.opname == "LOAD_GLOBAL"}
    return bool(loaded & {"kernel", "exact_kernel", "inline_kernel"})


def _variants() -> Iterator[Any]:
    """The entries that are picked or made for a family, a learner or a solver."""
    yield from (sweep_moments, sweep_rows, sweep_whitened, *(family.link for family in FAMILIES.values()))
    yield from (find_solver(name).solve for name in ("cholesky", "cg"))
    yield from map(step.summarizing_stage, (summarize_linear, summarize_logistic))
    for solver in ("cholesky", "cg", "eigen"):
        basis = Basis(1, 1, solver, np.zeros(0))
        yield from (basis._solve, step.learning_stage(basis.learn))
        yield from (step.fused_step(summarize, basis.learn) for summarize in (summarize_linear, summarize_logistic))


def _parts(kernel: Kernel) -> Iterator[Kernel]:
    for part in kernel.parts:
        yield part
        yield from _parts(part)


def entries() -> list[Kernel]:
    variants = list(_variants())
    named: list[Kernel] = []
    for module in _modules():
        spec: Any = module.__spec__
        named += _named_in(spec.loader.get_code(spec.name), vars(module)) if spec.name != __name__ else ()
    parts = {part for variant in variants for part in _parts(variant)}  # Python names these only to hand them over
    return list(dict.fromkeys([*variants, *(kernel for kernel in named if kernel not in parts)]))


@functools.cache
def _by_identity() -> dict[str, Kernel]:
    return {kernel.identity: kernel for kernel in entries()}


def _start_worker() -> None:
    announce.is_due = False  # the bar says it
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _compile(identity: str) -> None:
    if kernel := _by_identity().get(identity):  # or else a source has just changed
        kernel.ensure_compiled()


def _compile_all(kernels: list[Kernel]) -> Iterator[None]:
    """Yields as each is done."""
    workers = min(cores(), len(kernels), max(1, int(memory_limit() // _WORKER_BYTES)))
    if workers == 1:
        yield from map(Kernel.ensure_compiled, kernels)
        return
    # Neighbours share callees, which two workers would both compile if they came to them at the same time.
    kernels, stride = sorted(kernels, key=lambda kernel: kernel.py_func.__module__), -(-len(kernels) // workers)
    apart = [kernel for first in range(stride) for kernel in kernels[first::stride]]
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
    try:
        for done in as_completed([pool.submit(_compile, kernel.identity) for kernel in apart]):
            yield done.result()
    except BrokenProcessPool:
        raise OSError("a compiling process was killed, perhaps for lack of memory: run it again to go on") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _check_none_lost(lost: int, count: int) -> None:
    if lost:
        raise OSError(f"{lost} of {count} kernels could not be cached: set NUMBA_CACHE_DIR to a writable folder")


def run() -> None:
    kernels = entries()
    missing = [kernel for kernel in kernels if kernel.entry.read() is None]
    _check_none_lost(sum(not (kernel.cacheable and kernel.entry.is_writable()) for kernel in missing), len(kernels))
    if missing:
        announce.is_due, shape = False, "Compiling kernels: {n} of {total} |{bar}| {elapsed}"
        pause = 0.1 if sys.stderr.isatty() else 15  # a log gets few lines
        for _ in tqdm(_compile_all(missing), total=len(missing), bar_format=shape, mininterval=pause, miniters=1):
            pass
    _check_none_lost(sum(not kernel.entry.exists() for kernel in missing), len(kernels))
    print(f"{len(kernels)} kernels are cached.")
