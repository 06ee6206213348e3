"""How a task gives way when the level that holds all its rows has moved since its summary was made.

`rises` are as `Slopes.rises` gives them.
"""

from ...._jit.interrupt import check_interrupt
from ...._jit.kernel import IntegersIn, Matrix, MatrixIn, Vector, VectorIn, kernel
from ...._jit.workspace import take, take_matrix
from ...._linalg.dense import add_scaled, combine_rows, copy, dot, fill, largest, multiply_vector, triangle
from ...layout import TAU, Prior, open_stand_in
from ...tasks.kernels.posterior import Posterior, find_mean, find_posterior, take_posterior
from ...tasks.kernels.rows import standardise
from .table_kernels import CENTRE, FEATURE, SCALE


@kernel
def _absorb(own: Vector, prior: Prior, post: Posterior, rise: VectorIn, out: Vector, work: Vector) -> None:
    """After `find_mean`: by how much θ falls if all the task's offsets rise so. That is (τψ + LLᵀ)W times it."""
    LD = post.projected[1:]
    long, work = take_matrix(work, 2, len(out))
    short, work = take_matrix(work, 2, len(LD))
    pull, fall, code = long[0], long[1], short[1]
    multiply_vector(post.precision, rise, pull)
    multiply_vector(LD, rise, short[0])
    multiply_vector(post.code_covariance, short[0], code)
    fill(fall, 0.0)
    for i in range(len(code)):
        add_scaled(-code[i], LD[i], pull)
        add_scaled(code[i], prior.basis[i + 1], fall)
    for a in range(len(out)):
        fall[a] += own[TAU] * prior.psi[a] * pull[a]
    if len(prior.scaling.mixing):
        combine_rows(fall, prior.scaling.mixing, out)
    else:
        copy(fall, out)


@kernel
def follow_homes(
    summaries: Matrix, prior: Prior, rises: MatrixIn, risen: MatrixIn, thetas: Matrix, work: Vector
) -> None:
    """Move each θ as it would go if the offsets of all its task's rows had `risen` by so much of each rise."""
    d = len(prior.psi)
    post, work = take_posterior(work, d, len(prior.basis) - 1)
    rise, work = take(work, d)
    fall, work = take(work, d)
    for t in range(len(thetas)):
        if largest(risen[t]):
            find_mean(summaries[t], prior, post, work)
            combine_rows(risen[t], rises, rise)
            _absorb(summaries[t], prior, post, rise, fall, work)
            add_scaled(-1.0, fall, thetas[t])
        if t & 255 == 255:
            check_interrupt()


@kernel
def find_absorbed(
    X: MatrixIn,
    tasks: tuple[IntegersIn, IntegersIn],
    homes: tuple[MatrixIn, int],
    summaries: Matrix,
    prior: Prior,
    rises: MatrixIn,
    out: Matrix,
    work: Vector,
) -> None:
    """What each row's own score would lose by each rise. Rows of tasks with no home are left as they are.

    X has their features, or else all that a standardised θ is multiplied by.
    `tasks` has their slots, one a row or one for all, and the rows task by task. `homes` ends in the groupings.
    """
    (slots, order), (table, count), d, latest = tasks, homes, len(prior.psi), -1
    post, work = take_posterior(work, d, len(prior.basis) - 1)
    falls, work = take_matrix(work, len(rises), d)
    z, work = take(work, d)
    for position in range(len(X)):
        r, has_home = order[position] if len(order) else position, False
        slot = slots[min(r, len(slots) - 1)]
        for g in range(count if slot >= 0 else 0):
            has_home |= table[slot, g] > 0.0
        if has_home:
            if slot != latest:
                find_mean(summaries[slot], prior, post, work)
                for q in range(len(rises)):
                    _absorb(summaries[slot], prior, post, rises[q], falls[q], work)
            latest = slot
            if X.shape[1] == d:
                copy(X[r], z)
            else:
                standardise(X, r, prior.scaling, z)
            for q in range(len(rises)):
                out[r, q] = dot(z, falls[q])
        if position & 255 == 255:
            check_interrupt()


@kernel
def inform_homes(summaries: Matrix, prior: Prior, rises: MatrixIn, out: Matrix, work: Vector) -> None:
    """What each task tells of the rises, with all of its own integrated out: its pulls, and then their precision."""
    d, width = len(prior.psi), len(rises)
    post, work = take_posterior(work, d, len(prior.basis) - 1)
    along, work = take(work, d)
    for t in range(len(summaries)):
        find_posterior(summaries[t], prior, post, True, work)
        multiply_vector(rises, post.pull, out[t, :width])
        for q in range(width):
            multiply_vector(post.precision, rises[q], along)
            multiply_vector(rises, along, out[t, (q + 1) * width : (q + 2) * width])
        if t & 255 == 255:
            check_interrupt()


@kernel
def find_tilts(stand_ins: Matrix, frame: MatrixIn, risen: MatrixIn, out: Matrix) -> None:
    """Add what each stand-in's h loses, when the slopes in its rows' offsets have `risen` so."""
    p = out.shape[1] - 1
    for t in range(len(out)):
        old = open_stand_in(stand_ins[t], p)
        for q in range(frame.shape[1]):
            a, slope = int(frame[FEATURE, q]), risen[t, q + 1] * frame[SCALE, q]
            along, shift = slope / old.scale[a] if old.scale[a] else 0.0, slope * (old.centre[a] - frame[CENTRE, q])
            for b in range(p + 1):
                out[t, b] += along * old.H[triangle(max(a, b)) + min(a, b)] + shift * old.H[triangle(p) + b]
