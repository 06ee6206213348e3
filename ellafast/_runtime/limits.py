"""The sizes that a model may have, checked before anything is allocated."""

import contextlib
import functools
import os
import sys
from pathlib import Path

from .errors import TooLargeError

MAX_D = 8192
MAX_K = 1024
MAX_UNKNOWNS = 32768  # d * k: LAPACK indexes the full A with 32-bit integers


@functools.cache
def _machine_memory() -> float:
    found = [float("inf")]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        found.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for container_limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(ValueError, OSError):
            found.append(int(Path(container_limit).read_text()))
    return min(found)


def memory_limit() -> float:
    """The bytes of this machine, container or process, whichever is least."""
    if sys.platform == "win32":
        return _machine_memory()
    import resource

    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    return _machine_memory() if cap < 0 else min(cap, _machine_memory())


def check_memory(numbers: int, what: str, advice: str) -> None:
    needed, allowed = 8 * numbers, 0.8 * memory_limit()
    if needed > allowed:
        raise TooLargeError(
            f"{what} would need {needed / 1e9:,.1f} GB of memory, "
            f"and the limit here is {allowed / 1e9:,.1f} GB; {advice}"
        )


def check_sizes(d: int, k: int, numbers: int, k_name: str = "k") -> None:
    """`numbers` is how many doubles the shared state and its scratch space take."""
    what, advice = f"a model with d={d:,} coefficients and {k_name}={k:,}", f"reduce {k_name} or the number of features"
    if d > MAX_D or k > MAX_K or d * k > MAX_UNKNOWNS:
        raise TooLargeError(
            f"{what} is past the limits d <= {MAX_D}, k <= {MAX_K} and d * k <= {MAX_UNKNOWNS}: its matrix A of order "
            f"{d * k:,} would need {8 * (d * k) ** 2 / 1e9:,.1f} GB of memory; {advice}"
        )
    check_memory(numbers, what, advice)
