"""Two numeric labels as 0 and 1. On a few hundred rows, each NumPy call would cost as much as this whole loop."""

from .._jit.kernel import Vector, kernel


@kernel
def encode_pair(labels: Vector, first: float, second: float) -> bool:
    """In place. False if there is a third label."""
    known = 0
    for i in range(len(labels)):
        known += (labels[i] == first) | (labels[i] == second)
        labels[i] = labels[i] == second
    return known == len(labels)
