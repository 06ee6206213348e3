"""The `min` and `max` that kernels get: Python's results, for numbers and lane by lane for registers.

Numba's own are compiled anew for each combination of arguments.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .simd import LANES_TYPE, as_lanes


def _extreme(side: str) -> Any:
    @intrinsic
    def extreme(typing_context: Any, *values: Any) -> Any:
        kind = LANES_TYPE if LANES_TYPE in values else types.unliteral(typing_context.unify_types(*values))

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            best, *others = (
                as_lanes(context, builder, *pair) if kind == LANES_TYPE else context.cast(builder, *pair, kind)
                for pair in zip(cgutils.unpack_tuple(builder, args[0]), values)
            )
            compare = builder.fcmp_ordered
            if isinstance(kind, types.Integer):
                compare = builder.icmp_signed if kind.signed else builder.icmp_unsigned
            for other in others:
                best = builder.select(compare(side, other, best), other, best)
            return best

        return kind(types.StarArgTuple.from_types(values)), generate

    return extreme


least, greatest = _extreme("<"), _extreme(">")
