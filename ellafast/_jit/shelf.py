"""A kernel's arguments, put by for later calls. Python takes about as long to hand over fifty arrays as a step takes.

A shelf holds the arrays' addresses and no reference to them. Whoever fills it must keep them alive and in place for as
long as it is read.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .kernel import _numba_type

SHELF = 512  # numbers, which is room for some sixty arrays


def _place(context: Any, builder: Any, kind: Any, shelf_type: Any, shelf: Any) -> Any:
    stored, whole = context.get_value_type(kind), context.make_array(shelf_type)(context, builder, shelf)
    needed = whole.nitems.type(-(-context.get_abi_sizeof(stored) // 8))
    with cgutils.if_unlikely(builder, builder.icmp_unsigned("<", whole.nitems, needed)):
        context.call_conv.return_user_exc(builder, MemoryError, ("a kernel's shelf is too small",))
    return builder.bitcast(whole.data, stored.as_pointer())


def shelving(annotation: Any) -> tuple[Any, Any]:
    """For kernels, `put(shelf, value)` and `get(shelf)` of one type. A shelf is a `Vector`."""

    @intrinsic
    def put(typing_context: Any, shelf: Any, value: Any) -> Any:
        kind = _numba_type(annotation, False)

        def generate(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
            builder.store(args[1], _place(context, builder, kind, shelf, args[0]))
            return context.get_dummy_value()

        return types.none(shelf, kind), generate

    @intrinsic
    def get(typing_context: Any, shelf: Any) -> Any:
        kind = _numba_type(annotation, False)

        def generate(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
            return builder.load(_place(context, builder, kind, shelf, args[0]))

        return kind(shelf), generate

    return put, get
