"""The linear base learner: a task is its moments."""

from ..._input.batch import Batch
from ..._jit.kernel import Integers, Matrix, Vector, VectorIn, kernel
from ..._jit.workspace import take
from ..._runtime.status import NOT_FINITE, OK
from ..._store.moments import add_rows
from ..._store.records import WEIGHT
from .state import D_SIZE, RIDGE
from .summary import single_task_fit


@kernel
def summarize_linear(
    record: Vector,
    batch: Batch,
    span: tuple[int, int],
    decay: float,
    settings: VectorIn,
    arena: Matrix,
    extent: Integers,
    place: int,
    work: Vector,
) -> int:
    """Take a span of rows into a record. It stores no rows, so it leaves the arena alone."""
    record[WEIGHT] *= decay
    if not add_rows(record, batch, span[0], span[1], work):
        return NOT_FINITE
    if settings[RIDGE] > 0.0:
        return OK
    theta, work = take(work, int(settings[D_SIZE]))
    return single_task_fit(record, settings, theta, work)
