"""How kernels are linked: each one that Python calls is a single, self-contained LLVM module.

Left alone, Numba optimises and emits a function again at every level of its callers. Here a callee
stays unoptimised until an entry point takes in a private copy of it, so an entry point's machine code
is the same whatever the process compiled or loaded before. Callees are cached in that state, so that
processes share the work. This overrides private hooks of Numba, as do `kernel.py`, `lowering.py` and
`cache.py`, which is why `pyproject.toml` caps its version.
"""

import functools
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.runtime import rtsys
from numba.core.typed_passes import NativeLowering
from numba.core.typing.templates import AbstractTemplate

from .cache import Entry, entry_name
from .counting import count
from .extremes import greatest, least
from .lowering import Lowering

_BUILTINS = {"_range": count, "_min": least, "_max": greatest}
_LARGE = 50  # blocks; merging such a callee saves its caller nothing, and the optimiser's time grows faster than size
_WRAPPER = "_ZN7cpython"  # what Python calls. With all else private, LLVM drops the fields that a kernel never reads.
# Kernels have no `with`, `raise`, inner function or array expression.
_NEEDLESS_PASSES = {
    *("WithLifting", "InlineClosureLikes", "RewriteDynamicRaises", "MakeFunctionToJitFunction", "InlineInlinables"),
    *("FindLiterallyCalls", "LiteralUnroll", "LiteralPropagationSubPipelinePass", "DeadBranchPrune"),
    *("RewriteSemanticConstants", "InlineOverloads", "NopythonRewrites", "DumpParforDiagnostics"),
}


class _Callee(NamedTuple):
    """A function's unoptimised code, as the cache holds it."""

    bitcode: bytes
    description: Any
    signature: Any
    calls: list[tuple[str, str]]  # the module and the name of each one's entry in the cache


_callees: dict[tuple[str, str], _Callee] = {}


class _Library(JITCodeLibrary):
    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self.calls: dict[tuple[str, str], None] = {}

    def add_linking_library(self, library: Any) -> None:
        if isinstance(library, tuple):
            self.calls[library] = None
        elif library is not rtsys.library:  # Numba's runtime, which kernels do without
            super().add_linking_library(library)

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _defined(self) -> list[Any]:
        return [function for function in self._final_module.functions if not function.is_declaration]

    def _hide_all_but(self, names: set[str]) -> None:
        for function in self._defined():
            if function.name not in names:
                function.linkage = llvm.Linkage.internal


class _CalleeLibrary(_Library):
    def add_ir_module(self, module: Any) -> None:
        # Marked before parsing: on a parsed function, older llvmlite puts the attribute on the return value.
        for function in module.functions:
            if len(function.blocks) > _LARGE and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def finalize(self) -> None:
        self._finalized = True

    def bitcode(self, name: str) -> bytes:
        """With a private copy of what it uses of Numba's library, whose names hold in this process only."""
        for library in dict.fromkeys(self._linking_libraries):
            self._final_module.link_in(library._get_module_for_linking(), preserve=True)
        self._hide_all_but({name})
        self._finalize_dynamic_globals()
        return self._final_module.as_bitcode()


class _EntryLibrary(_Library):
    def finalize(self) -> None:
        self._own_functions = {function.name for function in self._defined() if function.name.startswith(_WRAPPER)}
        reached = list(self.calls)
        for key in reached:  # grows as it goes, to take in the callees' callees
            self._final_module.link_in(llvm.parse_bitcode(_callees[key].bitcode))
            reached += [new for new in _callees[key].calls if new not in reached]
        super().finalize()

    def _optimize_final_module(self) -> None:
        self._hide_all_but(self._own_functions)
        # Inner loops here run a few turns of whole registers, so unrolling only adds prologues.
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_unrolling = tuning.loop_interleaving = tuning.slp_vectorization = False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        self._final_module.data_layout = self._codegen._data_layout
        builder.getModulePassManager().run(self._final_module, builder)

    def _get_module_for_linking(self) -> Any:
        """Numba caches this beside the machine code. Nothing links to an entry point, so its names are enough."""
        stubs = (f'define void @"{name}"() {{ ret void }}' for name in sorted(self._own_functions))
        return llvm.parse_assembly("\n".join(stubs))


def _with_own_builtins(function: Any) -> Any:
    """Numba types these names itself, so ours come in under others."""
    names = tuple(f"_{name}" if f"_{name}" in _BUILTINS else name for name in function.__code__.co_names)
    code, scope = function.__code__.replace(co_names=names), function.__globals__ | _BUILTINS
    copy = FunctionType(code, scope, function.__name__, None, function.__closure__)
    copy.__qualname__ = function.__qualname__
    vars(copy)["symbol"] = None  # or the name that its code must have; `lowering.py` knows a kernel by this
    return copy


class _CalleeCompiler(compiler.Compiler):
    def define_pipelines(self) -> Any:
        (manager,) = super().define_pipelines()
        manager.passes = [step for step in manager.passes if step[0].__name__ not in _NEEDLESS_PASSES]
        manager.passes = [(Lowering if kind is NativeLowering else kind, what) for kind, what in manager.passes]
        manager.finalize()
        return [manager]


class EntryCompiler(_CalleeCompiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _EntryLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(_with_own_builtins(function))


def _compile_callee(dispatcher: Any, signature: tuple[Any, ...], name: str) -> tuple[_Callee, bool]:
    """Also whether it holds in other processes."""
    flags, function, context = compiler.Flags(), _with_own_builtins(dispatcher.py_func), dispatcher.targetctx
    dispatcher.targetdescr.options.parse_as_flags(flags, dispatcher.targetoptions)
    flags.no_compile = flags.no_cpython_wrapper = True
    library, function.symbol = _CalleeLibrary(context.codegen(), function.__qualname__), name
    result = compiler.compile_extra(
        dispatcher.typingctx, context, function, signature, None, flags, {}, library, _CalleeCompiler
    )
    result.fndesc.typemap = result.fndesc.calltypes = None
    callee = _Callee(library.bitcode(name), result.fndesc, result.signature, list(library.calls))
    return callee, dispatcher.cacheable and not library.has_dynamic_globals


def _is_at_hand(key: tuple[str, str]) -> bool:
    """In this process or in the cache, with all that it calls."""
    if key not in _callees and key[0] in sys.modules:
        callee = Entry(*key).read()
        if callee is not None and all(map(_is_at_hand, callee.calls)):
            _callees[key] = callee
    return key in _callees


@functools.cache
def _find_callee(dispatcher: Any, signature: tuple[Any, ...]) -> tuple[str, str]:
    function, context = dispatcher.py_func, dispatcher.targetctx
    origin = dispatcher.identity, dispatcher.cacheable or id(dispatcher), dispatcher.targetoptions, signature
    name = entry_name(function, origin, context.codegen())
    key = function.__module__, f"{name}.callee"
    if not (dispatcher.cacheable and _is_at_hand(key)):
        _callees[key], lasts = _compile_callee(dispatcher, signature, name)
        if lasts:
            Entry(*key).write(_callees[key])
    context.insert_user_function(key, _callees[key].description, [key])
    return key


def callee_type(name: str, choose: Callable[[tuple[Any, ...]], tuple[Any, tuple[Any, ...]]]) -> Any:
    """The Numba type of a function that kernels call. `choose` gives a dispatcher and signature for a call."""
    keys = {}

    class Callee(AbstractTemplate):
        key = choose

        def generic(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            signature = _callees[key := _find_callee(*choose(args))].signature
            keys[signature.args] = key
            return signature if self.context.resolve_overload(name, [signature], args, keywords) else None

        def get_impl_key(self, signature: Any) -> Any:
            return keys[signature.args]

    Callee.__name__ = name
    return types.Function(Callee)
