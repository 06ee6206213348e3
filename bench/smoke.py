"""Every asv benchmark once, in this process. `make bench-smoke` runs it at a tiny size."""

import importlib
import inspect
import math
import pkgutil
from typing import Any

from . import suites


def _run(suite: Any, name: str, cached: list[Any]) -> Any:
    """With the first value of each parameter."""
    method = getattr(suite, name)
    arguments = [*cached, *(values[0] for values in getattr(method, "params", getattr(suite, "params", ())))]
    if hasattr(suite, "setup"):
        suite.setup(*arguments)
    return method(*arguments)


def main() -> None:
    for found in pkgutil.iter_modules(suites.__path__, f"{suites.__name__}."):
        for title, kind in inspect.getmembers(importlib.import_module(found.name), inspect.isclass):
            if kind.__module__ != found.name:
                continue
            cache = kind().setup_cache() if hasattr(kind, "setup_cache") else None
            for name in vars(kind):
                if name.startswith(("time_", "timeraw_", "track_", "peakmem_")) and callable(getattr(kind, name)):
                    result = _run(kind(), name, [] if cache is None else [cache])
                    if name.startswith("track_") and not math.isfinite(result):
                        raise ValueError(f"{title}.{name} gave {result}")
                    print(f"ran {title}.{name}", flush=True)


if __name__ == "__main__":
    main()
