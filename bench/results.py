"""Fits that may take too long: each in a child with a limit, and kept in build/, so that a run can be made in parts."""

import json
import math
import multiprocessing
import warnings
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from .measure import ROOT, SMALL

Result = dict[str, Any]  # figures by name, or "missing" with the reason
Stages = Iterator[Result]  # nothing once it is ready to fit, the time of the fit, and then all else


def in_child(stages: Callable[[], Stages], limit: float) -> Result:
    """The child is ended if any stage after the first passes the limit."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def run() -> None:
        warnings.simplefilter("ignore")
        try:
            for figures in stages():
                sender.send(figures)
        except NotImplementedError:
            sender.send({"missing": "n/a"})
        sender.send(None)

    child, result = context.Process(target=run), {}
    child.start()
    sender.close()
    try:
        figures = receiver.recv()  # kernels may have to be compiled
        while figures is not None:
            result |= figures
            if not receiver.poll(limit):
                return result | {"missing": f"over {limit:g} s", "limit": limit}
            figures = receiver.recv()
        return result
    except EOFError:
        return result | {"missing": "failed"}
    finally:
        child.kill()
        child.join()


def chosen(only: Collection[str], *kinds: Collection[str]) -> list[list[str]]:
    """Of each kind, such as sets and methods, those that `only` names, or else all."""
    known = [name for kind in kinds for name in kind]
    if unknown := set(only) - set(known):
        raise SystemExit(f"{sorted(unknown)} are not among {known}")
    return [[name for name in kind if name in only] or list(kind) for kind in kinds]


class Results:
    """A file for each set and method."""

    def __init__(self, figure: str, reuse: bool, limit: float) -> None:
        self.folder, self.reuse, self.limit = ROOT / "build" / ("smoke" if SMALL else "") / figure, reuse, limit
        self.folder.mkdir(parents=True, exist_ok=True)

    def _path(self, name: str, method: str) -> Path:
        return self.folder / f"{name}.{method}.json"

    def get(self, name: str, method: str) -> Result:
        path = self._path(name, method)
        return json.loads(path.read_text(encoding="utf-8")) if path.is_file() else {"missing": "not run"}

    def measure(self, name: str, method: str, stages: Callable[[], Stages], limit: float = math.inf) -> None:
        old, limit = self.get(name, method), min(limit, self.limit)
        if self.reuse and old.get("missing") not in ("not run", "failed") and old.get("limit", math.inf) >= limit:
            return
        result = in_child(stages, limit)
        self._path(name, method).write_text(json.dumps(result), encoding="utf-8")
        print(name, method, result, flush=True)
