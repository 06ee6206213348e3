"""Hashes of ids that are the same in every process, so that a cluster can bring each task's rows together."""

import datetime
import decimal
import enum
import hashlib
import numbers
import uuid
from typing import Any

import numpy as np

from .ids import as_column, group_column
from .times import ExactTime, exactly


def _spelling(key: Any) -> str:
    """The same for equal keys."""
    if isinstance(key, tuple):
        return f"({','.join(map(_spelling, key))})"
    if isinstance(key, datetime.datetime | datetime.timedelta | ExactTime):
        return str(exactly(key).nanoseconds)
    if isinstance(key, str | int | uuid.UUID | enum.Enum) or type(key).__name__ == "Period":
        return str(key)
    if isinstance(key, bytes):
        return key.hex()
    if isinstance(key, numbers.Real | decimal.Decimal):
        return str(float(key) + 0.0)
    if isinstance(key, datetime.time) and key.tzinfo is None:
        return key.isoformat()
    if type(key).__name__ == "Interval" and isinstance(key.left, numbers.Real):
        return str(float(key.left) + 0.0)
    return ""  # nothing is known of what makes these equal, so they all stay together


def _word(key: Any) -> int:
    if type(key) is int:
        return key % 2**64
    digest = hashlib.blake2b(_spelling(key).encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def _hash_integers(integers: np.ndarray) -> np.ndarray:
    """SplitMix64's last step, so that ids with a common factor still spread over the partitions."""
    words = integers.astype(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words = (words ^ (words >> np.uint64(shift))) * np.uint64(factor)
    return ((words ^ (words >> np.uint64(31))) >> np.uint64(1)).view(np.int64)


def stable_hashes(column: Any, name: str = "task") -> np.ndarray:
    """One non-negative integer a row: equal for equal ids however they are held, and the same in every process."""
    column, source = as_column(column, len(column), name)
    if isinstance(column, np.ndarray) and column.dtype.kind in "iub":
        return _hash_integers(column)
    groups = group_column(column, source, name)
    return groups.spread(_hash_integers(np.fromiter(map(_word, groups.keys), np.uint64, len(groups.keys))))
