"""Hearing when the compiler runs."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any

from numba.core import event


class _FirstCompile(event.Listener):
    def __init__(self, call: Callable[[], Any]) -> None:
        self.waiting = [call]

    def on_start(self, _: Any) -> None:
        while self.waiting:
            self.waiting.pop()()

    def on_end(self, _: Any) -> None:
        pass


def on_first_compile(call: Callable[[], Any]) -> contextlib.AbstractContextManager[Any]:
    return event.install_listener("numba:compile", _FirstCompile(call))


class _Notice:
    is_due = True

    def __call__(self) -> None:
        if self.is_due:
            self.is_due = False
            print("Compiling ellafast's kernels. This happens once: they are cached.", file=sys.stderr, flush=True)


announce = _Notice()


def announce_on_a_terminal() -> None:
    with contextlib.suppress(AttributeError, OSError, ValueError):  # there is no such stream, or it is closed
        if sys.stderr.isatty():
            announce()


def time_compiler(report: Callable[[float], Any]) -> contextlib.AbstractContextManager[Any]:
    """On leaving, `report` is told the seconds spent on compiling kernels or loading them, if there were any."""
    return event.install_timer("numba:compiler_lock", report)
