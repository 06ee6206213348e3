"""The settings that a user may change between calls."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._input.checks import NO_INTEGERS


class Options(NamedTuple):
    max_components: int
    auto_refine: bool
    threads: int
    progress: Callable[[], contextlib.AbstractContextManager[Callable[[float], Any]]]
    exclusively: Callable[..., Any]  # calls a function with its arguments while no reader may look at the model
    clock: np.ndarray = NO_INTEGERS
    may_calibrate: bool = True  # or else `partial_fit` raises `CalibrationDue` to its caller
