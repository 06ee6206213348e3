"""Errors that callers may reasonably catch as either of two built-in kinds, and warnings."""

import contextvars
import itertools
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Any

HeldWarning = tuple[str, type[Warning]]
_held: contextvars.ContextVar[list[HeldWarning] | None] = contextvars.ContextVar("held", default=None)


class NotFittedError(ValueError, AttributeError):
    pass


class UnknownTaskError(ValueError, KeyError):
    __str__ = ValueError.__str__


class TooLargeError(ValueError, MemoryError):
    pass


class InputTypeError(ValueError, TypeError):
    pass


def missing_extra(extra: str, error: ImportError, feature: str = "") -> ImportError:
    return ImportError(
        f"{feature or f'ellafast.{extra}'} needs the '{extra}' extra ({error}). "
        f'Install it with: pip install "ellafast[{extra}]", or in a clone: pip install ".[{extra}]"'
    )


def holding_warnings(held: list[HeldWarning], function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function, whose warnings go to this list. Other threads' do not."""
    context = contextvars.copy_context()
    context.run(_held.set, held)
    return context.run(function, *arguments)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """A warning that points at the first line outside this package."""
    if (held := _held.get()) is not None:
        return held.append((message, category))
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    inside = itertools.takewhile(lambda frame: frame.f_globals.get("__name__", "").split(".")[0] == "ellafast", frames)
    warnings.warn(message, category, stacklevel=1 + len(list(inside)))
