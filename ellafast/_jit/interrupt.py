"""Lets Ctrl-C into a long kernel."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# Multiply-adds between two checks: tens of milliseconds, so that waiting for the GIL costs little.
CHECK_EVERY = 5e7


@intrinsic
def check_interrupt(typing_context: Any) -> Any:
    """Run Python's signal handlers. If one raises, the exception unwinds through all kernels."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        python = context.get_python_api(builder)
        check = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(ir.IntType(32), []), "PyErr_CheckSignals"
        )
        lock = python.gil_ensure()
        raised = builder.call(check, [])
        python.gil_release(lock)
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, raised)):
            context.call_conv.return_exc(builder)
        return context.get_dummy_value()

    return types.none(), generate
