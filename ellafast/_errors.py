"""Errors that callers may reasonably catch as either of two built-in kinds."""


class NotFittedError(ValueError, AttributeError):
    pass


class UnknownTaskError(ValueError, KeyError):
    __str__ = ValueError.__str__


class TooLargeError(ValueError, MemoryError):
    pass


class InputTypeError(ValueError, TypeError):
    pass


def missing_extra(extra: str, error: ImportError) -> ImportError:
    return ImportError(
        f"ellafast.{extra} needs the '{extra}' extra ({error}). Install it with: pip install \"ellafast[{extra}]\", "
        f'or in a clone: pip install ".[{extra}]"'
    )
