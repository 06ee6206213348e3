"""The rows of a call, as kernels take them."""

from typing import NamedTuple

from .._jit.kernel import IntegersIn, MatrixIn, VectorIn, inline_kernel


class Batch(NamedTuple):
    X: MatrixIn
    y: VectorIn
    weights: VectorIn  # empty for ones
    order: IntegersIn  # the rows task by task, or empty if they stand so


@inline_kernel
def row_at(order: IntegersIn, position: int) -> int:
    return order[position] if len(order) else position
