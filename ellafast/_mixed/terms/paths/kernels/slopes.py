"""A task's filter is linear in its columns, so it can follow a change of slopes that all its rows share."""

from ....._jit.kernel import IntegersIn, MatrixIn, Vector, kernel
from ....._jit.workspace import take
from ....._linalg.dense import add_scaled, dot, triangle
from ....._linalg.lanes import multiply_packed
from ....._store.records import HEADER
from .read import Timelines
from .state import open_filter


@kernel
def lower_targets(lines: Timelines, slots: IntegersIn, slopes: MatrixIn, work: Vector) -> None:
    """As if each task's targets had always been lower by its row of `slopes` times its centred features and a one."""
    n, d = len(lines.own.bank.rates), slopes.shape[1]
    pull, work = take(work, d)
    for t in range(len(slots)):
        M, moments = open_filter(lines.own.table[slots[t]], n, d + 2)[0], lines.whitened[slots[t], HEADER:]
        of_y, of_mark = moments[triangle(d) :], moments[triangle(d + 1) :]
        for i in range(n):
            M[i, n + d] -= dot(slopes[t], M[i, n:])
        multiply_packed(moments[: triangle(d)], slopes[t], pull)
        of_y[d] += dot(slopes[t], pull) - 2.0 * dot(slopes[t], of_y)
        add_scaled(-1.0, pull, of_y)
        of_mark[d] -= dot(slopes[t], of_mark)
