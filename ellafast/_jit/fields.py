"""The Numba type of a NamedTuple argument.

Numba's own takes only the very same member types, so a writable array could not fill a read-only field.

A plain tuple of the fields is taken too, and checked member by member. Numba spells out a NamedTuple's
field names at every call, at about 0.15 µs each, so a hot path can keep `tuple(fields)` and pass that.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import NativeValue, lower_cast, models, register_model, unbox


class Fields(types.NamedTuple):
    def __init__(self, members: Any, kind: type) -> None:
        super().__init__(members, kind)
        self.name: str = f"Fields{self.name}"

    def can_convert_from(self, typing_context: Any, other: Any) -> Any:
        is_plain = isinstance(other, types.BaseAnonymousTuple) and len(other) == len(self)
        if not is_plain and getattr(other, "instance_class", None) is not self.instance_class:
            return None
        ratings = [typing_context.can_convert(*pair) for pair in zip(other, self)]
        return None if None in ratings else max(*ratings, Conversion.safe)  # never "exact": it is another type


register_model(Fields)(models.TupleModel)


@lower_cast(types.BaseTuple, Fields)
def _convert(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    members = zip(cgutils.unpack_tuple(builder, value, len(source)), source, target)
    return context.make_tuple(builder, target, [context.cast(builder, *member) for member in members])


def _reader(context: Any, module: Any, kind: Any) -> Any:
    """The module's function that reads a tuple's member of one type into memory, and tells whether it failed."""
    arguments = [context.get_value_type(types.pyobject), cgutils.intp_t, context.get_value_type(kind).as_pointer()]
    function = cgutils.get_or_insert_function(module, ir.FunctionType(cgutils.bool_t, arguments), f"read {kind}")
    if function.is_declaration:
        function.linkage = "internal"
        function.attributes.add("noinline")
        builder, (whole, position, target) = ir.IRBuilder(function.append_basic_block()), function.args
        python = context.get_python_api(builder)
        member = _member(python, whole, position)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, member)):
            builder.ret(cgutils.true_bit)
        builder.ret(_read(context, python, kind, member, target))
    return function


def _member(python: Any, whole: Any, position: Any) -> Any:
    get = python._get_function(ir.FunctionType(python.pyobj, [python.pyobj, python.py_ssize_t]), "PyTuple_GetItem")
    return python.builder.call(get, [whole, position])


def _read(context: Any, python: Any, kind: Any, given: Any, target: Any) -> Any:
    builder = python.builder
    if not isinstance(kind, Fields):
        native = python.to_native_value(kind, given)
        builder.store(native.value, target)
        return native.is_error
    failed = builder.icmp_signed("!=", python.tuple_size(given), python.py_ssize_t(len(kind)))
    with cgutils.if_unlikely(builder, failed):
        python.err_set_string("PyExc_ValueError", f"size mismatch for tuple, expected {len(kind)} element(s)")
    for position, member in enumerate(kind):
        arguments = given, python.py_ssize_t(position), cgutils.gep_inbounds(builder, target, 0, position)
        failed = builder.or_(failed, builder.call(_reader(context, builder.module, member), arguments))
    return failed


@unbox(Fields)
def _unbox(kind: Any, given: Any, caller: Any) -> Any:
    """Numba would spell out the reading of each member, in more code than most kernels have of their own."""
    with caller.builder.goto_entry_block():
        target = caller.builder.alloca(caller.context.get_value_type(kind))
    failed = _read(caller.context, caller.pyapi, kind, given, target)
    return NativeValue(caller.builder.load(target), is_error=failed)
