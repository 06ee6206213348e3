"""Moving numbers between the lanes of registers: transposes, sums across lanes, and pairs in single precision."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .simd import DOUBLES, I32, I64, LANES, LANES_TYPE, address_of

_BITS = (1, 2, 4)[: LANES.bit_length() - 1]  # of a lane's number
_SINGLES, _PAIRS = (ir.VectorType(ir.FloatType(), count) for count in (LANES, 2 * LANES))


def _pick(builder: Any, left: Any, right: Any, lanes: Any) -> Any:
    """The lanes of `right` are numbered after those of `left`."""
    lanes = list(lanes)
    return builder.shuffle_vector(left, right, ir.VectorType(I32, len(lanes))(lanes))


def _swapped(builder: Any, left: Any, right: Any, bit: int) -> list[Any]:
    """Two registers, with this bit of a lane's number exchanged for the choice between them."""
    sides = ([(LANES if lane & bit else 0) + (lane & ~bit | side) for lane in range(LANES)] for side in (0, bit))
    return [_pick(builder, left, right, lanes) for lanes in sides]


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    rows = list(rows)
    for bit in _BITS:
        for r in (r for r in range(LANES) if not r & bit):
            rows[r], rows[r | bit] = _swapped(builder, rows[r], rows[r | bit], bit)
    return rows


def _entry(context: Any, builder: Any, kind: Any, matrix: Any, row: Any, column: Any, count: int) -> Any:
    signature = types.none(kind, types.UniTuple(types.intp, 2))
    return address_of(context, builder, signature, [matrix, cgutils.pack_array(builder, [row, column])], I64(count))


@intrinsic
def transpose(typing_context: Any, source: Any, source_corner: Any, target: Any, target_corner: Any) -> Any:
    """Copy a square of `LANES` rows and columns, transposed."""

    def rows_of(context: Any, builder: Any, kind: Any, matrix: Any, corner: Any) -> list[Any]:
        top, left = cgutils.unpack_tuple(builder, corner)
        rows = (_entry(context, builder, kind, matrix, builder.add(top, I64(r)), left, LANES) for r in range(LANES))
        return [builder.bitcast(row, DOUBLES.as_pointer()) for row in rows]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = [builder.load(row, align=1) for row in rows_of(context, builder, source, *args[:2])]
        for value, row in zip(_transposed(builder, rows), rows_of(context, builder, target, *args[2:])):
            builder.store(value, row, align=1)
        return context.get_dummy_value()

    corner = types.UniTuple(types.intp, 2)
    return types.none(source, corner, target, corner), generate


@intrinsic
def totals(typing_context: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """The `total` of each, in the first four lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def folded(left: Any, right: Any, bit: int) -> Any:
            return builder.fadd(*_swapped(builder, left, right, bit))

        sums = folded(folded(args[0], args[1], 1), folded(args[2], args[3], 1), 2)
        return sums if LANES == 4 else builder.fadd(sums, _pick(builder, sums, sums, (n ^ 4 for n in range(LANES))))

    return LANES_TYPE(*[LANES_TYPE] * 4), generate


@intrinsic
def peak(typing_context: Any, value: Any) -> Any:
    """The largest of the lanes, none of which may be NaN."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (top,) = args
        for bit in _BITS:
            other = _pick(builder, top, top, (lane ^ bit for lane in range(LANES)))
            top = builder.select(builder.fcmp_ordered(">", other, top), other, top)
        return builder.extract_element(top, I32(0))

    return types.float64(LANES_TYPE), generate


@intrinsic
def pair(typing_context: Any, first: Any, second: Any) -> Any:
    """Two registers in one, in single precision. A lane holds the bits of a number from each. Zero is two zeros."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = (builder.fptrunc(value, _SINGLES) for value in args)
        return builder.bitcast(_pick(builder, left, right, (n // 2 + n % 2 * LANES for n in range(2 * LANES))), DOUBLES)

    return LANES_TYPE(LANES_TYPE, LANES_TYPE), generate


@intrinsic
def unpair(typing_context: Any, pairs: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        both = builder.bitcast(args[0], _PAIRS)
        halves = [builder.fpext(_pick(builder, both, both, range(side, 2 * LANES, 2)), DOUBLES) for side in (0, 1)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(LANES_TYPE, 2)(LANES_TYPE), generate


@intrinsic
def add_times(typing_context: Any, summed: Any, left: Any, right: Any) -> Any:
    """summed + left * right, for registers of pairs."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start, *factors = (builder.bitcast(value, _PAIRS) for value in args)
        product = builder.fmul(*factors, flags=("contract",))
        return builder.bitcast(builder.fadd(start, product, flags=("contract",)), DOUBLES)

    return LANES_TYPE(*[LANES_TYPE] * 3), generate


def _down_a_column(context: Any, builder: Any, kind: Any, table: Any, top: Any, column: Any) -> list[Any]:
    last = builder.sub(builder.extract_value(context.make_array(kind)(context, builder, table).shape, 0), I64(1))
    rows = (builder.add(top, I64(lane)) for lane in range(LANES))
    rows = (builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows)
    return [_entry(context, builder, kind, table, row, column, 1) for row in rows]


@intrinsic
def gather(typing_context: Any, table: Any, top: Any, column: Any) -> Any:
    """A column's numbers from the row `top` on. Past the last row, it is repeated."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = DOUBLES(None)
        for lane, address in enumerate(_down_a_column(context, builder, table, *args)):
            value = builder.insert_element(value, builder.load(address), I32(lane))
        return value

    return LANES_TYPE(table, types.intp, types.intp), generate


@intrinsic
def scatter(typing_context: Any, table: Any, top: Any, column: Any, value: Any) -> Any:
    """The reverse of `gather`. Lanes past the last row must hold what its own does."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for lane, address in enumerate(_down_a_column(context, builder, table, *args[:3])):
            builder.store(builder.extract_element(args[3], I32(lane)), address)
        return context.get_dummy_value()

    return types.none(table, types.intp, types.intp, LANES_TYPE), generate
