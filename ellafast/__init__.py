"""Lifelong learning in microseconds per task."""

import importlib
from typing import TYPE_CHECKING, Any

from ._tools.loading import load
from .ella import ELLA

if TYPE_CHECKING:
    from . import baselines, datasets
    from .backtesting import backtest
    from .estimators import ELLAClassifier, ELLARegressor
    from .profiling import profile
    from .selection import rank_tasks
    from .tuning import tune

__version__ = "0.1.0"
__all__ = [
    "ELLA",
    "ELLAClassifier",
    "ELLARegressor",
    "backtest",
    "baselines",
    "datasets",
    "load",
    "profile",
    "rank_tasks",
    "tune",
]

# Imported on first use, so that `import ellafast` stays quick and brings in no scikit-learn.
_HOMES = {
    "ELLAClassifier": "estimators",
    "ELLARegressor": "estimators",
    "backtest": "backtesting",
    "profile": "profiling",
    "rank_tasks": "selection",
    "tune": "tuning",
}
_MODULES = ("baselines", "dask", "datasets", "plot")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f".{name}", __name__)
    if name in _HOMES:
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
