"""Integer task ids: a hash table from id to slot."""

import numpy as np

from .._jit.kernel import Integers, IntegersIn, inline_kernel, kernel
from .._jit.simd import prefetch

_AHEAD = 64  # rows between asking for a cache line and needing it


@inline_kernel
def _home(key: int, mask: int) -> int:
    """Even positions hold keys; odd ones hold slot + 1, or 0 where free."""
    mixed = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return int(np.int64(mixed >> np.uint64(24))) & mask


@inline_kernel
def probe(table: IntegersIn, key: int) -> int:
    mask = len(table) - 2
    at = _home(key, mask)
    while table[at + 1] != 0 and table[at] != key:
        at = (at + 2) & mask
    return at


@kernel
def insert_keys(table: Integers, keys: IntegersIn, slots: IntegersIn) -> None:
    """The table's length is a power of two, and it must never fill up."""
    for i in range(len(keys)):
        prefetch(table, _home(keys[min(i + _AHEAD, len(keys) - 1)], len(table) - 2))
        at = probe(table, keys[i])
        table[at], table[at + 1] = keys[i], slots[i] + 1


@kernel
def find_keys(table: IntegersIn, keys: IntegersIn, slots: Integers) -> int:
    """Set each key's slot, or -1. Returns how many were not found."""
    missing = 0
    for i in range(len(keys)):
        ahead = _home(keys[min(i + _AHEAD, len(keys) - 1)], len(table) - 2)
        prefetch(table, ahead)
        prefetch(table, ahead + 6)  # a probe may run on into the next line
        home, found = _home(keys[i], len(table) - 2), 0
        for at in range(home, home + 8, 2):  # nearly all keys lie this near home, and a branch would be mispredicted
            found |= table[(at & (len(table) - 2)) + 1] * (table[at & (len(table) - 2)] == keys[i])
        slots[i] = (found or table[probe(table, keys[i]) + 1]) - 1
        missing += slots[i] < 0
    return missing


@kernel
def find_small_keys(table: IntegersIn, keys: IntegersIn, slots: Integers) -> int:
    """`find_keys` for a table that holds slot + 1 at the key itself."""
    missing = 0
    for i in range(len(keys)):
        prefetch(table, keys[min(i + _AHEAD, len(keys) - 1)] & 0xFFFFFFFF)
        slots[i] = table[keys[i]] - 1 if 0 <= keys[i] < len(table) else -1
        missing += slots[i] < 0
    return missing
