"""SciPy's BLAS and LAPACK, bound by symbol name so that the kernels which call them can be cached.

`call("dpotrf", ...)` passes every argument by reference, as Fortran expects: an array as its first
element, and a one-letter literal as a character. Nothing checks strides. Fortran reads a C-ordered
matrix as its transpose.

SciPy's integers have 32 bits or 64, depending on its build. Each one here gets 64, and a routine that
expects 32 finds the same number in the first half, as Numba's platforms are little-endian. So the same
machine code serves both. An array of integers can be scratch only: pivots would need the true width.
"""

import math
from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from .kernel import Matrix, Vector, kernel
from .workspace import take, take_integers

_ROUTINES = {"cython_blas": ["dgemm"], "cython_lapack": ["dpotrf", "dsyevd"]}

for _module, _names in _ROUTINES.items():
    for _name in _names:
        llvmlite.binding.add_symbol(f"ellafast_{_name}", get_cython_function_address(f"scipy.linalg.{_module}", _name))


def _by_reference(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if isinstance(kind, types.Array):
        return context.make_array(kind)(context, builder, value).data
    if isinstance(kind, types.StringLiteral):
        value = ir.IntType(8)(ord(kind.literal_value))
    elif isinstance(kind, types.Integer):
        value = context.cast(builder, value, kind, types.int64)
    return cgutils.alloca_once_value(builder, value)


@intrinsic(prefer_literal=True)
def call(typing_context: Any, routine: Any, *arguments: Any) -> Any:
    """Call a routine. For LAPACK, leave out the closing `info`: it is returned."""
    name = routine.literal_value
    has_info = name in _ROUTINES["cython_lapack"]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(builder, args[1])
        pointers = [_by_reference(context, builder, *pair) for pair in zip(values, arguments)]
        info = cgutils.alloca_once_value(builder, ir.IntType(64)(0))
        pointers = [builder.bitcast(pointer, cgutils.voidptr_t) for pointer in pointers + [info] * has_info]
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        builder.call(cgutils.get_or_insert_function(builder.module, function_type, f"ellafast_{name}"), pointers)
        return builder.trunc(builder.load(info), ir.IntType(32))

    return types.int32(routine, types.StarArgTuple.from_types(arguments)), generate


@kernel
def decompose(M: Matrix, values: Vector, work: Vector) -> bool:
    """Overwrite a symmetric matrix with its eigenvectors, one a row. False on failure. It needs 2n² + 12n of `work`."""
    n = len(values)
    for row in range(n):
        for entry in M[row]:
            if not math.isfinite(entry):
                return False
    integers, work = take_integers(work, 3 + 5 * n)
    room = 1 + 6 * n + 2 * n * n  # exactly, since LAPACK picks its blocking, and so its rounding, by the room it has
    return call("dsyevd", "V", "U", n, M, n, values, take(work, room)[0], room, integers, len(integers)) == 0
