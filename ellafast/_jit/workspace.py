"""Scratch arrays cut from one flat buffer, in place of allocation.

`piece, work = take(work, n)` returns the piece and what is left. A callee is handed what is left,
so its scratch is free again when it returns. Pieces are not zeroed. A buffer of registers gives pieces of registers.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from .simd import LANES, LANES_TYPE

ALIGNMENT = 8  # numbers in a cache line; each piece is rounded up to a multiple


def _view(context: Any, builder: Any, array_type: Any, data: Any, shape: list[Any]) -> Any:
    view = context.make_array(array_type)(context, builder)
    size = context.get_constant(types.intp, 8 * LANES if array_type.dtype == LANES_TYPE else 8)
    strides = [builder.mul(shape[1], size), size] if len(shape) == 2 else [size]
    data = builder.bitcast(data, view.data.type)
    populate_array(view, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None)
    return view._getvalue()


def _taking(work: Any, dtype: Any, ndim: int, alignment: int = ALIGNMENT) -> Any:
    piece_type = types.Array(dtype, ndim, "C", readonly=not work.mutable, aligned=dtype != LANES_TYPE)
    result_type = types.Tuple([piece_type, work])
    each = LANES if dtype == LANES_TYPE != work.dtype else 1
    alignment = 1 if work.dtype == LANES_TYPE else alignment

    def generate(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
        whole, shape = context.make_array(work)(context, builder, args[0]), list(args[1:])
        count = builder.mul(*shape) if ndim == 2 else shape[0]
        constant = count.type
        count = builder.mul(count, constant(each))
        count = builder.and_(builder.add(count, constant(alignment - 1)), constant(-alignment))
        with cgutils.if_unlikely(builder, builder.icmp_unsigned(">", count, whole.nitems)):
            context.call_conv.return_user_exc(builder, MemoryError, ("a kernel's buffer is too small",))
        piece = _view(context, builder, piece_type, whole.data, shape)
        rest = _view(context, builder, work, builder.gep(whole.data, [count]), [builder.sub(whole.nitems, count)])
        return context.make_tuple(builder, result_type, [piece, rest])

    return result_type(work, *[types.intp] * ndim), generate


@intrinsic
def take(typing_context: Any, work: Any, count: Any) -> Any:
    return _taking(work, work.dtype, 1)


@intrinsic
def take_matrix(typing_context: Any, work: Any, rows: Any, columns: Any) -> Any:
    return _taking(work, work.dtype, 2)


@intrinsic
def take_registers(typing_context: Any, work: Any, count: Any) -> Any:
    return _taking(work, LANES_TYPE, 1)


@intrinsic
def take_lanes(typing_context: Any, work: Any, rows: Any, columns: Any) -> Any:
    return _taking(work, LANES_TYPE, 2)


@intrinsic
def take_integers(typing_context: Any, work: Any, count: Any) -> Any:
    return _taking(work, types.int64, 1)


@intrinsic
def cut(typing_context: Any, stored: Any, count: Any) -> Any:
    """Like `take`, with no padding: for the fields of stored state."""
    return _taking(stored, stored.dtype, 1, alignment=1)


@intrinsic
def cut_matrix(typing_context: Any, stored: Any, rows: Any, columns: Any) -> Any:
    return _taking(stored, types.float64, 2, alignment=1)


@intrinsic
def unstacked(typing_context: Any, registers: Any) -> Any:
    """A vector of registers as a matrix of numbers, with a register in each row."""
    matrix_type = types.Array(types.float64, 2, "C")

    def generate(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
        whole = context.make_array(registers)(context, builder, args[0])
        return _view(context, builder, matrix_type, whole.data, [whole.nitems, whole.nitems.type(LANES)])

    return matrix_type(registers), generate


@intrinsic
def flat(typing_context: Any, matrix: Any) -> Any:
    """A contiguous matrix as a vector. Numba's `reshape` calls into C."""
    if matrix.layout != "C":
        return None
    vector_type = matrix.copy(ndim=1)

    def generate(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
        whole = context.make_array(matrix)(context, builder, args[0])
        return _view(context, builder, vector_type, whole.data, [whole.nitems])

    return vector_type(matrix), generate
