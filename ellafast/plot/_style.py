"""Axes, legends, and users' text as they typed it."""

from collections.abc import Sequence
from typing import Any

from .._tools.figures import new_axes

MOST_NAMES = 40
MOST_MARKS = 400
AS_TYPED = {"parse_math": False, "usetex": False}


def axes(ax: Any, rows: int = 0, width: float = 6) -> Any:
    if ax is not None and not hasattr(ax, "plot"):
        raise TypeError(f"ax must be Matplotlib axes or None, not a {type(ax).__name__}")
    return new_axes(width=width, height=max(3.8, 1.2 + 0.19 * rows))[1][0] if ax is None else ax


def short(name: Any) -> str:
    return text if len(text := str(name)) <= 40 else f"{text[:24]}…{text[-15:]}"


def name_rows(ax: Any, names: Sequence[Any]) -> None:
    ax.set_yticks(range(len(names)), list(map(short, names)), fontsize=8 if len(names) > 15 else 10, **AS_TYPED)


def legend(ax: Any, entries: Sequence[tuple[Any, str]], **place: Any) -> None:
    """Beside the axes by default. Texts are set last, since Matplotlib drops one that starts with an underscore."""
    place = place or {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    box = ax.legend([handle for handle, _ in entries], ["-"] * len(entries), fontsize=9, **place)
    for shown, (_, text) in zip(box.get_texts(), entries):
        shown.set(text=text, **AS_TYPED)
