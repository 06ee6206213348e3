"""One run: its size, its progress, and where its results go."""

import functools
import json
import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from tqdm import tqdm

from ..report import DOCS, hardware, publish, save_figure
from .sets import NAMES, TaskSet, load_set

Item = TypeVar("Item")

_RESULTS = Path(__file__).with_name("results.json")


class Run:
    def __init__(self, quick: bool, out: Path | None) -> None:
        self.quick, self.part = quick, ""
        self.page = (out or DOCS) / "paper.md"
        self.results_file = out / _RESULTS.name if out else _RESULTS
        (self.page.parent / "images").mkdir(parents=True, exist_ok=True)
        if not self.page.exists() and not quick:
            shutil.copyfile(DOCS / "paper.md", self.page)
        self.results: dict[str, Any] = _read(self.results_file)

    @functools.cached_property
    def sets(self) -> list[TaskSet]:
        return [load_set(name, self.quick) for name in NAMES]

    @property
    def orders(self) -> int:
        """Task orders for each split."""
        return 1 if self.quick else 10

    def chosen(self, tasks: TaskSet) -> dict[str, Any] | None:
        """What the part "accuracy" last found on a set, here or else in the run that the docs show."""
        for results in (self.results, {} if self.quick else _read(_RESULTS)):
            found = results.get("accuracy", {}).get(tasks.name)
            if tasks.splits and found and len(found["ELLA"]["settings"]) == len(tasks.splits):
                return found
        return None

    def progress(self, items: Iterable[Item], label: str) -> Iterable[Item]:
        return tqdm(items, f"{self.part}: {label}", leave=False, mininterval=1, disable=self.quick)

    def publish(self, block: str, *paragraphs: str) -> None:
        command = f"python -m bench.paper{' --quick' * self.quick} --only {self.part}"
        text = "\n\n".join(paragraphs)
        publish(self.page, block, f"{text}\n\n`{command}` on one thread of {hardware()}.")
        print(text, end="\n\n", flush=True)

    def picture(self, figure: Any, caption: str) -> str:
        """Save this part's picture, and return the Markdown that shows it."""
        path = f"images/paper-{self.part}.png"
        save_figure(figure, self.page.parent / path)
        return f"![{caption}]({path})"

    def save(self, result: dict[str, Any]) -> None:
        self.results[self.part] = {"hardware": hardware()} | result
        # A line a part keeps the file short, and a rerun of one part to one line of a diff.
        lines = [f"{json.dumps(part)}: {json.dumps(_plain(found))}" for part, found in self.results.items()]
        self.results_file.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.6g}") if np.isfinite(value) else None
    return value


def seconds(function: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start
