"""The Numba type of a NamedTuple argument.

Numba's own takes only the very same member types, so a writable array could not fill a read-only field.

A plain tuple of the fields is taken too, and checked member by member. Numba spells out a NamedTuple's
field names at every call, at about 0.15 µs each, so a hot path can keep `tuple(fields)` and pass that.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import lower_cast, models, register_model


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
