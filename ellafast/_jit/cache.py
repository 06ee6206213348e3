"""Compiled kernels on disk.

Numba's own cache notices a change in one source file only, needs that file on disk, and runs whatever
bytes it finds. Here an entry is one file, named by a hash of all that went into it and led by a hash
of its contents. With no index, processes that write at once cannot disagree.
"""

import contextlib
import functools
import hashlib
import importlib.util
import modulefinder
import os
import pickle
import sys
import time
import uuid
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba import config
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.misc.appdirs import user_cache_dir

from .simd import LANES

_PACKAGE = __name__.rsplit(".", 2)[0]
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_IMPORTED_AT = time.time()


def _was_rewritten(file: Path) -> bool:
    """By an upgrade or an edit under a running process. The file may then not be the code that runs."""
    return file.is_file() and _IMPORTED_AT < file.stat().st_mtime <= time.time()


@functools.cache
def _read_module(name: str) -> tuple[str | None, list[str]]:
    """A module's hash, and what its relative imports may name. The loader reads zips and lone bytecode too."""
    spec: Any = sys.modules[name].__spec__
    try:
        code, stored = spec.loader.get_code(name), spec.loader.get_data(spec.origin)
    except (AttributeError, ImportError, OSError, SyntaxError):  # a frozen program, or a file that is gone or changing
        return None, []
    if _was_rewritten(Path(spec.origin)):
        return None, []
    imported = []
    for action, details in modulefinder.ModuleFinder().scan_opcodes(code):
        if action == "relative_import":
            level, members, module = details
            base = importlib.util.resolve_name("." * level + module, spec.parent)
            imported += [base, *(f"{base}.{member}" for member in members)]
    return hashlib.sha256(stored).hexdigest(), imported


@functools.cache
def source_digest(module: str) -> str | None:
    """A hash of a module and of all that it imports. None for one that cannot be followed, and so is not cached."""
    if not module.startswith(f"{_PACKAGE}."):
        return None
    reached, pending = {}, [module]
    while pending:
        if (name := pending.pop()) not in reached and name in sys.modules:
            reached[name], imported = _read_module(name)
            pending += imported
    return None if None in reached.values() else hashlib.sha256(repr(sorted(reached.items())).encode()).hexdigest()


def _folders(module: str) -> list[Path]:
    if config.CACHE_DIR:
        return [Path(config.CACHE_DIR, "ellafast")]
    beside = Path(str(sys.modules[module].__file__)).with_name("__pycache__")
    return [beside, Path(user_cache_dir("numba", appauthor=False), "ellafast")]


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


class Entry:
    """One file in the first folder that can be written. Whatever is wrong with it, it reads as missing."""

    def __init__(self, module: str, name: str) -> None:
        self.paths = [folder / name for folder in _folders(module)]

    def exists(self) -> bool:
        return any(map(os.path.isfile, self.paths))

    def is_writable(self) -> bool:
        for path in self.paths:
            with contextlib.suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                if os.access(path.parent, os.W_OK):
                    return True
        return False

    def read(self) -> Any:
        for path in self.paths:
            with contextlib.suppress(OSError):
                stored = path.read_bytes()
                checksum, payload = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
                if checksum == _checksum(path, payload):
                    return pickle.loads(payload)
        return None

    def write(self, value: Any) -> None:
        payload = serialize.dumps(value)
        for path in self.paths:
            draft = path.with_name(f"{uuid.uuid4().hex}.tmp")
            with contextlib.suppress(OSError):  # read-only or full: try the next folder
                path.parent.mkdir(parents=True, exist_ok=True)
                try:
                    draft.write_bytes(_checksum(path, payload) + payload)
                    draft.replace(path)
                    return
                finally:
                    draft.unlink(missing_ok=True)


def entry_name(function: Any, identity: Any, codegen: Any) -> str:
    versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__
    key = identity, versions, codegen.magic_tuple(), LANES, config.BOUNDSCHECK
    return f"{function.__name__}-{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}"


class KernelCache(NullCache):
    """The machine code of a kernel that Python calls."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry

    def load_overload(self, signature: Any, context: Any) -> Any:
        # With no `context.refresh()`, which imports all of Numba's library: machine code needs none of it.
        stored = self.entry.read()
        return stored and CompileResult._rebuild(context, *stored)

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # addresses that hold in this process only
            self.entry.write(result._reduce())
