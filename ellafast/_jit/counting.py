"""The `range` that kernels get: the same numbers, as a loop that LLVM recognises.

Numba's own keeps a second counter that it updates conditionally. That costs several instructions a
turn, and hides that an index cannot be negative, so that every subscript pays for a wrap-around test.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model


class _CounterType(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("Counter", types.intp)


_counter = _CounterType()


@register_model(_CounterType)
class _CounterModel(models.StructModel):
    def __init__(self, manager: Any, front_type: Any) -> None:
        members = [("next", types.EphemeralPointer(types.intp)), ("stop", types.intp), ("step", types.intp)]
        super().__init__(manager, front_type, members)


@intrinsic
def count(typing_context: Any, *bounds: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        given = [
            context.cast(builder, *pair, types.intp) for pair in zip(cgutils.unpack_tuple(builder, args[0]), bounds)
        ]
        zero, one = (context.get_constant(types.intp, number) for number in (0, 1))
        start, stop, step = [zero, *given, one] if len(given) == 1 else [*given, one][:3]
        counter = context.make_helper(builder, _counter)
        counter.next, counter.stop, counter.step = cgutils.alloca_once_value(builder, start), stop, step
        return counter._getvalue()

    return _counter(types.StarArgTuple.from_types(bounds)), generate


@lower_builtin("getiter", _CounterType)
def _iterate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return args[0]


@lower_builtin("iternext", _CounterType)
@iternext_impl(RefType.UNTRACKED)
def _advance(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    counter = context.make_helper(builder, _counter, args[0])
    now, rising = builder.load(counter.next), builder.icmp_signed(">", counter.step, counter.step.type(0))
    before, after = (builder.icmp_signed(side, now, counter.stop) for side in "<>")
    result.set_valid(builder.select(rising, before, after))
    result.yield_(now)
    builder.store(builder.add(now, counter.step, flags=["nsw"]), counter.next)
