"""How kernels are linked: each one that Python calls is a single, self-contained LLVM module.

Left alone, Numba optimises and emits a function again at every level of its callers. Here a callee
stays unoptimised until an entry point takes in a private copy of it, so an entry point's machine code
is the same whatever the process compiled or loaded before. This overrides private hooks of Numba, as
do `kernel.py` and `cache.py`, which is why `pyproject.toml` caps its version.
"""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.typing.templates import AbstractTemplate

from .counting import count
from .extremes import greatest, least

_BUILTINS = {"_range": count, "_min": least, "_max": greatest}
_LARGE = 50  # blocks; merging such a callee saves its caller nothing, and the optimiser's time grows faster than size
# Kernels have no `with`, `raise`, inner function or array expression.
_NEEDLESS_PASSES = {
    *("WithLifting", "InlineClosureLikes", "RewriteDynamicRaises", "MakeFunctionToJitFunction", "InlineInlinables"),
    *("FindLiterallyCalls", "LiteralUnroll", "LiteralPropagationSubPipelinePass", "DeadBranchPrune"),
    *("RewriteSemanticConstants", "InlineOverloads", "NopythonRewrites", "DumpParforDiagnostics"),
}


class _CalleeLibrary(JITCodeLibrary):
    """Holds a function's unoptimised code until an entry point links it."""

    def add_ir_module(self, module: Any) -> None:
        # Marked before parsing: on a parsed function, older llvmlite puts the attribute on the return value.
        for function in module.functions:
            if len(function.blocks) > _LARGE and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        pass

    def finalize(self) -> None:
        self._finalized = True


class _EntryLibrary(_CalleeLibrary):
    add_ir_module = JITCodeLibrary.add_ir_module

    def finalize(self) -> None:
        own = {function.name for function in self._final_module.functions if not function.is_declaration}
        for library in self._linking_libraries:  # grows as it goes, to take in the callees' callees
            if isinstance(library, _CalleeLibrary):
                self._linking_libraries += [
                    new for new in library._linking_libraries if new not in self._linking_libraries
                ]
        self._own_functions = own
        JITCodeLibrary.finalize(self)

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.name not in self._own_functions:
                function.linkage = llvm.Linkage.internal
        # Inner loops here run a few turns of whole registers, so unrolling only adds prologues.
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_unrolling = tuning.loop_interleaving = tuning.slp_vectorization = False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        self._final_module.data_layout = self._codegen._data_layout
        builder.getModulePassManager().run(self._final_module, builder)


def _with_own_builtins(function: Any) -> Any:
    """Numba types these names itself, so ours come in under others."""
    names = tuple(f"_{name}" if f"_{name}" in _BUILTINS else name for name in function.__code__.co_names)
    code, scope = function.__code__.replace(co_names=names), function.__globals__ | _BUILTINS
    copy = FunctionType(code, scope, function.__name__, None, function.__closure__)
    copy.__qualname__ = function.__qualname__
    return copy


class _CalleeCompiler(compiler.Compiler):
    def define_pipelines(self) -> Any:
        (manager,) = super().define_pipelines()
        manager.passes = [step for step in manager.passes if step[0].__name__ not in _NEEDLESS_PASSES]
        manager.finalize()
        return [manager]


class EntryCompiler(_CalleeCompiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _EntryLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(_with_own_builtins(function))


@functools.cache
def _compile_callee(dispatcher: Any, signature: tuple[Any, ...]) -> tuple[Any, Any]:
    flags, function, context = compiler.Flags(), _with_own_builtins(dispatcher.py_func), dispatcher.targetctx
    dispatcher.targetdescr.options.parse_as_flags(flags, dispatcher.targetoptions)
    flags.no_compile = flags.no_cpython_wrapper = True
    library = _CalleeLibrary(context.codegen(), function.__qualname__)
    result = compiler.compile_extra(
        dispatcher.typingctx, context, function, signature, None, flags, {}, library, _CalleeCompiler
    )
    context.insert_user_function(library, result.fndesc, [library])
    return library, result.signature


def callee_type(name: str, choose: Callable[[tuple[Any, ...]], tuple[Any, tuple[Any, ...]]]) -> Any:
    """The Numba type of a function that kernels call. `choose` gives a dispatcher and signature for a call."""
    libraries = {}

    class Callee(AbstractTemplate):
        key = choose

        def generic(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            library, signature = _compile_callee(*choose(args))
            libraries[signature.args] = library
            return signature if self.context.resolve_overload(name, [signature], args, keywords) else None

        def get_impl_key(self, signature: Any) -> Any:
            return libraries[signature.args]

    Callee.__name__ = name
    return types.Function(Callee)
