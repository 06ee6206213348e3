"""The reduce of calibration: each part of the prior, from what one pass over the tasks found."""

import math

import numpy as np
from scipy.linalg.lapack import dsyevd

from ..._jit.kernel import unchecked
from ..._linalg.dense import unpack
from ..._runtime.memory import own_scratch
from ..families import Family
from ..layout import GAIN, LEFT, MORE, NOTHING, SIZE, TELLING, THETA, Prior
from ..tasks.effects import solve_basis, solver_sizes
from ..tasks.kernels import noise, skew
from ..tasks.kernels.posterior import LEAST_PSI
from ..tasks.prior import with_components
from ..tasks.shards import PassTotals
from ..tasks.units import mixed, unmixed
from .kernels import reduce

FEW_TASKS = 64  # up to here the uncertainty of m and L is worth a second sweep in each pass
_WORTH = 2e-3  # degrees of freedom saved for each row, which is about the share of the loss
_SCEPTICISM = 20.0
_REACH = 1.5  # of the longest step, that a pass may move m by
_BALANCED = 0.02  # of the standard deviation of the total


def _eigh(M: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """NumPy's wrapper takes longer than a small decomposition."""
    values, vectors, failed = dsyevd(M, lower=1)
    return np.linalg.eigh(M) if failed else (values, vectors)


def _scepticism(prior: Prior, found: PassTotals) -> float:
    """A few rare events are easily taken for a pattern, so among sparse counts an effect must earn its size."""
    telling = prior.skew.telling * found.states[:, TELLING].mean() if prior.traits.variance_slope else 1.0
    return _SCEPTICISM * (1 - telling) ** 2


def may_shrink(d: int, tasks: int) -> bool:
    """By Stein, nothing is gained under three slopes."""
    return d > 3 or (d > 1 and tasks == 1)


def is_worth_shrinking(prior: Prior, found: PassTotals, weights: np.ndarray) -> bool:
    """Whether m's ridge buys accuracy, as when features are many for the rows. If not, it would only be a bias."""
    d = len(prior.psi)
    unpack(found.blocks[0], curvature := np.empty((d, d)))
    values = np.linalg.eigvalsh(curvature[:-1, :-1])
    saved = (prior.ridge[0, 0] / (prior.ridge[0, 0] + values[values > 1e-9 * values[-1]])).sum()
    return bool(saved > _WORTH * (weights @ found.states[:, TELLING]))


def _solved(prior: Prior, found: PassTotals) -> np.ndarray:
    basis, (memory_size, work_size) = prior.basis.copy(), solver_sizes(*prior.basis.shape[::-1])
    solve_basis(prior, found.blocks, found.b, basis, np.zeros(memory_size), own_scratch(work_size))
    if prior.traits.turns_straight:
        move = basis[0] - prior.basis[0]
        if (length := np.abs(move).max() / (_REACH * prior.traits.longest_step)) > 1:
            basis[0] = prior.basis[0] + move / length
    return basis


def update_basis(prior: Prior, found: PassTotals, shrinks_mean: bool) -> tuple[Prior, np.ndarray | None]:
    """New m, L and ridges; and unless all are, which rows of the basis are worth keeping."""
    (rows, d), basis = prior.basis.shape, _solved(prior, found)
    work = own_scratch(solver_sizes(d, rows)[1])
    ridge, doubt = np.empty((rows, d)), np.empty((d, d)) if len(found.states) <= FEW_TASKS else NOTHING
    new = basis, ridge, doubt, (signals := np.empty(rows))
    kept = unchecked(reduce.renew_basis)(
        found.blocks, found.moments, prior, shrinks_mean, _scepticism(prior, found), new, work
    )
    prior = prior._replace(basis=basis, ridge=ridge, basis_covariance=doubt)
    return prior, None if kept == rows else signals > reduce.MIN_SIGNAL


def update_skew(prior: Prior, found: PassTotals, measures: bool) -> Prior:
    """The tilt; and if it `measures`, how skewed y is."""
    own, states, noises = prior.skew, found.states, found.noises
    if prior.traits.waves >= 0:  # it is told from the tasks' means, which a path leaves none of
        return prior
    if measures:
        telling, trust = unchecked(skew.measure_skew)(states, noises, prior, own_scratch(3 * len(noises) + 256))
        own = own._replace(telling=telling, least_trust=trust) if trust or own.least_trust else own
    if not prior.traits.is_quadratic:  # half a step, since the states follow a pass late
        own = own._replace(tilt=(own.tilt + unchecked(skew.renew_tilt)(states, noises, prior)) / 2)
    elif own.least_trust:
        own = own._replace(tilt=unchecked(skew.renew_tilt)(states, noises, prior))
    elif own.tilt:
        own = own._replace(tilt=0.0)
    return prior if own is prior.skew else prior._replace(skew=own)


def rebalance(prior: Prior, found: PassTotals) -> Prior:
    """Half a step of the tilt, since m follows it a pass late."""
    tilt = (prior.skew.tilt + unchecked(skew.renew_tilt)(found.states, found.noises, prior)) / 2
    return prior._replace(basis=_solved(prior, found), skew=prior.skew._replace(tilt=tilt))


def is_balanced(found: PassTotals) -> bool:
    left, size, gain, more = found.states[:, [LEFT, SIZE, GAIN, MORE]].T
    return abs(gain @ left + more.sum()) < _BALANCED * math.sqrt((gain * gain * size) @ found.noises)


def for_newcomers(prior: Prior, found: PassTotals) -> Prior:
    """Where larger tasks are noisier, m lies among the small ones. A task never seen is expected to be average."""
    lift = found.states[:, THETA:].mean(axis=0) - unmixed(prior.basis[0], prior.scaling)
    return prior._replace(
        skew=prior.skew._replace(lift=lift, loudness=float(found.noises.mean() / prior.typical_noise))
    )


def update_variances(prior: Prior, family: Family, found: PassTotals, taken: float, moves_psi: bool) -> Prior:
    """ψ, the coupling and the noise. `taken` is how much of the intercepts' evidence other terms have used."""
    psi, coupling, evidence = prior.psi, prior.coupling, (found.states, found.noises, found.evidence)
    if moves_psi:
        psi, work = np.empty(len(psi)), own_scratch(32 * len(psi) + 64)
        coupling = unchecked(reduce.renew_private)(evidence, prior, _scepticism(prior, found), taken, psi, work)
        coupling = coupling if family.first_coupling else 0.0
    typical, trust, dof = prior.typical_noise, prior.trust, prior.pooled_dof
    if family.has_noise:
        prior, states = family.renew_noise_law(prior, found.states)
        rss, dof, middle, trust = unchecked(noise.weigh_noises)(states, found.noises, prior, own_scratch(256))
        pooled = family.pool_noise(rss, dof, prior)
        trust = trust and min(max(trust, prior.skew.least_trust), noise.MAX_TRUST)
        if trust and prior.skew.telling < 0.5:  # logs of such variances are a rough guide, but their mean is sound
            middle = min(max(middle, pooled * math.exp(-1 / trust)), pooled)
        typical, trust = max(middle or pooled, prior.traits.least_noise), trust or noise.MAX_TRUST
    return prior._replace(psi=psi, typical_noise=typical, trust=trust, coupling=coupling, pooled_dof=dof)


def start_basis(prior: Prior, family: Family, states: np.ndarray, most: int) -> Prior:
    """L from the leading directions of the tasks' scatter about m."""
    count, varies = len(states), np.sign(prior.psi)
    d = int(np.count_nonzero(varies))
    k = min(most, d, count // 2)
    if k == 0:
        return prior
    gaps = (mixed(states[:, THETA:], prior.scaling) - prior.basis[0]) * varies
    variances, directions = _eigh(gaps.T @ gaps / count)
    variances = np.maximum(variances[: -k - 1 : -1], 1e-12)
    L = directions.T[: -k - 1 : -1] * np.sqrt(variances)[:, None] * varies
    prior = prior._replace(psi=np.maximum(prior.psi * family.psi_kept, LEAST_PSI) * varies)
    return with_components(prior, L, d / variances)


def tidy_basis(prior: Prior, blocks: np.ndarray, codes: np.ndarray) -> Prior:
    """Drop the directions that only repeat others, and rotate the rest by varimax. The largest comes first.

    Varimax gives the same model, with codes as near to sparse as a rotation makes them.
    """
    unpack(blocks[0], curvature := np.empty((len(prior.psi),) * 2))
    signals, directions = _eigh(prior.basis[1:] @ curvature @ prior.basis[1:].T / len(codes))
    if signals[0] <= reduce.MIN_SIGNAL:
        kept = directions[:, signals > reduce.MIN_SIGNAL]
        ridges = 1 / ((1 / prior.ridge[1:, 0]) @ kept**2)
        prior, codes = with_components(prior, kept.T @ prior.basis[1:], ridges), codes @ kept
    basis, ridge = prior.basis.copy(), prior.ridge.copy()
    unchecked(reduce.rotate_basis)(codes.T.copy(), prior, basis, ridge, own_scratch(3 * basis.size + 32))
    return prior._replace(basis=basis, ridge=ridge)
