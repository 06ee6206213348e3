"""Reading Python's own objects, in a `holding_kernel`. Each is given by its `id`, and the caller keeps it alive."""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def number_at(typing_context: Any, container: Any, keys: Any, position: Any, kinds: Any) -> Any:
    """`float(container[keys[position]])` for a tuple of keys, or NaN unless that works on a type in the set `kinds`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        python = context.get_python_api(builder)
        container, keys, kinds = (builder.inttoptr(args[at], python.pyobj) for at in (0, 1, 3))

        def call(name: str, returns: Any, *given: Any) -> Any:
            kind = ir.FunctionType(returns, [value.type for value in given])
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), given)

        number = cgutils.alloca_once_value(builder, nothing := python.double(math.nan))
        item = call("PyObject_GetItem", python.pyobj, container, call("PyTuple_GetItem", python.pyobj, keys, args[2]))
        with builder.if_then(cgutils.is_not_null(builder, item), likely=True):
            found = call("PySet_Contains", ir.IntType(32), kinds, kind := call("PyObject_Type", python.pyobj, item))
            with builder.if_then(builder.icmp_signed(">", found, found.type(0)), likely=True):
                builder.store(python.float_as_double(item), number)
            python.decref(kind)
            python.decref(item)
        may_have_failed = builder.fcmp_unordered("==", builder.load(number), python.double(-1))  # also for NaN
        with cgutils.if_unlikely(builder, may_have_failed), builder.if_then(python.c_api_error()):
            python.err_clear()
            builder.store(nothing, number)
        return builder.load(number)

    return types.float64(*[types.intp] * 4), generate
