"""The mean over tasks of the area under the ROC curve."""

import numpy as np

from ..._jit.kernel import IntegersIn, Matrix, VectorIn, kernel

_SCORE, _TIED_POSITIVE, _TIED_NEGATIVE, _POSITIVE, _NEGATIVE, _WINS = range(_WIDTH := 6)


@kernel
def _count_wins(
    order: IntegersIn, scores: VectorIn, y: VectorIn, weights: VectorIn, slots: IntegersIn, tallies: Matrix
) -> None:
    """Each task's weight of pairs that are ranked right, from one pass over the rows by rising score."""
    for i in order:
        tally = tallies[slots[i]]
        if scores[i] != tally[_SCORE]:
            tally[_SCORE], tally[_TIED_POSITIVE], tally[_TIED_NEGATIVE] = scores[i], 0.0, 0.0
        positive, negative = weights[i] * y[i], weights[i] * (1.0 - y[i])
        tally[_WINS] += positive * (tally[_NEGATIVE] - 0.5 * tally[_TIED_NEGATIVE])
        tally[_WINS] += 0.5 * negative * tally[_TIED_POSITIVE]
        tally[_POSITIVE] += positive
        tally[_NEGATIVE] += negative
        tally[_TIED_POSITIVE] += positive
        tally[_TIED_NEGATIVE] += negative


def mean_auc(scores: np.ndarray, y: np.ndarray, weights: np.ndarray, slots: np.ndarray, tasks: int) -> float:
    """Over the tasks that show both classes, 0 and 1. Ties count half."""
    tallies = np.zeros((tasks, _WIDTH))
    _count_wins(np.argsort(scores).astype(np.int64, copy=False), scores, y, weights, slots, tallies)
    pairs = tallies[:, _POSITIVE] * tallies[:, _NEGATIVE]
    return float(np.mean(tallies[pairs > 0, _WINS] / pairs[pairs > 0]))
