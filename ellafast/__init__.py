"""Lifelong learning in microseconds per task."""

import importlib
from typing import TYPE_CHECKING, Any

from ._loading import load
from .ella import ELLA

if TYPE_CHECKING:
    from . import baselines, datasets
    from .profiling import profile

__version__ = "0.1.0"
__all__ = ["ELLA", "baselines", "datasets", "load", "profile"]

# Imported on first use, so that `import ellafast` stays quick and brings in no scikit-learn.
_HOMES = {"profile": "profiling"}
_MODULES = ("baselines", "datasets")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f".{name}", __name__)
    if name in _HOMES:
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
