"""Class labels: the user's own values outside, and 0, 1, ... inside."""

from collections.abc import Set
from itertools import repeat
from typing import Any

import numpy as np

from .._runtime.errors import InputTypeError
from .checks import FLOAT, as_array, as_vector, is_missing
from .label_kernels import encode_pair
from .times import TIMES, time_key

_NUMERIC = "d?fe" + np.typecodes["AllInteger"]
_EXACT = 2**53  # under this, distinct integers are distinct doubles
_FEW_LABELS = 200  # up to here, a dict is quicker than a search


def distinct_labels(labels: np.ndarray, name: str) -> np.ndarray:
    if labels.dtype.kind in "fO":
        missing = ~np.isfinite(labels) if labels.dtype.kind == "f" else np.frompyfunc(is_missing, 1, 1)(labels)
        if missing.any():
            row = int(np.argmax(missing))
            raise ValueError(f"{name}, row {row} is missing, NaN or infinite ({labels[row]})")
    if labels.dtype.char in _NUMERIC and len(labels):  # hashing millions of labels takes a tenth of a fit
        ends = np.array([labels.min(), labels.max()])
        if ((labels == ends[0]) | (labels == ends[1])).all():
            labels = ends
    try:
        return np.unique(labels.astype(object) if labels.dtype.kind == "T" else labels)
    except TypeError:
        kinds = sorted({type(label).__name__ for label in labels})
        raise ValueError(f"Unknown label type: {name} mixes labels of types {', '.join(kinds)}") from None


def find_classes(y: Any, classes: Any, most: int | None = None) -> np.ndarray:
    """The sorted classes of a new model: those given, or else those that its first labels imply."""
    if classes is not None:
        found = distinct_labels(
            as_array(list(classes) if isinstance(classes, Set) else classes, "classes").ravel(), "classes"
        )
        if len(found) < 2:
            raise ValueError(f"classes must hold at least two labels, not {found.tolist()}")
    else:
        found = distinct_labels(y, "y")
        if found.dtype.kind in "fO" and any(isinstance(label, float) and label % 1 for label in found.tolist()):
            raise ValueError("Unknown label type: y is continuous, where class labels were expected")
        if len(found) == 1:
            # False, True, 0 and -1 each belong to one usual pair; 1 could be 0/1, -1/1 or 1/2.
            (label,) = found.tolist()
            if not (isinstance(label, bool) or label in (0, -1)):
                raise ValueError(f"y holds only one class, {label!r}, which leaves the other open: pass classes=")
            found = np.array([False, True] if isinstance(label, bool) else [label, 1], found.dtype)
    if most is not None and len(found) > most:
        name = "y" if classes is None else "classes"
        raise ValueError(
            f"{name} holds {len(found)} labels ({found[:5].tolist()}), but this model takes {most} classes"
        )
    return found


def first_classes(y: Any, weights: np.ndarray, rows: int, classes: Any, most: int | None = None) -> np.ndarray:
    """`find_classes` for the y of a first call. Rows of weight zero do not count."""
    labels = as_vector(y, "y", rows)
    return find_classes(labels[weights > 0] if len(weights) else labels, classes, most)


def check_same_classes(known: np.ndarray | None, classes: Any) -> None:
    if known is None:
        raise ValueError("classes= is only for learner='logistic'")
    if find_classes(None, classes).tolist() != known.tolist():
        raise ValueError(f"classes={classes!r} differs from the model's classes {known.tolist()}")


def _comparable(labels: np.ndarray, are_times: bool) -> list[Any]:
    """Times are equal whatever their unit."""
    if not are_times:
        return labels.tolist()
    return [time_key(label) if isinstance(label, TIMES) and not is_missing(label) else label for label in labels]


def _positions(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    if labels.dtype == classes.dtype and labels.dtype.char in _NUMERIC and len(labels) > _FEW_LABELS:
        order = np.argsort(classes)
        nearest = order.take(np.searchsorted(classes[order], labels), mode="clip")
        return np.where(classes[nearest] == labels, nearest, -1).astype(np.int64, copy=False)
    are_times = isinstance(classes[0], TIMES)
    position = {label: c for c, label in enumerate(_comparable(classes, are_times))}
    try:
        return np.fromiter(map(position.get, _comparable(labels, are_times), repeat(-1)), np.int64, len(labels))
    except TypeError as error:
        raise InputTypeError(f"y holds a value that cannot be a label ({error})") from None


def label_positions(y: Any, classes: np.ndarray, rows: int) -> np.ndarray:
    """Each label's position among the classes, or -1 for one that is no class. A missing label is an error."""
    labels = as_vector(y, "y", rows)
    positions = _positions(labels, classes)
    for row in np.flatnonzero(positions < 0).tolist():
        if is_missing(labels[row]):
            raise ValueError(f"y, row {row} is missing, NaN or infinite ({labels[row]})")
    return positions


def numeric_pair(classes: np.ndarray | None) -> list[float] | None:
    """Two classes as floats, if that keeps them distinct from all other labels."""
    if classes is None or len(classes) != 2 or classes.dtype.char not in _NUMERIC:
        return None
    first, second = classes.tolist()
    return [float(first), float(second)] if first > -_EXACT and second < _EXACT else None


def encode_by_pair(labels: np.ndarray, pair: list[float]) -> np.ndarray | None:
    """None unless every label of the vector is one of the pair."""
    if labels.dtype is FLOAT or labels.dtype.char in _NUMERIC:
        encoded = labels.astype(FLOAT)
        if encode_pair(encoded, pair[0], pair[1]):
            return encoded
    return None


def encode_labels(y: Any, classes: np.ndarray, rows: int, weights: np.ndarray) -> np.ndarray:
    """Each label's position among the classes, as a float. Labels of weight zero are not read."""
    labels = y if type(y) is np.ndarray and y.shape == (rows,) else as_vector(y, "y", rows)
    if (pair := numeric_pair(classes)) and (encoded := encode_by_pair(labels, pair)) is not None:
        return encoded
    positions = _positions(labels, classes)
    if len(weights):
        positions[weights == 0] = 0
    if rows and positions.min() < 0:
        row = int(positions.argmin())
        (label,) = labels[row : row + 1].tolist()
        shown = "NaN" if isinstance(label, float) and label != label else repr(label)
        raise ValueError(
            f"y, row {row}: the label {shown} is not among the classes {classes.tolist()}; "
            "name all classes with classes= in the first call"
        )
    return positions.astype(FLOAT)
