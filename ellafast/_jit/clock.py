"""Stopwatch for the profiler. A model's clock is an empty array unless it is being profiled."""

import ctypes
import sys
import time
from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .kernel import Integers, inline_kernel

# Slots of a clock: the last reading, then the nanoseconds spent in each phase.
LAST, CHECKS, FIT, CODE, ACCUMULATE, SOLVE, CALIBRATE = range(7)

# The source of `time.perf_counter_ns`, so that readings in Python and in kernels compare.
_BY_POINTER = sys.version_info >= (3, 13)
_COUNTER = getattr(ctypes.pythonapi, "PyTime_PerfCounterRaw" if _BY_POINTER else "_PyTime_GetPerfCounter")
llvmlite.binding.add_symbol("ellafast_clock", ctypes.cast(_COUNTER, ctypes.c_void_p).value)


@intrinsic
def _now(typing_context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ticks = ir.IntType(64)
        kind = ir.FunctionType(ir.IntType(32), [ticks.as_pointer()]) if _BY_POINTER else ir.FunctionType(ticks, [])
        counter = cgutils.get_or_insert_function(builder.module, kind, "ellafast_clock")
        if not _BY_POINTER:
            return builder.call(counter, [])
        reading = cgutils.alloca_once(builder, ticks)
        builder.call(counter, [reading])
        return builder.load(reading)

    return types.int64(), generate


@inline_kernel
def lap(clock: Integers, phase: int) -> None:
    """Charge the time since the last reading to `phase`."""
    if len(clock):
        now = _now()
        clock[phase] += now - clock[LAST]
        clock[LAST] = now


def python_lap(clock: Integers, phase: int) -> None:
    """`lap` for the facade."""
    if len(clock):
        now = time.perf_counter_ns()
        clock[phase] += now - clock[LAST]
        clock[LAST] = now
