"""Errors that callers may reasonably catch as either of two built-in kinds, and warnings."""

import itertools
import sys
import traceback
import warnings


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


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """A warning that points at the first line outside this package."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    inside = itertools.takewhile(lambda frame: frame.f_globals.get("__name__", "").split(".")[0] == "ellafast", frames)
    warnings.warn(message, category, stacklevel=1 + len(list(inside)))
