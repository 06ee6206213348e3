"""Imports that wait until something needs them.

A child forked in the middle of another thread's import would wait for that module for ever. So such an import stands
under `with IMPORTING:`, and a fork waits for it.
"""

# These take locks at a fork that an import may need. Hooks run from last to first, so theirs must be registered first.
import concurrent.futures.thread  # noqa: F401
import importlib
import logging  # noqa: F401
import os
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .errors import missing_extra

IMPORTING = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=IMPORTING.acquire, after_in_parent=IMPORTING.release, after_in_child=IMPORTING.release)


def imported(name: str) -> ModuleType:
    with IMPORTING:
        return importlib.import_module(name)


def of_extra(name: str, extra: str, feature: str = "") -> Any:
    """A module that only this extra installs."""
    try:
        return imported(name)
    except ImportError as error:
        raise missing_extra(extra, error, feature) from error


class _Watch:
    """An import hook for one module, which the other finders still find and its own loader still loads."""

    def __init__(self, name: str, then: Callable[[ModuleType], Any]) -> None:
        self.name, self.then, self.asking = name, then, False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self.name or self.asking:  # another hook may ask all the finders too
            return None
        self.asking = True  # Python holds its import lock
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec: Any = next(filter(None, specs), None)
        finally:
            self.asking = False
        if spec is not None:
            spec.loader = _Watched(spec.loader, self.then)
        return spec


class _Watched:
    def __init__(self, loader: Any, then: Callable[[ModuleType], Any]) -> None:
        self.loader, self.then = loader, then

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        self.then(module)


def when_imported(name: str, then: Callable[[ModuleType], Any]) -> None:
    """Call `then` with a module, now or before the import of it returns, whoever imports it. It may be called twice."""
    package = name.partition(".")[0]
    if package not in sys.modules:
        sys.meta_path.insert(0, _Watch(name, then))  # for good: a removal would make another thread skip a finder
    if sys.modules.get(package):  # by now, perhaps, in another thread
        then(imported(name))
