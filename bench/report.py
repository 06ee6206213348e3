"""Turning measurements into the tables and pictures of the docs."""

import contextlib
import dataclasses
import os
import platform
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ellafast._tools.figures import new_axes, save_figure

__all__ = ["DOCS", "Page", "hardware", "markdown_table", "new_axes", "publish", "save_figure"]

DOCS = Path(__file__).resolve().parents[1] / "docs"


def markdown_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def publish(page: Path, name: str, text: str) -> None:
    """Replace what stands between `<!-- name -->` and `<!-- /name -->`, or append such a block."""
    block = f"<!-- {name} -->\n{text.strip()}\n<!-- /{name} -->"
    old = page.read_text(encoding="utf-8") if page.exists() else ""
    new, found = re.subn(rf"<!-- {re.escape(name)} -->.*?<!-- /{re.escape(name)} -->", lambda _: block, old, flags=re.S)
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text(new if found else f"{old}\n{block}\n", encoding="utf-8")


def hardware() -> str:
    processor = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    processor = re.sub(r"\((R|TM)\)| Processor| CPU", "", processor)
    return (
        f"{processor}, {os.cpu_count()} cores, {platform.system()}; Python {platform.python_version()}, "
        f"NumPy {version('numpy')}, Numba {version('numba')}"
    )


@dataclasses.dataclass
class Page:
    """Where one command's results go. Each table is printed, and published with the command and the hardware."""

    folder: Path
    command: str

    def table(
        self, file: str, name: str, header: Sequence[object], rows: Iterable[Sequence[object]], note: str = ""
    ) -> None:
        text = f"{markdown_table(header, rows)}\n\n{note + ' ' if note else ''}`{self.command}` on {hardware()}."
        print(text, end="\n\n", flush=True)
        publish(self.folder / file, name, text)

    def picture(self, figure: Any, name: str) -> None:
        (self.folder / "images").mkdir(parents=True, exist_ok=True)
        save_figure(figure, self.folder / "images" / name)
