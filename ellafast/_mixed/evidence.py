"""The reduce of calibration: each part of the prior, from what one pass over the tasks found."""

import numpy as np
from scipy.special import digamma

from .._linalg.dense import unpack
from .._linalg.factor import invert
from .._linalg.solvers import fastest_solver, find_solver, task_work_size
from .._runtime.memory import scratch
from .families import Family
from .kernels.layout import DOF, RATE, RSS, STUCK, TELLING, THETA, Prior
from .kernels.posterior import LEAST_PSI
from .prior import MAX_TRUST, solve_basis, with_basis
from .scaling import NOTHING, mixed
from .shards import PassTotals

FEW_TASKS = 64  # up to here the uncertainty of m and L is worth a second sweep in each pass
_PSI_RANGE = (LEAST_PSI, 25.0)
_RATE_POWERS = np.linspace(0, 1, 6)
_WORTH = 2e-3  # degrees of freedom saved for each row, which is about the share of the loss
_SCEPTICISM = 20.0
_MIN_SIGNAL = 0.01  # a component stays while its signal-to-noise ratio in the average task exceeds this


def _summed(rows: np.ndarray) -> np.ndarray:
    """On few columns, many times as quick as `sum(axis=0)`."""
    return np.ones(len(rows)) @ rows


def _trigamma(x: np.ndarray) -> np.ndarray:
    """For x ≥ 1, to twelve digits. SciPy's takes a sixth of a narrow model's calibration."""
    inverse = 1 / (x + 10)
    series = np.polyval([5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6], square := inverse * inverse)
    shifted = np.arange(10.0)[:, None] + x
    return _summed(1 / (shifted * shifted)) + inverse + square * (0.5 + inverse * series)


def _scepticism(found: PassTotals) -> float:
    """A few rare events are easily taken for a pattern, so among sparse counts an effect must earn its size."""
    return _SCEPTICISM * (1 - found.states[:, TELLING].mean()) ** 2


def is_worth_shrinking(prior: Prior, found: PassTotals) -> bool:
    """Whether m's ridge buys accuracy, as when features are many for the rows. If not, it would only be a bias."""
    d = len(prior.psi)
    if d == 1 or (d <= 3 and len(found.states) > 1):  # Stein: nothing is gained under three slopes
        return False
    unpack(found.blocks[0], curvature := np.empty((d, d)))
    values = np.linalg.eigvalsh(curvature[:-1, :-1])
    saved = (prior.ridge[0, 0] / (prior.ridge[0, 0] + values[values > 1e-9 * values[-1]])).sum()
    return bool(saved > _WORTH * (found.weights @ found.states[:, TELLING]))


def update_basis(prior: Prior, found: PassTotals, shrinks_mean: bool) -> tuple[Prior, np.ndarray]:
    """New m, L and ridges, and which rows of the basis are worth keeping."""
    count, d, k, ridge = len(found.states), len(prior.psi), len(prior.basis) - 1, prior.ridge
    solver, basis = find_solver(fastest_solver(d, k + 1)), prior.basis.copy()
    work = scratch(solver.work_size(d, k + 1) + task_work_size(d, k))
    solve_basis(prior, found.blocks, found.b, basis, np.zeros(solver.memory_size(d, k + 1)), work)
    varies = prior.psi > 0
    covariances, curvature = np.empty((k + 1, d, d)), np.empty((d, d))
    unpack(found.blocks[0], curvature)
    for i, covariance in enumerate(covariances):
        unpack(found.blocks[i * (i + 3) // 2], covariance)
        covariance.flat[:: d + 1] += ridge[i] if i == 0 else np.where(varies, ridge[i], 1e30)
        invert(covariance, work)
    informed = np.maximum(1 - ridge * np.einsum("iaa->ia", covariances), 0)
    informed[1:] *= varies

    # Moving the codes' scale into L leaves the model as it is, and saves many passes. A component fitted to
    # few tasks is partly noise: its uncertainty adds informed / count to the code's precision.
    power = _summed(found.codes**2 + found.code_variances) / (count + informed[1:].sum(axis=1))
    if not shrinks_mean:  # and the same goes for moving their mean into m
        basis[0] += _summed(found.codes) / count @ basis[1:]
    basis[1:] *= np.sqrt(power)[:, None]
    covariances[1:] *= power[:, None, None]
    slopes, L = basis[0, :-1], basis[1:]
    on_mean = (informed[0, :-1].sum() + 0.5) / (slopes @ slopes + 0.25 / d) + _scepticism(found)
    ridges = np.append(
        on_mean if shrinks_mean else prior.traits.intercept_ridge,
        varies.sum() / ((L**2).sum(axis=1) + np.einsum("iaa->i", covariances[1:])),
    )
    keep = np.append(True, np.einsum("ia,ab,ib->i", L, curvature, L) / count > _MIN_SIGNAL)
    doubt = covariances.sum(axis=0) if count <= FEW_TASKS else NOTHING
    return with_basis(prior, basis, ridges)._replace(basis_covariance=doubt), keep


def private_variances(prior: Prior, found: PassTotals, taken: float) -> np.ndarray:
    """`taken` is how much of the intercepts' evidence other terms have used."""
    count, (power, informed) = len(found.states), _summed(found.evidence).reshape(2, -1)
    doubt = 1 / count**2  # keeps ψ near its start where a task or two cannot tell it from m
    pool = 0.5 + 30 / count  # few tasks cannot tell the slopes' variances apart, so they lean on a common one
    informed[-1] = max(informed[-1] - taken, 0.1 * informed[-1])
    informed += _scepticism(found) * np.sqrt(prior.psi) * np.append(np.ones(len(power) - 1), 0.25)
    common = (power[:-1].sum() + doubt / len(power)) / (informed[:-1].sum() + doubt)
    slopes = (power[:-1] + pool * common) / (informed[:-1] + pool)
    return np.clip(np.append(slopes, (power[-1] + doubt / 2) / (informed[-1] + doubt)), *_PSI_RANGE) * (prior.psi > 0)


def noise_coupling(prior: Prior, found: PassTotals) -> float:
    """One scoring step on whether noisier tasks also stray further: at 1, a task is a scaled copy of the others."""
    z, (power, informed) = (
        np.log(found.noises / prior.typical_noise),
        found.evidence.reshape(len(found.noises), 2, -1).swapaxes(0, 1),
    )
    seen, expected = power @ (1 / np.maximum(prior.psi, LEAST_PSI)), _summed(informed.T)
    seen *= expected.sum() / (seen.sum() + 1e-100)  # the overall level is ψ's business
    # A task's noise comes from the same residuals as its ε. Averaging over its uncertainty takes off about twice
    # this, which overshoots where the noise is well pooled.
    settled = _summed((informed**2).T) / (expected + 1e-100)
    unsure = 1 / (found.states[:, DOF] + prior.trust) * (1 - (1 - prior.coupling) * settled)
    score = (z * (seen - expected) - unsure * seen).sum() - 8 * (prior.coupling - 0.5)
    return float(min(max(prior.coupling + score / ((z**2 * (seen + expected)).sum() / 2 + 8), 0.0), 1.0))


def _with_rate_power(prior: Prior, states: np.ndarray) -> tuple[Prior, np.ndarray]:
    """Whether larger counts are also more dispersed, as under a negative binomial. Gives each task's factor too."""
    rss, dof, logs = states[:, RSS], states[:, DOF], np.log(np.maximum(states[:, RATE], 1e-100))
    middle = (states[:, TELLING] * dof) @ logs / (states[:, TELLING] @ dof + 1e-100)
    factors = np.exp(np.clip(_RATE_POWERS[:, None] * (logs - middle), -50, 50))
    noises = np.maximum(
        factors * ((rss / factors) @ states[:, TELLING] / (states[:, TELLING] @ dof + 1e-100))[:, None], 1.0
    )
    best = np.argmin((dof * np.log(noises) + rss / noises) @ states[:, TELLING] + 6 * np.sqrt(_RATE_POWERS))
    prior = prior._replace(typical_rate=float(np.exp(middle)), rate_power=float(_RATE_POWERS[best]))
    return prior, np.maximum(factors[best], 1 / prior.typical_noise) if best else factors[0]


def update_noise(prior: Prior, family: Family, states: np.ndarray) -> Prior:
    if not states[:, STUCK].all():  # a closed store or a dead sensor says nothing of the others' noise
        states = states[states[:, STUCK] == 0]
    dof, rss, trust = states[:, DOF], states[:, RSS], MAX_TRUST
    if prior.traits.variance_slope:
        prior, factors = _with_rate_power(prior, states)
        rss = rss / factors
    typical, rss = family.pool_noise(rss, dof, prior.typical_noise)
    pooled_dof, rss, dof = dof.sum(), rss * states[:, TELLING], dof * states[:, TELLING]
    usable = (dof > 2) & (rss > 1e-8 * prior.typical_noise)
    if usable.sum() >= 2:  # DerSimonian and Laird's estimate of how far the true log variances spread
        half = dof[usable] / 2
        logs, weights = np.log(rss[usable] / 2) - digamma(half), 1 / _trigamma(half)
        excess = (weights * (logs - (weights * logs).sum() / weights.sum()) ** 2).sum() - (len(half) - 1)
        room = weights.sum() - (weights**2).sum() / weights.sum()
        if excess > room * 2 / MAX_TRUST > 0:
            typical, trust = np.exp(logs.mean()), 2 * room / excess
    return prior._replace(typical_noise=float(max(typical, 1e-10)), trust=float(trust), pooled_dof=float(pooled_dof))


def start_basis(prior: Prior, family: Family, states: np.ndarray, most: int) -> Prior:
    """L from the leading directions of the tasks' scatter about m."""
    count, varies = len(states), prior.psi > 0
    d = int(varies.sum())
    k = min(most, d, count // 2)
    if k == 0:
        return prior
    gaps = (mixed(states[:, THETA:], prior.scaling) - prior.basis[0]) * varies
    variances, directions = np.linalg.eigh(gaps.T @ gaps / count)
    variances = np.maximum(variances[::-1][:k], 1e-12)
    L = directions.T[::-1][:k] * np.sqrt(variances)[:, None] * varies
    prior = prior._replace(psi=np.maximum(prior.psi * family.psi_kept, LEAST_PSI) * varies)
    return with_basis(prior, np.vstack([prior.basis, L]), np.append(prior.ridge[:, 0], d / variances))


def _turn(prior: Prior, R: np.ndarray) -> Prior:
    """The prior on the components that R's columns combine."""
    basis, ridges = R.T @ prior.basis[1:], 1 / ((1 / prior.ridge[1:, 0]) @ R**2)
    return with_basis(prior, np.vstack([prior.basis[0], basis]), np.append(prior.ridge[0, 0], ridges))


def tidy_basis(prior: Prior, found: PassTotals) -> Prior:
    """Drop the directions that only repeat others, and rotate the rest by varimax. The largest comes first.

    Varimax gives the same model, with codes as near to sparse as a rotation makes them.
    """
    curvature, codes = np.empty((len(prior.psi),) * 2), found.codes
    unpack(found.blocks[0], curvature)
    signals, directions = np.linalg.eigh(prior.basis[1:] @ curvature @ prior.basis[1:].T / len(codes))
    if signals[0] <= _MIN_SIGNAL:
        kept = directions[:, signals > _MIN_SIGNAL]
        prior, codes = _turn(prior, kept), codes @ kept
    R = np.eye(codes.shape[1])
    for _ in range(100 if len(R) > 1 else 0):
        turned, earlier = codes @ R, R
        squares = turned * turned
        left, _, right = np.linalg.svd(codes.T @ (turned * (squares - _summed(squares) / len(codes))))
        R = left @ right
        if np.abs(R - earlier).max() < 1e-5:
            break
    L = R.T @ prior.basis[1:]
    signs = np.where(L.max(axis=1) < -L.min(axis=1), -1.0, 1.0)
    return _turn(prior, (R * signs)[:, np.argsort(-(L**2).sum(axis=1), kind="stable")])
