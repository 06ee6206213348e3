"""Where a shared path has stood on average."""

from ....._jit.interrupt import check_interrupt
from ....._jit.kernel import MatrixIn, Vector, kernel
from .shared import LATEST, PREVIOUS, WHAT
from .state import VALUE


@kernel
def average_paths(paths: MatrixIn, log: MatrixIn, out: Vector) -> None:
    """Over their latest step and their entries in the log. One that has not begun is at zero."""
    for p in range(len(paths)):
        entry, summed, count = int(paths[p, LATEST]), paths[p, VALUE], 1
        while entry:
            entry, summed, count = int(log[entry, PREVIOUS]), summed + log[entry, WHAT], count + 1
        out[p] = summed / count
        if p & 255 == 255:
            check_interrupt()
