"""How large a graph would be, before any of it is made."""

from collections.abc import Iterable
from typing import Any

from .._forest.forest import Forest
from .._mixed.model import MixedModel
from .._runtime.errors import TooLargeError
from .._runtime.limits import check_memory
from .forest import PARTS
from .tasks import bands

MOST_BYTES = 2**31 - 1  # of a protobuf message
_COPIES = 4  # the tables, their bytes, the message, and room to serialise it
# Bytes, at most: of a tree's node, a leaf's part, the nodes that read a column or a band, and a zone's changes.
_NODE, _PART, _STEP, _ZONE = 48, 24, 3000, 60_000


def _of_keys(keys: Iterable[Any]) -> int:
    """Each has a slot, and is a number, or text with its length."""
    texts = (key if type(key) is str else str(key) for key in keys)
    return sum(16 + (len(text) if text.isascii() else 4 * len(text)) for text in texts)


def _of_forest(forest: Forest) -> int:
    return _NODE * (len(forest.columns) + len(forest.categories)) + (_NODE + PARTS * _PART) * len(forest.leaves)


def most_bytes(model: MixedModel) -> int:
    schema, d, heads, has_doubts = model.schema, model.plan.d, len(model.priors), model.family.needs_variances
    levels, trees = (model.terms.get(name) for name in ("levels", "trees"))
    width, stores = getattr(levels, "width", 0), model.level_stores
    own = d * (1 + model.needs_follows + width * (width > 1)) + width
    own += has_doubts * sum((stop - start) * stop for start, stop in bands(d))
    own += (d + len(model.constraint.segments.edges) + len(schema.monotone)) if model.constraint else 0
    numbers = (len(model.store) + 1) * (heads * own + 2 * len(stores) + 1) + d * (
        d * ("newcomer_lift" in model.views) + 20
    )
    numbers += (
        sum(len(store) + 1 for store in stores) * heads * (1 + width + has_doubts * width**2 + len(schema.monotone))
    )
    keys: list[Any] = [store.index.slots for store in (model.store, *stores)]
    keys += [*schema.encoding.categories.values(), *[schema.names or ()] * 12]  # a name is in nodes, errors and notes
    size = 8 * numbers + sum(map(_of_keys, keys)) + _STEP * (schema.count + len(bands(d)) + 2)
    size += (_STEP * (schema.count + len(schema.monotone) * (1 + len(stores))) + 40 * d * 8) * bool(schema.monotone)
    size += 0 if model.classes is None else 4 * _of_keys(model.classes)
    return size + (sum(map(_of_forest, _forests(trees))) + _ZONE * len(schema.zones) if trees else 0)


def _forests(trees: Any) -> list[Forest]:
    return [trees.forest, trees.newcomers, *(new.forest for new in trees.new_levels)]


def check_size(model: MixedModel) -> None:
    size = most_bytes(model)
    what = f"an ONNX graph of {len(model.store):,} tasks with {model.plan.d:,} coefficients each"
    advice = "export a model of fewer tasks or features, or serve the file that save() writes"
    if size > MOST_BYTES:
        raise TooLargeError(
            f"{what} would take {size / 1e9:,.1f} GB, and protobuf holds {MOST_BYTES / 1e9:,.1f} GB; {advice}"
        )
    check_memory(_COPIES * size // 8, what, advice)
