"""Every task's posterior, as tables."""

from .._jit.interrupt import check_interrupt
from .._jit.kernel import IntegersIn, Matrix, Vector, kernel
from .._jit.workspace import flat, take
from .._linalg.dense import copy
from .._mixed.layout import Prior
from .._mixed.tasks.kernels.posterior import add_covariance, follow_intercept, take_posterior
from .._mixed.tasks.kernels.read import find_task


@kernel
def tabulate_tasks(
    slots: IntegersIn, summaries: Matrix, prior: Prior, thetas: Matrix, follows: Matrix, doubts: Matrix, work: Vector
) -> None:
    """Each θ; and unless they are empty, how it follows the population's intercept, and its covariance, flat."""
    post, work = take_posterior(work, len(prior.psi), len(prior.basis) - 1)
    unseen, work = take(work, summaries.shape[1])
    for t in range(len(slots)):
        own = summaries[slots[t]] if find_task(slots[t], summaries, unseen, prior, post, work) else unseen
        copy(post.theta, thetas[t])
        if len(follows) + len(doubts):
            add_covariance(own, prior, post, work)
        if len(follows):
            follow_intercept(own, prior, post, follows[t], work)
        if len(doubts):
            copy(flat(post.covariance), doubts[t])
        if t & 255 == 255:
            check_interrupt()
