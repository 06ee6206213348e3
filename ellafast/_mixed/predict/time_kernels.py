"""The score of one row under a clock."""

from ..._input.clock_kernels import add_waves, step_at
from ..._jit.kernel import Matrix, MatrixIn, Vector, kernel
from ..._jit.shelf import shelving
from ..._jit.workspace import flat, take_matrix
from ..._linalg.dense import copy
from ..terms.paths.kernels.read import Timelines, score_in_time
from ..terms.paths.kernels.shared import Shared, Tier
from ..terms.paths.kernels.state import STEP
from .kernels import scoring_on

_put_lines, _lines_on = shelving(Timelines)


@kernel
def shelve_lines(shelf: Vector, lines: Timelines) -> None:
    _put_lines(shelf, lines)


@kernel
def score_ahead(
    X: MatrixIn, levels: MatrixIn, tables: tuple[Matrix, Matrix, Matrix, Matrix, Matrix], shelves: Matrix
) -> bool:
    """As `score_row`, and False too for a row behind its task. X may lack its waves.

    The shelves have the scoring and the lines. Their `tables` move as they grow, so they come with each call: the
    tasks' summaries and filters, and then the three of `Shared`.
    """
    (groups, prior, fences, out, _, work), put = scoring_on(shelves[0]), _lines_on(shelves[1])
    (summaries, filters, of_all, of_levels, log), dial, slot = tables, put.shared.dial, groups.slots[0]
    shared = Shared(dial, Tier(put.shared.everyone.bank, of_all), Tier(put.shared.levels.bank, of_levels), log)
    lines = Timelines(Tier(put.own.bank, filters), filters[:0], shared, put.dispersion, put.tilt)
    features, work = take_matrix(work, 1, len(prior.psi) - 1)
    width = features.size - prior.traits.waves
    if X.size == features.size:
        copy(X[0], flat(features))
    else:
        add_waves(dial, X, width, features)
    if slot >= 0 and step_at(dial, X[0, width - 1]) < filters[slot, STEP]:
        return False
    return score_in_time((features, levels, X[:0]), groups, summaries, prior, fences, lines, out, filters[:0], work)
