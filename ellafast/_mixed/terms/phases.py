"""The terms' slots in the profiler's clock. They follow those that every model has."""

from ..._jit.clock import CALIBRATE

GROUPINGS, TREES, TIME = range(CALIBRATE + 1, END := CALIBRATE + 4)
OF_TERM = {"levels": GROUPINGS, "trees": TREES, "paths": TIME}
