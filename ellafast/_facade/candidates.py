"""What a model's `try_out` tells about tasks that it has not learned."""

from typing import NamedTuple

import numpy as np


class CandidateFit(NamedTuple):
    curvatures: np.ndarray  # each task's packed D
    codes: np.ndarray
    misfits: np.ndarray  # ‖θ - Ls‖²_D
    blocks: np.ndarray  # the model's A
    ridge: np.ndarray  # what is added to A's diagonal once one more task is learned
