"""Checks of arrays and settings. Whatever passes is in the one form that the kernels take."""

import decimal
import math
import numbers
import os
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from .._runtime.errors import InputTypeError
from .._runtime.limits import check_memory
from .libraries import frame_library, unpacked

FLOAT = np.dtype(np.float64)
NO_NUMBERS = np.zeros(0)
NO_INTEGERS = np.zeros(0, np.int64)
_NUMBERS = (numbers.Real, np.bool_, decimal.Decimal)
LEARN_GAPS = ': drop or fill it, or set missing="learn"'
LARGEST = math.sqrt(np.finfo(float).max)


def is_missing(value: Any) -> bool:
    if type(value) in (str, int, float):
        return value != value
    if value is None or value is np.ma.masked or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, numbers.Number | np.generic) and bool(value != value)


def where(name: str, index: Sequence[int], columns: Sequence[Any] | None = None) -> str:
    place = f"{name}, row {index[0]}"
    return place if len(index) == 1 else f"{place}, column {columns[index[1]] if columns else int(index[1])!r}"


def check_room(numbers: int, what: str) -> None:
    """Before a copy of this many doubles is made."""
    if numbers > 100_000:  # asking for the limit would cost a small call more than its copy
        check_memory(numbers, what, "pass fewer rows at a time")


def as_array(values: Any, name: str) -> np.ndarray:
    """Any array-like as an ndarray, with nothing dropped or turned into text on the way."""
    if hasattr(values, "toarray"):
        raise InputTypeError(f"{name} is a sparse matrix, which is not supported: pass {name}.toarray()")
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"{where(name, np.argwhere(np.atleast_1d(values.mask))[0])} is masked: drop or fill it")
    column = values if type(values) is np.ndarray else unpacked(values, name)
    try:
        array = np.asarray(column)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular: {error}") from None
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers")
    if array.dtype.kind in "US" and isinstance(values, list | tuple):
        return np.asarray(values, dtype=object)
    return array[:, None] if column is not values and frame_library(values) else array


def as_floats(array: np.ndarray, name: str, advice: bool = False) -> np.ndarray:
    """Numbers as contiguous doubles. Text is refused even where it would parse."""
    if array.dtype is FLOAT and array.flags.carray and type(array) is np.ndarray:
        return array
    if not (array.dtype is FLOAT and array.flags.c_contiguous):
        check_room(array.size, name)
    if array.dtype.kind in "fiub":
        with np.errstate(over="ignore"):
            return np.require(array, FLOAT, ["C", "A", "E"])
    if array.dtype.kind not in "OUST":
        raise InputTypeError(f"{name} has dtype {array.dtype}, not numbers: convert it first")
    cells = array.astype(object)
    others = {kind for kind in set(map(type, cells.flat)) if not issubclass(kind, _NUMBERS) or kind is np.timedelta64}
    if others:
        index, value = next(cell for cell in np.ndenumerate(cells) if type(cell[1]) in others)
        if is_missing(value):
            cause = f"is missing ({value!r}); NaN is not supported{LEARN_GAPS if advice else ''}"
            raise ValueError(f"{where(name, index)} {cause}")
        if isinstance(value, str | bytes):
            raise InputTypeError(f"{where(name, index)} holds the text {value!r}: convert it to a number")
        raise InputTypeError(
            f"{where(name, index)} is a {type(value).__name__}; the argument must be a string or a number, "
            "and here a number"
        )
    try:
        return np.ascontiguousarray(cells, FLOAT)
    except OverflowError:
        raise ValueError(f"{name} holds an integer too large for a float") from None


def as_vector(values: Any, name: str, rows: int) -> np.ndarray:
    """One value a row, of any type."""
    if values is None:
        raise ValueError(f"this model requires {name} to be passed, but the target {name} is None")
    array = as_array(values, name)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name} should be a 1d array with one value a row, but has shape {array.shape}")
    if len(array) != rows:
        raise ValueError(f"{name} has {len(array)} rows, but X has {rows}")
    return array


def read_numbers(values: Any, name: str, rows: int) -> np.ndarray:
    if type(values) is np.ndarray and values.dtype is FLOAT and values.shape == (rows,) and values.flags.carray:
        return values
    return as_floats(as_vector(values, name, rows), name)


def check_finite(array: np.ndarray, name: str, columns: Sequence[Any] | None = None, advice: bool = False) -> None:
    """Raise for the first cell that is not finite or whose square is not."""
    if array.size == 0 or (array.min() > -LARGEST and array.max() < LARGEST):
        return
    index = np.argwhere(~(np.abs(array) < LARGEST))[0]
    value = array[tuple(index)]
    cause = "NaN" if np.isnan(value) else f"{value}" if np.isinf(value) else f"{value:.3g}, whose square overflows"
    raise ValueError(f"{where(name, index, columns)} is {cause}{LEARN_GAPS if advice and cause == 'NaN' else ''}")


def read_quantiles(quantiles: Any) -> np.ndarray:
    levels = as_floats(as_array(quantiles if np.ndim(quantiles) else [quantiles], "quantiles"), "quantiles")
    if levels.ndim != 1 or not len(levels) or not ((levels > 0) & (levels < 1)).all():
        raise ValueError(f"quantiles must be some numbers strictly between 0 and 1, not {quantiles!r}")
    return levels


def read_weights(sample_weight: Any, rows: int) -> np.ndarray:
    """Weights, or an empty array for none."""
    if sample_weight is None:
        return NO_NUMBERS
    if isinstance(sample_weight, numbers.Real):
        sample_weight = np.full(rows, sample_weight)
    weights = read_numbers(sample_weight, "sample_weight", rows)
    check_finite(weights, "sample_weight")
    if weights.min() < 0:
        row = int(np.argmax(weights < 0))
        raise ValueError(f"sample_weight, row {row} is negative ({weights[row]})")
    if not weights.any():
        raise ValueError("sample_weight is all zero: at least one weight must be positive")
    return weights


def check_integer(name: str, value: Any, least: int) -> int:
    if not (type(value) is int or isinstance(value, np.integer)) or value < least:
        raise InputTypeError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def check_number(name: str, value: Any, most: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not (0 <= float(value) <= min(most, 1e300)):
        allowed = "a finite non-negative number (>= 0)" if most == math.inf else f"a number from 0 to {most:g}"
        raise InputTypeError(f"{name} must be {allowed}, not {value!r}")
    return float(value)


def check_choice(name: str, value: Any, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return str(value)


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputTypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def count_threads(n_jobs: Any) -> int:
    """As in scikit-learn: None is one thread, -1 is all cores, -2 all but one."""
    if n_jobs is None:
        return 1
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise InputTypeError(f"n_jobs must be None, a positive integer, or -1 for all cores, not {n_jobs!r}")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(n_jobs) if int(n_jobs) > 0 else max(1, cores + 1 + int(n_jobs))


def draw_seed(random_state: Any) -> int:
    """32 random bits, from None, an integer or a NumPy generator."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**32, dtype=np.int64))
    is_seed = isinstance(random_state, numbers.Integral) and int(random_state) >= 0
    if not (random_state is None or is_seed or isinstance(random_state, np.random.Generator)):
        raise InputTypeError(
            f"random_state must be None, a non-negative integer or a NumPy generator, not {random_state!r}"
        )
    return int(np.random.default_rng(random_state).integers(2**32))
