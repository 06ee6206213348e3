"""Which earlier tasks a step encodes again: a run of slots, round the end if need be."""

from ..._jit.kernel import Integers, IntegersIn, inline_kernel, kernel

_GOLDEN = 2654435769  # the golden ratio's fraction, in 32 bits


@inline_kernel
def first_turn(update: int, count: int) -> int:
    """Where the run starts among `count` tasks. Multiples of the golden ratio spread evenly, with no state to save."""
    return ((((update & 0x7FFFFFFF) * _GOLDEN) & 0xFFFFFFFF) * count) >> 32


@kernel
def list_turns(slots: IntegersIn, update: int, known: int, recode: int, out: Integers) -> int:
    """Which of the `known` tasks the steps for `slots` will reach, and how many. A new task's slot is negative."""
    count, found = known, 0
    for step in range(len(slots)):
        first = first_turn(update + step, count)
        for turn in range(min(recode, count)):
            if (first + turn) % count < known:
                out[found] = (first + turn) % count
                found += 1
        count += slots[step] < 0
    return found
