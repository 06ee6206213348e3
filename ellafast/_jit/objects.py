"""Reading Python's own objects, in a `holding_kernel`. It knows each by its `id`, and the caller keeps it alive."""

import math
from typing import Annotated, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, register_model, unbox


class _ObjectType(types.Opaque):
    pass


register_model(_ObjectType)(models.OpaqueModel)
unbox(_ObjectType)(lambda kind, given, caller: NativeValue(given))
# An argument as it is, which spares making a number of its `id`. Only a kernel's own `entry_of` takes one.
Object = Annotated[Any, _ObjectType("Object")]


def _call(builder: Any, name: str, returns: Any, *given: Any) -> Any:
    kind = ir.FunctionType(returns, [value.type for value in given])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), given)


@intrinsic
def id_of(typing_context: Any, given: Any) -> Any:
    return types.intp(given), lambda context, builder, signature, args: builder.ptrtoint(args[0], cgutils.intp_t)


@intrinsic
def next_item(typing_context: Any, container: Any, position: Any) -> Any:
    """Of a dict, from position 0 on: the next position, a key and its value. The key is 0 past the end."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        python = context.get_python_api(builder)
        position = cgutils.alloca_once_value(builder, args[1])
        key, value = (cgutils.alloca_once_value(builder, python.get_null_object()) for _ in range(2))
        _call(builder, "PyDict_Next", cgutils.int32_t, builder.inttoptr(args[0], python.pyobj), position, key, value)
        found = [builder.ptrtoint(builder.load(own), cgutils.intp_t) for own in (key, value)]
        return context.make_tuple(builder, signature.return_type, [builder.load(position), *found])

    return types.UniTuple(types.intp, 3)(types.intp, types.intp), generate


@intrinsic
def float_of(typing_context: Any, item: Any) -> Any:
    """NaN for any other type."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        python = context.get_python_api(builder)
        number, item = (
            cgutils.alloca_once_value(builder, python.double(math.nan)),
            builder.inttoptr(args[0], python.pyobj),
        )
        with builder.if_then(builder.icmp_unsigned("==", python.get_type(item), python.get_c_object("PyFloat_Type"))):
            builder.store(python.float_as_double(item), number)
        return builder.load(number)

    return types.float64(types.intp), generate


@intrinsic
def number_at(typing_context: Any, container: Any, key: Any, kinds: Any) -> Any:
    """`float(container[key])`, or NaN unless that works, and on a type in the set `kinds`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        python = context.get_python_api(builder)
        container, key, kinds = (builder.inttoptr(own, python.pyobj) for own in args)
        number = cgutils.alloca_once_value(builder, nothing := python.double(math.nan))
        with builder.if_then(cgutils.is_not_null(builder, item := python.object_getitem(container, key))):
            found = _call(builder, "PySet_Contains", cgutils.int32_t, kinds, python.get_type(item))
            with builder.if_then(builder.icmp_signed(">", found, found.type(0))):
                builder.store(python.float_as_double(item), number)
            python.decref(item)
        with builder.if_then(python.c_api_error(), likely=False):
            python.err_clear()
            builder.store(nothing, number)
        return builder.load(number)

    return types.float64(*[types.intp] * 3), generate
