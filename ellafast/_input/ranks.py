"""The order of ordered classes: an ordered category's, or that of `classes=`, or else sorted."""

from collections.abc import Set
from typing import Any

import numpy as np

from .._runtime.errors import warn
from .checks import as_array, as_vector
from .labels import distinct_labels, label_positions
from .libraries import ordered_levels

_MOST, _MOST_BROKEN = 500, 50  # classes; and of numbers that are not whole, as half stars are


def stated_order(y: Any, classes: Any) -> np.ndarray | None:
    name, given = ("y", ordered_levels(y)) if classes is None or isinstance(classes, Set) else ("classes", classes)
    if given is None:
        return None if classes is None else distinct_labels(as_array(list(classes), "classes"), "classes")
    order = as_array(given, name).ravel()
    order = order.astype(object) if order.dtype.kind == "T" else order
    if len(distinct_labels(order, name)) < max(len(order), 1):
        raise ValueError(f"{name} must name each label once, in their order, not {order[:20].tolist()}")
    if name == "classes" and (levels := ordered_levels(y)) is not None:
        _check_agreement(order, as_array(levels, "y"), "y's categories", "classes=")
    return order


def _check_agreement(known: np.ndarray, stated: np.ndarray, name: str, other: str) -> np.ndarray:
    """Returns each known label's place among the stated ones, or -1."""
    places = label_positions(known, stated, len(known))
    if (np.diff(places[places >= 0]) < 0).any():
        raise ValueError(f"the order of {name}, {stated[:20].tolist()}, differs from {other}, {known[:20].tolist()}")
    return places


def _checked(order: np.ndarray) -> np.ndarray:
    is_broken = order.dtype.kind in "fO" and any(isinstance(label, float) and label % 1 for label in order.tolist())
    if len(order) > (_MOST_BROKEN if is_broken else _MOST):
        raise ValueError(
            f"Unknown label type: y is continuous, with {len(order):,} values, which is too many for ordered=True: "
            "round it, or use ELLARegressor"
        )
    return order


def _counted(y: Any, weights: np.ndarray, rows: int) -> np.ndarray:
    labels = as_vector(y, "y", rows)
    return distinct_labels(labels[weights > 0] if len(weights) else labels, "y")


def first_order(y: Any, weights: np.ndarray, rows: int, classes: Any) -> np.ndarray:
    stated = stated_order(y, classes)
    return _checked(_counted(y, weights, rows) if stated is None else stated)


def grown_order(known: np.ndarray, y: Any, weights: np.ndarray, rows: int, classes: Any) -> np.ndarray:
    """With the new labels of a later call in their places; `known` itself if there are none."""
    if (stated := stated_order(y, classes)) is not None:
        places = _check_agreement(known, stated, "y's categories" if classes is None else "classes=", "the model's")
        if (places >= 0).all():
            return known if len(stated) == len(known) else _checked(stated)
    labels = _counted(y, weights, rows) if stated is None else stated
    if not len(new := labels[label_positions(labels, known, len(labels)) < 0]):
        return known
    are_alike = {known.dtype.kind, new.dtype.kind} <= {*"iuf"} or known.dtype.kind == new.dtype.kind
    order = distinct_labels(np.concatenate([known, new], dtype=None if are_alike else object), "y, with the classes,")
    is_text, steps = isinstance(order[0], str | bytes), np.diff(label_positions(known, order, len(known)))
    if len(steps) and (steps < 0).all() and not is_text:
        order = order[::-1].copy()
    elif (steps < 0).any():
        raise ValueError(
            f"y has the new label {new.tolist()[0]!r}, whose place among the classes {known.tolist()} is not known: "
            "pass all of them in their order, as classes="
        )
    if stated is not None:
        _check_agreement(order, stated, "these labels", "that of all classes sorted")
    elif is_text:
        warn(f"y has the new label {new.tolist()[0]!r}, so the order is now {order.tolist()}: classes= sets another")
    return _checked(order)
