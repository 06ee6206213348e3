"""Every kernel that Python may call, for `ellafast compile`. The others are compiled only as parts of these."""

import dis
import importlib
import pkgutil
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from .._ella.basis import Basis
from .._ella.kernels import step
from .._ella.kernels.linear import summarize_linear
from .._ella.kernels.logistic import summarize_logistic
from .._jit.kernel import Kernel
from .._linalg.solvers import find_solver
from .._mixed.families import FAMILIES
from .._mixed.tasks.kernels.sweep import sweep_moments, sweep_rows, sweep_whitened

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


def _is_cached(kernel: Kernel) -> bool:
    return any(path.is_file() for path in getattr(kernel._cache, "_paths", ()))


def run() -> None:
    for kernel in (kernels := entries()):
        kernel.ensure_compiled()
    if lost := [kernel for kernel in kernels if not _is_cached(kernel)]:
        raise OSError(
            f"{len(lost)} of {len(kernels)} kernels could not be cached: set NUMBA_CACHE_DIR to a writable folder"
        )
    print(f"{len(kernels)} kernels are cached.")
