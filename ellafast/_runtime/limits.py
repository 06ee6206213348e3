"""The sizes that a model may have, checked before anything is allocated."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from .errors import TooLargeError
from .imports import IMPORTING

if sys.platform != "win32":
    import resource

MAX_D = 8192
MAX_K = 1024
MAX_UNKNOWNS = 32768  # d * k: LAPACK may index the full A with 32-bit integers

_ALWAYS_FITS = 1 << 19  # doubles: far less than the interpreter already holds
_LIMIT_FILES = {"cgroup": "memory.limit_in_bytes", "cgroup2": "memory.max"}


def _cgroup_files(process: Path) -> Iterator[Path]:
    """Where a limit may be set: in the process's control group, and in each one above it that is mounted."""
    groups = {}
    for line in os.fsdecode((process / "cgroup").read_bytes()).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in os.fsdecode((process / "mountinfo").read_bytes()).splitlines():
        mount, _, filesystem = line.partition(" - ")
        if (kind := filesystem.partition(" ")[0]) in groups:
            root, folder = mount.split()[3:5]  # a container mounts only its own branch
            for group in (groups[kind], *groups[kind].parents):
                if group.is_relative_to(root):
                    yield Path(folder, group.relative_to(root), _LIMIT_FILES[kind])


def cgroup_limit(process: Path = Path("/proc/self")) -> float:
    least = float("inf")
    with contextlib.suppress(OSError):  # only Linux has control groups
        for file in _cgroup_files(process):
            with contextlib.suppress(OSError, ValueError):  # no such controller, or "max"
                least = min(least, int(file.read_bytes()))
    return least


@functools.cache
def _machine_memory() -> float:
    with IMPORTING:
        import psutil

    return min(psutil.virtual_memory().total, cgroup_limit())


def memory_limit() -> float:
    """The bytes of this machine, container or process, whichever is least."""
    if sys.platform == "win32":
        return _machine_memory()
    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    return _machine_memory() if cap < 0 else min(cap, _machine_memory())


def check_memory(numbers: int, what: str, advice: str) -> None:
    if numbers <= _ALWAYS_FITS:
        return
    needed, allowed = 8 * int(numbers), 0.8 * memory_limit()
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
