"""Compiling on the other cores what this process is about to need.

Numba compiles under one lock, so this takes processes. They only fill the cache: nothing waits for them, and whatever
becomes of them, a kernel that is not there in time is compiled here.
"""

import atexit
import contextlib
import importlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from numba import config

from .._runtime.imports import imported

_MOST_HELPERS = 3
_HELP = f"""import json, sys
sys.path[:], names = json.loads(sys.argv[1])
from {__name__} import compile_all
compile_all(names)"""
_expected: list[Any] = []
_helpers: list[subprocess.Popen[bytes]] = []


def expect(kernels: Sequence[Any]) -> None:
    """Name the kernels that will probably be called, in that order. Nothing starts until one has to be compiled."""
    _expected[:] = kernels


def cores() -> int:
    """That this process may use, also in a container with a quota."""
    return imported("joblib").cpu_count()


def _may_start_helpers() -> bool:
    is_python = os.path.basename(sys.executable or "").lower().startswith("python") and not hasattr(sys, "frozen")
    is_worker = imported("multiprocessing").parent_process() is not None  # whose siblings have the other cores
    return is_python and not is_worker and os.environ.get("ELLAFAST_COMPILE_AHEAD") != "0"


def start_helpers() -> None:
    """They work from the end of what is expected, until they meet this process."""
    _helpers[:] = [helper for helper in _helpers if helper.poll() is None]
    missing = [kernel for kernel in reversed(_expected) if kernel.cacheable and not kernel.entry.exists()]
    _expected.clear()
    if _helpers or len(missing) < 2 or not _may_start_helpers() or not missing[0].entry.is_writable():
        return
    names = [(kernel.py_func.__module__, kernel.py_func.__name__) for kernel in missing]
    count, quiet = min(cores() - 1, _MOST_HELPERS), subprocess.DEVNULL
    environment = os.environ | {"NUMBA_CACHE_DIR": str(config.CACHE_DIR), "OPENBLAS_NUM_THREADS": "1"}
    for first in range(count):
        command = [sys.executable, "-P", "-c", _HELP, json.dumps([sys.path, names[first::count]], default=str)]
        with contextlib.suppress(OSError):
            _helpers.append(subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, env=environment))


def compile_all(names: list[tuple[str, str]]) -> None:
    """A helper's whole work."""
    if hasattr(os, "nice"):
        os.nice(10)
    for module, name in names:
        if not (kernel := getattr(importlib.import_module(module), name)).entry.exists():
            kernel.ensure_compiled()


@atexit.register
def _stop_helpers() -> None:
    for helper in _helpers:
        helper.kill()
        helper.wait()
