"""A register of `LANES` doubles, as a Numba type with + - * /.

LLVM's vectoriser does not keep a tile of sums in registers, and its prologues cost more than the
short loops here. These intrinsics emit portable LLVM vector code. An index is an integer or a
tuple, is never negative, and addresses a run along the last axis, which must be contiguous.
"""

import operator
import os
from typing import Annotated, Any

import llvmlite.binding
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model, type_callable


def _has_wide_registers() -> bool:
    if config.CPU_FEATURES is not None:
        return "+avx512f" in config.CPU_FEATURES
    try:
        return bool(llvmlite.binding.get_host_cpu_features().get("avx512f"))
    except RuntimeError:  # LLVM cannot read the features of some processors
        return False


# Either width runs on any processor, since LLVM splits a vector that is too wide. Tests force the other one.
LANES = int(os.environ.get("ELLAFAST_LANES") or (8 if _has_wide_registers() else 4))
if LANES not in (4, 8):
    raise ValueError(f"ELLAFAST_LANES must be 4 or 8, not {LANES}")

I32, I64 = ir.IntType(32), ir.IntType(64)
DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_FLAGS = ("contract",)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")

    def can_convert_from(self, typing_context: Any, other: Any) -> Any:
        """A number stands for a register that is full of it."""
        return Conversion.safe if isinstance(other, types.Float) else None


LANES_TYPE = _LanesType()
Lanes = Annotated[Any, LANES_TYPE]


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, front_type: Any) -> None:
        super().__init__(manager, front_type, DOUBLES)


def _repeat(builder: Any, scalar: Any) -> Any:
    one = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, I32(0))
    return builder.shuffle_vector(one, one, ir.VectorType(I32, LANES)(None))


def as_lanes(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    return value if kind == LANES_TYPE else _repeat(builder, context.cast(builder, value, kind, types.float64))


@lower_cast(types.Float, _LanesType)
def _spread(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return as_lanes(context, builder, value, source)


def _call(builder: Any, name: str, returns: Any, args: list[Any], **options: Any) -> Any:
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(returns, [a.type for a in args]), name)
    return builder.call(function, args, **options)


def _define_operator(function: Any, instruction: str) -> None:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = (as_lanes(context, builder, *pair) for pair in zip(args, signature.args))
        return getattr(builder, instruction)(left, right, flags=_FLAGS)

    type_callable(function)(lambda context: lambda left, right: LANES_TYPE if LANES_TYPE in (left, right) else None)
    for pair in [(_LanesType, _LanesType), (_LanesType, types.Float), (types.Float, _LanesType)]:
        lower_builtin(function, *pair)(generate)


for _name, _instruction in [("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")]:
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, f"i{_name}"), _instruction)


def address_of(context: Any, builder: Any, signature: Any, args: Any, count: Any) -> Any:
    """A pointer to array[index]. With bounds checking on, the `count` numbers from there are checked."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    index = cgutils.unpack_tuple(builder, args[1]) if array_type.ndim > 1 else [args[1]]
    kinds = index_type if array_type.ndim > 1 else [index_type]
    index = [context.cast(builder, value, kind, types.intp) for value, kind in zip(index, kinds)]
    if context.enable_boundscheck:
        with builder.if_then(builder.icmp_signed(">", count, I64(0))):
            run = builder.select(builder.icmp_signed("<", count, I64(LANES)), count, I64(LANES))
            last = builder.add(index[-1], builder.sub(run, I64(1)))
            sizes = cgutils.unpack_tuple(builder, array.shape)
            for position, size in zip([*index, last], [*sizes, sizes[-1]]):
                cgutils.do_boundscheck(context, builder, position, size)
    shape, strides = cgutils.unpack_tuple(builder, array.shape), cgutils.unpack_tuple(builder, array.strides)
    return cgutils.get_item_pointer2(context, builder, array.data, shape, strides, array_type.layout, index)


def _mask(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", ir.VectorType(I64, LANES)(list(range(LANES))), _repeat(builder, count))


def _loading(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    count = args[2] if len(args) == 3 else I64(LANES)
    pointer = builder.bitcast(address_of(context, builder, signature, args, count), DOUBLES.as_pointer())
    if len(args) == 2:
        return builder.load(pointer, align=1)
    name = f"llvm.masked.load.v{LANES}f64.p0"
    return _call(builder, name, DOUBLES, [pointer, I32(1), _mask(builder, count), DOUBLES(None)])


def _store_by_pieces(builder: Any, value: Any, pointer: Any, count: Any) -> None:
    """A masked store for four lanes. AMD's own takes over a dozen cycles, and most stores are whole."""
    with builder.if_else(builder.icmp_signed(">=", count, I64(LANES)), likely=True) as (whole, part):
        with whole:
            builder.store(value, pointer, align=1)
        with part:
            first = builder.bitcast(pointer, ir.DoubleType().as_pointer())
            for lane in range(LANES - 1):
                with builder.if_then(builder.icmp_signed(">", count, I64(lane))):
                    builder.store(builder.extract_element(value, I32(lane)), builder.gep(first, [I32(lane)]), align=1)


def _storing(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    count = args[3] if len(args) == 4 else I64(LANES)
    pointer = builder.bitcast(address_of(context, builder, signature, args, count), DOUBLES.as_pointer())
    if len(args) == 3:
        builder.store(args[2], pointer, align=1)
    elif LANES == 4:
        _store_by_pieces(builder, args[2], pointer, count)
    else:
        name = f"llvm.masked.store.v{LANES}f64.p0"
        _call(builder, name, ir.VoidType(), [args[2], pointer, I32(1), _mask(builder, count)])
    return context.get_dummy_value()


@intrinsic
def load(typing_context: Any, array: Any, index: Any) -> Any:
    return LANES_TYPE(array, index), _loading


@intrinsic
def load_first(typing_context: Any, array: Any, index: Any, count: Any) -> Any:
    """At most `count` numbers; the other lanes are zero and their memory is not touched."""
    return LANES_TYPE(array, index, types.intp), _loading


@intrinsic
def store(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    return types.none(array, index, LANES_TYPE), _storing


@intrinsic
def store_first(typing_context: Any, array: Any, index: Any, value: Any, count: Any) -> Any:
    return types.none(array, index, LANES_TYPE, types.intp), _storing


@intrinsic
def broadcast(typing_context: Any, array: Any, index: Any) -> Any:
    """array[index] in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _repeat(builder, builder.load(address_of(context, builder, signature, args, I64(1))))

    return LANES_TYPE(array, index), generate


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start bringing array[index] into the cache. Harmless past the end."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.bitcast(address_of(context, builder, signature, args, I64(0)), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, I32(0), I32(3), I32(1)])
        return context.get_dummy_value()

    return types.none(array, index), generate


@intrinsic
def splat(typing_context: Any, value: Any) -> Any:
    return LANES_TYPE(types.float64), lambda context, builder, signature, args: _repeat(builder, args[0])


@intrinsic
def total(typing_context: Any, value: Any) -> Any:
    """The sum of the lanes, or a number itself."""
    if value != LANES_TYPE:
        return types.float64(types.float64), lambda context, builder, signature, args: args[0]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = ir.DoubleType()(-0.0)
        return _call(builder, f"llvm.vector.reduce.fadd.v{LANES}f64", start.type, [start, *args], fastmath=("reassoc",))

    return types.float64(LANES_TYPE), generate


@intrinsic
def where_less(typing_context: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then if left < right else otherwise`. Any argument may be a number, and the result if all are."""
    kind = LANES_TYPE if LANES_TYPE in (left, right, then, otherwise) else types.float64

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", args[0], args[1]), args[2], args[3])

    return kind(kind, kind, kind, kind), generate


@intrinsic
def nearest_integer(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.rint.v{LANES}f64", DOUBLES, list(args))

    return LANES_TYPE(LANES_TYPE), generate


@intrinsic
def power_of_two(typing_context: Any, exponent: Any) -> Any:
    """2 ** exponent, for whole numbers from -1022 to 1023."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = builder.sext(builder.fptosi(args[0], ir.VectorType(I32, LANES)), ir.VectorType(I64, LANES))
        biased = builder.add(whole, _repeat(builder, I64(1023)))
        return builder.bitcast(builder.shl(biased, _repeat(builder, I64(52))), DOUBLES)

    return LANES_TYPE(LANES_TYPE), generate


@intrinsic
def polynomial(typing_context: Any, x: Any, coefficients: Any) -> Any:
    """By Estrin's scheme, whose steps need not wait for each other. The constant term comes first."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        power, terms = args[0], [_repeat(builder, value) for value in cgutils.unpack_tuple(builder, args[1])]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2])
            sums = [builder.fadd(low, builder.fmul(high, power, flags=_FLAGS), flags=_FLAGS) for low, high in pairs]
            power, terms = builder.fmul(power, power), sums + terms[2 * len(sums) :]
        return terms[0]

    return LANES_TYPE(LANES_TYPE, coefficients), generate


@intrinsic
def root(typing_context: Any, value: Any) -> Any:
    """Of a register, or of a number."""
    kind, name = (LANES_TYPE, f"v{LANES}f64") if value == LANES_TYPE else (types.float64, "f64")
    return kind(kind), lambda context, builder, signature, args: _call(builder, f"llvm.sqrt.{name}", args[0].type, args)


@intrinsic
def binary_exponent(typing_context: Any, value: Any) -> Any:
    """The floor of log₂, for positive normal numbers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        biased = builder.lshr(builder.bitcast(args[0], ir.VectorType(I64, LANES)), _repeat(builder, I64(52)))
        whole = builder.sub(builder.trunc(biased, ir.VectorType(I32, LANES)), _repeat(builder, I32(1023)))
        return builder.sitofp(whole, DOUBLES)

    return LANES_TYPE(LANES_TYPE), generate


@intrinsic
def where_lane(typing_context: Any, lane: Any, then: Any, otherwise: Any) -> Any:
    """`then` in this lane, if there is one, and `otherwise` in the rest. Either may be a scalar."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        yes, no = (as_lanes(context, builder, *pair) for pair in zip(args[1:], signature.args[1:]))
        numbers = ir.VectorType(I64, LANES)(list(range(LANES)))
        return builder.select(builder.icmp_signed("==", numbers, _repeat(builder, args[0])), yes, no)

    return LANES_TYPE(types.intp, then, otherwise), generate
