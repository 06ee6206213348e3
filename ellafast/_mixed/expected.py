"""The kernels that most models come to, whatever their loss, in the order of `fit`, `predict` and `partial_fit`.

On an empty cache, other cores compile these. One that is missing here or needless only costs time.
"""

from .._linalg.cholesky import solve_cholesky
from .calibration.kernels import reduce
from .stream.kernels import forecasts, step
from .tasks.kernels import noise, read, skew, sums

EXPECTED = (
    *(sums.add_tasks, solve_cholesky, reduce.renew_basis, skew.measure_skew, reduce.renew_private),
    *(noise.weigh_noises, reduce.has_settled, skew.is_lopsided, reduce.rotate_basis),
    read.predict_scores,
    *(step.open_step, forecasts.judge, step.commit, step.close_step),
)
