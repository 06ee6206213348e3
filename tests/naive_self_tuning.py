"""The self-tuning model in plain NumPy, one task at a time: the oracle for the calibration kernels.

    θ = m + L·s + ε,    s ~ N(0, I),    ε ~ N(0, τ·diag ψ)

Tasks are (X, y, weight), already standardised, with a last column of ones. A weight counts as that many rows.
Each pass maps over the tasks and adds up small sums; `TaskState` is all that a task carries to the next pass.
"""

from dataclasses import dataclass, fields, replace

import numpy as np
from scipy import stats
from scipy.special import digamma, expit, polygamma

from tests import naive_skew

PASSES = 15
BASIS_PASS = 2  # the pass after which L is started; before it, tasks share only m
MEAN_PASS = 8  # the pass that decides whether m stays shrunk
SKEW_PASSES = (1, 3, 8)  # those that measure how skewed y is
FEW_TASKS = 64  # up to here the uncertainty of m and L is worth a second sweep in each pass
MAX_ROUNDS = 20  # of the streaming step
MAX_TRUST = 30.0  # most rows' worth of trust in the typical noise
MIN_NOISE = 1e-10
PSI_RANGE = (1e-8, 25.0)
MIN_SIGNAL = 0.01  # a column of L stays while its signal-to-noise ratio in the average task exceeds this
INTERCEPT_RIDGE = {"gaussian": 0.01, "logistic": 0.16, "poisson": 0.01}


@dataclass(frozen=True)
class Prior:
    family: str
    mean: np.ndarray  # (d,) m
    basis: np.ndarray  # (d, k) L
    psi: np.ndarray  # (d,)
    ridges: np.ndarray  # (k + 1,) on the slopes of m, then on each column of L
    typical: float  # log noise ~ N(log typical, 2 / trust); for counts, noise is the dispersion
    trust: float = MAX_TRUST
    coupling: float = 0.0  # τ = (noise / typical) ** coupling
    pooled_dof: float = 0.0  # residual degrees of freedom of all tasks together
    shared_cov: np.ndarray | None = None  # (d, d) uncertainty of m + L·s at a known code; only with few tasks
    origin: float = 0.0  # counts: the log of their mean, which is added to every score
    typical_rate: float = 1.0  # counts: the typical noise holds at this rate, and grows with the following power of it
    rate_power: float = 0.0
    edges: tuple = (0.0,)  # the least y and, for squared error, the greatest
    telling: float = 1.0  # what a degree of freedom of a skewed y is worth for the noise
    least_trust: float = 0.0  # zero unless y is skewed
    tilt: float = 0.0  # every task's mean is taken to be higher by this many of its standard errors


@dataclass(frozen=True)
class TaskState:
    theta: np.ndarray  # where the likelihood is expanded
    rss: float = 0.0  # residual sum of squares; Pearson's for counts
    dof: float = 0.0  # residual degrees of freedom
    blur: float = 0.0  # logistic: posterior variance of x·θ, averaged over the rows
    rate: float = 0.0  # counts: their fitted mean
    telling: float = 1.0  # counts: what a degree of freedom is worth for the noise, beside one of normal residuals
    stuck: bool = False  # five or more rows, all with the same y
    scatter: float = 0.0  # the squares of y about its mean
    left: float = 0.0  # the sum of the residuals
    size: float = 0.0  # the curvature in the intercept, at unit noise
    mean: float = 0.0  # of y
    lever: float = 0.0  # the share of one row in that mean
    shrink: float = 0.0  # how far the fitted mean follows the population's


def side_by_side(states):
    return TaskState(*(np.array([getattr(state, field.name) for state in states]) for field in fields(TaskState)))


@dataclass(frozen=True)
class Summary:
    """The log-likelihood h·θ − θᵀHθ/2, and the same in m + L·s as (D, g), with ε integrated out."""

    H: np.ndarray
    h: np.ndarray
    D: np.ndarray
    g: np.ndarray
    noise: float
    tau: float


@dataclass(frozen=True)
class Posterior:
    code: np.ndarray
    code_cov: np.ndarray
    private: np.ndarray  # ε
    informed: np.ndarray  # (d,) the share of each ε's prior variance that the rows removed
    theta: np.ndarray
    cov: np.ndarray


# One task


def first_state(task, prior):
    """Zero slopes and the task's own level, so that even huge counts start near their answer."""
    X, y, weight = task
    theta, total, rows = np.zeros(X.shape[1]), weight @ y, weight.sum()
    if prior.family == "logistic":
        theta[-1] = np.log((total + 0.5) / (rows - total + 0.5))
    elif prior.family == "poisson":
        theta[-1] = np.log((total / prior.typical + 0.5) / (rows * np.exp(prior.origin) / prior.typical + 0.5))
    stuck = prior.family == "gaussian" and rows >= 5 and np.ptp(y) == 0
    return TaskState(theta, stuck=stuck, scatter=weight @ (y - total / rows) ** 2)


def residuals(state, prior):
    """Their squares, their freedom, and what that is worth. However long the tail, a largest value is worth one."""
    is_lopsided = prior.least_trust and prior.family == "gaussian"
    rss, dof = naive_skew.about_own_mean(state) if is_lopsided else (state.rss, state.dof)
    least = np.minimum(state.telling, np.logical_not(state.stuck) / np.maximum(dof, 1))
    return rss, dof, np.maximum(prior.telling * state.telling, least)


def task_noise(state, prior):
    """The posterior mode of the log noise. An inverse-gamma prior would inflate small tasks beside large ones.

    And whether the task stands apart from a skewed y's pooled noise, and so has its own.
    """
    if prior.family == "logistic":
        return 1.0, False
    least = 1.0 if prior.family == "poisson" else MIN_NOISE
    typical = max(prior.typical * ((state.rate / prior.typical_rate) ** prior.rate_power if state.rate else 1), least)
    rss, dof, telling = residuals(state, prior)
    rss, dof = telling * rss / typical, telling * dof
    z = np.log((rss + prior.trust) / (dof + prior.trust))
    for _ in range(5):
        scaled = rss * np.exp(-z)
        z += np.clip((scaled - dof - prior.trust * z) / (scaled + prior.trust), -2, 2)
    own = np.log(max(min(rss, telling * state.scatter / typical) / max(dof, 1), 1e-300))
    apart = prior.family == "gaussian" and prior.least_trust > 0 and dof > 2.5 and dof * (z - own - 1) > 12
    return max(typical * np.exp(own if apart else z), least), apart


def flattening(variance):
    """The probit approximation: the sigmoid averaged over N(f, variance) is about the sigmoid of this times f."""
    return 1 / np.sqrt(1 + np.pi * variance / 8)


def link(f, family, blur):
    """The cumulant function at f, then its two derivatives: the mean of y and the row's curvature."""
    if family == "poisson":
        rate = np.exp(np.minimum(f, 100))
        return rate, rate, rate
    # The sigmoid averaged over the posterior. At the bare mode, small tasks bias m and ψ toward zero.
    c = flattening(blur)
    p = expit(c * f)
    return np.logaddexp(0, c * f) / c, p, c * p * expit(-c * f)


def summarise(task, state, prior):
    X, y, weight = task
    noise, apart = task_noise(state, prior)
    if prior.family == "gaussian":
        H, h = (X.T * weight) @ X / noise, X.T @ (weight * y) / noise
    else:
        _, fitted, curvature = link(prior.origin + X @ state.theta, prior.family, state.blur)
        H = (X.T * (weight * curvature)) @ X / noise
        h = X.T @ (weight * (y - fitted)) / noise + H @ state.theta
    tau = max((noise / prior.typical) ** prior.coupling, apart * (state.mean - prior.mean[-1]) ** 2 / prior.psi[-1])
    precision = 1 / (tau * prior.psi)
    K = np.linalg.inv(H + np.diag(precision))
    # Equal to H − HKH, which cancels badly when the noise is tiny.
    D = np.diag(precision) - K * np.outer(precision, precision)
    tilted = h + prior.tilt * naive_skew.standard_error(noise * H[-1, -1], noise) * H[-1]
    return Summary(H, h, (D + D.T) / 2, precision * (K @ tilted), noise, tau)


def encode(summary, prior):
    """The task's posterior. `prior.psi` must be the one that the summary was made with."""
    L, D, variance = prior.basis, summary.D, summary.tau * prior.psi
    code_cov = np.linalg.inv(np.eye(L.shape[1]) + L.T @ D @ L)
    code = code_cov @ L.T @ (summary.g - D @ prior.mean)
    shared = prior.mean + L @ code
    private = variance * (summary.g - D @ shared)

    J = np.eye(len(D)) - variance[:, None] * D  # how θ follows m + L·s
    cov = J * variance + J @ L @ code_cov @ L.T @ J.T
    W = D - D @ L @ code_cov @ L.T @ D  # D with the code integrated out too
    information = np.diag(W)
    if prior.shared_cov is not None:  # as in REML: what was spent on m and L cannot also vouch for ψ or the noise
        G = J - J @ L @ code_cov @ L.T @ D
        cov = cov + G @ prior.shared_cov @ G.T
        information = information - np.diag(W @ prior.shared_cov @ W)
    return Posterior(code, code_cov, private, np.maximum(variance * information, 0), shared + private, cov)


def damped_step(task, state, summary, target, prior):
    """Moves toward `target`, halving until the quadratic overstates the likelihood by less than the step gains."""
    X, _, weight = task
    family, f, move = prior.family, prior.origin + X @ state.theta, X @ (target - state.theta)
    before, fitted, curvature = link(f, family, state.blur)
    bend, t = weight @ (curvature * move**2), 1.0
    for _ in range(30):
        after = link(f + t * move, family, state.blur)[0]
        excess = weight @ (after - before - t * move * fitted) - t**2 * bend / 2
        if excess <= t * bend / 4 + 0.1 * summary.noise:
            break
        t /= 2
    return state.theta + t * (target - state.theta)


def next_state(task, state, summary, post, prior):
    (X, y, weight), family = task, prior.family
    used = np.sum(summary.H * post.cov)
    size, left = summary.noise * summary.H[-1, -1], summary.noise * (summary.h[-1] - summary.H[-1] @ post.theta)
    shrink = min(post.informed[-1] / (summary.tau * prior.psi[-1] * summary.H[-1, -1]), 1)
    means = {"size": size, "left": left, "shrink": shrink, "lever": 1 / weight.sum()}
    found = replace(state, dof=max(weight.sum() - used, 0.0), mean=np.average(y, weights=weight), **means)
    if family == "gaussian":
        least = 1e-6 * weight @ (y - np.average(y, weights=weight)) ** 2 * (weight.sum() < 4 * X.shape[1])
        return replace(found, theta=post.theta, rss=max(weight @ (y - X @ post.theta) ** 2, least))
    theta = damped_step(task, state, summary, post.theta, prior)
    blur = max(used, 0.0) / (summary.H[-1, -1] + 1e-12)
    if family == "logistic":
        # A new blur must not move the fitted probabilities, or one-class tasks oscillate.
        return TaskState(theta * flattening(state.blur) / flattening(blur), blur=blur)
    rate = link(prior.origin + X @ theta, family, 0.0)[1]
    # A rare event raises its own fitted variance, so each is taken without its row's sway.
    variance = rate * np.exp(np.clip(blur / summary.noise * (rate - y), -2, 2))
    # The floor keeps one event at a tiny rate from passing for a vast dispersion.
    pearson = weight @ ((y - rate) ** 2 / np.maximum(variance, 0.03 * prior.typical))
    events = size / weight.sum()
    return replace(found, theta=theta, rss=pearson, rate=events, telling=events / (events + prior.typical / 2))


def fit_task(task, prior):
    """The streaming step: the summary of a new or revisited task under a fixed prior, and its state."""
    state = first_state(task, prior)
    prior = replace(prior, shared_cov=None)  # it predates these rows, and would overcount the freedom they use
    for done in range(1, MAX_ROUNDS + 1):
        summary = summarise(task, state, prior)
        before, state = state, next_state(task, state, summary, encode(summary, prior), prior)
        move = state.theta - before.theta
        # A Gaussian summary does not depend on θ, so only its noise has to settle.
        arrived = prior.family == "gaussian" or (done > 1 and move @ summary.H @ move < 0.05)
        if arrived and abs(np.log(task_noise(state, prior)[0] / summary.noise)) < 0.05:
            break
    return summary, state


# What the tasks share. Every use of a list below is a sum over tasks.


def basis_terms(summary, post):
    """The task's terms of A and b, for the unknowns m, L[:, 0], L[:, 1], ... laid end to end."""
    code = np.r_[1.0, post.code]
    moment = np.outer(code, code)
    moment[1:, 1:] += post.code_cov
    return np.kron(moment, summary.D), np.kron(code, summary.g)


def ridge_diagonal(prior):
    ridge = np.repeat(prior.ridges, len(prior.mean))
    ridge[len(prior.mean) - 1] = INTERCEPT_RIDGE[prior.family]
    return ridge


def solve_basis(A, b, prior):
    columns = np.linalg.solve(A + np.diag(ridge_diagonal(prior)), b).reshape(len(prior.ridges), -1)
    return replace(prior, mean=columns[0], basis=columns[1:].T)


def scepticism(states, prior):
    """A few rare events are easily taken for a pattern, so among sparse counts an effect must earn its size."""
    return 20 * (1 - prior.telling * np.mean([one.telling for one in states])) ** 2 * (prior.family == "poisson")


def is_worth_shrinking(tasks, states, summaries, prior):
    """Whether the ridge on m's slopes saves enough degrees of freedom for each row."""
    d = len(prior.mean)
    if d == 1 or (d <= 3 and len(tasks) > 1):
        return False
    values = np.linalg.eigvalsh(sum(summary.D for summary in summaries)[:-1, :-1])
    saved = np.sum(prior.ridges[0] / (prior.ridges[0] + values[values > 1e-9 * values[-1]]))
    return saved > 2e-3 * sum(task[2].sum() * state.telling for task, state in zip(tasks, states))


def update_basis(summaries, posts, states, prior, shrinks_mean):
    """New m, L and ridges, and which columns of L are worth keeping."""
    T, d = len(posts), len(prior.mean)
    A = b = 0
    for summary, post in zip(summaries, posts):
        A_term, b_term = basis_terms(summary, post)
        A, b = A + A_term, b + b_term
    prior = solve_basis(A, b, prior)
    system = A + np.diag(ridge_diagonal(prior))
    covs = np.array([np.linalg.inv(system[i : i + d, i : i + d]) for i in range(0, len(b), d)])

    # Moving the codes' scale into L leaves the model as it is, and saves many passes.
    scale = sum(post.code**2 + np.diag(post.code_cov) for post in posts) / T
    # A column fitted to few tasks is partly noise. Its uncertainty adds informed / T to the code's precision.
    informed = 1 - (ridge_diagonal(prior) * np.concatenate([np.diag(cov) for cov in covs])).reshape(-1, d)
    scale = scale / (1 + informed[1:].sum(axis=1) / T)
    if not shrinks_mean:  # the codes' mean moves into m
        prior = replace(prior, mean=prior.mean + prior.basis @ np.mean([post.code for post in posts], axis=0))
    L = prior.basis * np.sqrt(scale)
    covs[1:] *= scale[:, None, None]

    mean_ridge = (informed[0, :-1].sum() + 0.5) / (prior.mean[:-1] @ prior.mean[:-1] + 0.25 / d)
    mean_ridge = mean_ridge + scepticism(states, prior) if shrinks_mean else INTERCEPT_RIDGE[prior.family]
    ridges = np.r_[mean_ridge, d / (np.sum(L**2, axis=0) + np.trace(covs[1:], axis1=1, axis2=2))]
    shared_cov = covs.sum(axis=0) if T <= FEW_TASKS else None
    keep = np.diag(L.T @ A[:d, :d] @ L) / T > MIN_SIGNAL
    return replace(prior, basis=L, ridges=ridges, shared_cov=shared_cov), keep


def update_psi(summaries, posts, states, prior):
    T, d = len(posts), len(posts[0].theta)
    power = sum(post.private**2 / summary.tau for summary, post in zip(summaries, posts))
    informed = sum(post.informed for post in posts)
    informed = informed + scepticism(states, prior) * np.sqrt(prior.psi) * np.r_[np.ones(d - 1), 0.25]
    doubt = 1 / T**2  # keeps ψ near its start where a task or two cannot tell it from m
    pool = 0.5 + 30 / T  # few tasks cannot tell the slopes' variances apart, so they lean on a common one
    common = (power[:-1].sum() + doubt / d) / (informed[:-1].sum() + doubt)
    slopes = (power[:-1] + pool * common) / (informed[:-1] + pool)
    return np.clip(np.r_[slopes, (power[-1] + doubt / 2) / (informed[-1] + doubt)], *PSI_RANGE)


def update_coupling(summaries, posts, states, prior):
    """One scoring step on whether noisier tasks also stray further: at 1, a task is a scaled copy of the others."""
    z = np.log([summary.noise / prior.typical for summary in summaries])
    seen = np.array([post.private**2 @ (1 / prior.psi) / summary.tau for summary, post in zip(summaries, posts)])
    expected = np.array([post.informed.sum() for post in posts])
    seen *= expected.sum() / (seen.sum() + 1e-100)  # the overall level is ψ's business
    # A task's noise comes from the same residuals as its ε, so its uncertainty is averaged over.
    settled = np.array([post.informed @ post.informed for post in posts]) / (expected + 1e-100)
    unsure = (1 - (1 - prior.coupling) * settled) / (np.array([state.dof for state in states]) + prior.trust)
    score = z @ (seen - expected) - unsure @ seen - 8 * (prior.coupling - 0.5)
    return float(np.clip(prior.coupling + score / (z**2 @ (seen + expected) / 2 + 8), 0, 1))


def update_rate_power(states, prior):
    """Whether larger counts are also more dispersed. Gives each task's factor on the typical noise too."""
    rss, dof, rate, telling = np.array([(one.rss, one.dof, one.rate, one.telling) for one in states]).T
    middle = np.exp(np.average(np.log(rate), weights=telling * dof))
    worth = prior.telling * (1 - np.mean([one.shrink for one in states])) ** 2

    def cost(power):
        factors = (rate / middle) ** power
        noises = np.maximum(factors * (telling @ (rss / factors)) / (telling @ dof), 1)
        return worth * telling @ (dof * np.log(noises) + rss / noises) + 6 * np.sqrt(power)

    most = 1 if abs(prior.tilt) < 0.3 else max(prior.rate_power - 0.2 * (abs(prior.tilt) > 0.5), 0)
    power = min((power for power in np.linspace(0, 1, 6) if power < most + 1e-9), key=cost)
    factors = np.maximum((rate / middle) ** power, 1 / prior.typical) if power else 1.0
    return replace(prior, typical_rate=middle, rate_power=power), factors


def update_skew(summaries, states, prior, measures):
    states, noises = side_by_side(states), np.array([summary.noise for summary in summaries])
    if measures:
        telling, least_trust = naive_skew.measure(states, prior.edges)
        prior = replace(prior, telling=telling, least_trust=least_trust)
    tilt = naive_skew.next_tilt(states, noises, prior.tilt)
    if prior.family != "gaussian":
        return replace(prior, tilt=(prior.tilt + tilt) / 2)
    return replace(prior, tilt=tilt if prior.least_trust else 0.0)


def update_noise_prior(states, prior):
    gaussian, tasks = prior.family == "gaussian", side_by_side(states)
    counted = ~tasks.stuck | tasks.stuck.all() | (prior.telling <= 0.5)
    if not gaussian:
        prior, factors = update_rate_power(states, prior)
        tasks = replace(tasks, rss=tasks.rss / factors)
    all_rss, pooled_dof = tasks.rss[counted].sum(), tasks.dof[counted].sum()
    rss, dof, telling = residuals(tasks, prior)
    if gaussian:
        # Holds the noise off zero while the rows can be interpolated, yet fades with it, so it sets no floor.
        nudge = 0.1 * prior.typical
        typical = max((all_rss + nudge) / (pooled_dof + 2 * nudge), MIN_NOISE)
    else:
        typical = max((all_rss + prior.typical) / (pooled_dof + 1), 1.0)
        rss = np.maximum(rss, dof)  # counts are never taken to be steadier than Poisson
    trust, enough = MAX_TRUST, 0.9 if gaussian and prior.least_trust and prior.telling > 0.25 else 2
    usable = (tasks.telling * dof > enough) & (telling * rss > 1e-8 * prior.typical) & ~tasks.stuck
    if usable.sum() >= 2:  # DerSimonian and Laird's estimate of how far the true log variances spread
        half = np.maximum(telling * dof, 1)[usable] / 2
        logs, w = np.log((telling * rss)[usable] / 2) - digamma(half), 1 / polygamma(1, half)
        excess = w @ logs**2 - (w @ logs) ** 2 / w.sum() - (len(w) - 1)
        spread = excess / (w.sum() - w @ w / w.sum())
        if spread > 2 / MAX_TRUST:
            middle, trust = np.exp(logs.mean()), min(max(2 / spread, prior.least_trust), MAX_TRUST)
            middle = np.clip(middle, typical * np.exp(-1 / trust), typical) if prior.telling < 0.5 else middle
            typical = max(middle, MIN_NOISE if gaussian else 1.0)
    return replace(prior, typical=typical, trust=trust, pooled_dof=pooled_dof)


def balance(tasks, states, prior):
    """Further passes for the tilt and the basis, under fixed variances."""
    for done in range(20 if prior.least_trust and prior.tilt else 0):
        certain, summaries = replace(prior, shared_cov=None), [summarise(*each, prior) for each in zip(tasks, states)]
        posts, noises = [encode(summary, certain) for summary in summaries], np.array([one.noise for one in summaries])
        moved = [next_state(*each, prior) for each in zip(tasks, states, summaries, posts)]
        held = [replace(new, rate=old.rate, telling=old.telling) for new, old in zip(moved, states)]
        states = moved if done < 10 else held
        tilt = (prior.tilt + naive_skew.next_tilt(side_by_side(states), noises, prior.tilt)) / 2
        prior = replace(solve_basis(*map(sum, zip(*map(basis_terms, summaries, posts))), prior), tilt=tilt)
        if naive_skew.is_balanced(side_by_side(states), noises):
            break
    return states, prior


def start_basis(states, prior, max_components):
    """L from the leading directions of the tasks' scatter about m."""
    T, d = len(states), len(prior.mean)
    k = min(max_components, d, T // 2)
    if k == 0:
        return prior
    scatter = sum(np.outer(state.theta - prior.mean, state.theta - prior.mean) for state in states) / T
    variances, directions = np.linalg.eigh(scatter)
    variances = np.maximum(variances[::-1][:k], 1e-12)
    # L now holds this variance, and counted twice it starves weak columns. Other families' ψ is still growing.
    psi = np.maximum(prior.psi / 4, PSI_RANGE[0]) if prior.family == "gaussian" else prior.psi
    return replace(
        prior,
        basis=directions[:, ::-1][:, :k] * np.sqrt(variances),
        ridges=np.r_[prior.ridges, d / variances],
        psi=psi,
    )


def rotate(prior, codes):
    """Varimax: the same model, with codes as near to sparse as a rotation can make them."""
    k = codes.shape[1]
    R = np.eye(k)
    for i, j in 100 * [*zip(*np.tril_indices(k, -1))]:
        squares = (codes @ R[:, i] + 1j * codes @ R[:, j]) ** 2
        angle = np.angle(np.sum((squares - squares.mean()) ** 2)) / 4
        R[:, [i, j]] = R[:, [i, j]] @ [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    return replace(prior, basis=prior.basis @ R, ridges=np.r_[prior.ridges[0], 1 / ((1 / prior.ridges[1:]) @ R**2)])


def has_settled(old, new, T):
    if old.basis.shape != new.basis.shape:
        return False
    before, after = (prior.basis @ prior.basis.T + np.diag(prior.psi) for prior in (old, new))
    sd = np.sqrt(np.diag(after))
    moves = [*((after - before) / np.outer(sd, sd)).flat, *(new.mean - old.mean) / sd, new.typical / old.typical - 1]
    others = [new.coupling - old.coupling, new.trust / old.trust - 1, *(new.ridges / old.ridges - 1)[1:] / 2]
    others.append(5 * (new.tilt - old.tilt))
    return np.abs(moves).max() < 0.04 / np.sqrt(T) and np.abs(others).max() < 0.01


def calibrate(tasks, family, max_components=10, passes=PASSES):
    """Returns the prior, and each task's summary and state. `encode(summary, prior)` gives a task's posterior."""
    T, d = len(tasks), tasks[0][0].shape[1]
    gaussian, origin, typical = family == "gaussian", 0.0, 1.0
    if family == "poisson":  # whole counts, whose grain is 1
        rows, events = sum(weight.sum() for *_, weight in tasks), sum(weight @ y for _, y, weight in tasks)
        within = sum(weight @ (y - np.average(y, weights=weight)) ** 2 for _, y, weight in tasks)
        origin, typical = np.log((events + 0.5) / rows), max(within / events, 1.0)
    prior = Prior(
        family,
        mean=np.zeros(d),
        basis=np.zeros((d, 0)),
        psi=np.r_[np.full(d - 1, 1 / d), 0.5],
        ridges=np.array([float(d)]),
        typical=0.5 if gaussian else typical,
        coupling=0.5 if gaussian else 0.0,
        origin=origin,
        edges=(min(y.min() for _, y, _ in tasks), max(y.max() for _, y, _ in tasks)) if gaussian else (0.0,),
    )
    may_shrink = d > 3 or (d > 1 and T == 1)
    states, shrinks_mean = [first_state(task, prior) for task in tasks], may_shrink or not gaussian
    prior = replace(prior, mean=sum(state.theta for state in states) / T)
    for done in range(1, passes + 1):
        earlier, summaries = prior, [summarise(task, state, prior) for task, state in zip(tasks, states)]
        posts = [encode(summary, replace(prior, shared_cov=None)) for summary in summaries]
        if T > FEW_TASKS:
            states = [next_state(*each, prior) for each in zip(tasks, states, summaries, posts)]
        if done == MEAN_PASS:
            shrinks_mean = is_worth_shrinking(tasks, states, summaries, prior)
        prior, keep = update_basis(summaries, posts, states, prior, shrinks_mean)
        if T <= FEW_TASKS:  # the correction nearly cancels W, so it must come from these very summaries
            posts = [encode(summary, prior) for summary in summaries]
            states = [next_state(*each, prior) for each in zip(tasks, states, summaries, posts)]
        if family != "logistic":
            prior = update_skew(summaries, states, prior, done in SKEW_PASSES)
        prior = replace(
            prior,
            basis=prior.basis[:, keep],
            ridges=prior.ridges[np.r_[True, keep]],
            psi=update_psi(summaries, posts, states, prior),
            coupling=update_coupling(summaries, posts, states, prior) if gaussian else 0.0,
        )
        if family != "logistic":
            prior = update_noise_prior(states, prior)
        if done == BASIS_PASS:
            prior = start_basis(states, prior, max_components)
        if gaussian and done > (MEAN_PASS if may_shrink else BASIS_PASS) and has_settled(earlier, prior, T):
            break

    states, prior = balance(tasks, states, prior)
    summaries = [summarise(task, state, prior) for task, state in zip(tasks, states)]
    signals, directions = np.linalg.eigh(prior.basis.T @ sum(summary.D for summary in summaries) @ prior.basis / T)
    if (signals <= MIN_SIGNAL).any():  # columns that only repeat each other
        kept = directions[:, signals > MIN_SIGNAL]
        ridges = np.r_[prior.ridges[0], 1 / ((1 / prior.ridges[1:]) @ kept**2)]
        prior = replace(prior, basis=prior.basis @ kept, ridges=ridges)
    if prior.basis.shape[1] > 1:
        prior = rotate(prior, np.array([encode(summary, prior).code for summary in summaries]))
    return prior, summaries, states


# Prediction. A task never seen is one with no rows: its summary has H = 0, so its posterior is the prior.


def linear_predictor(X, summary, prior):
    """The posterior mean and variance of x·θ for each row."""
    post = encode(summary, prior)
    return prior.origin + X @ post.theta, np.maximum(np.sum(X @ post.cov * X, axis=1), 0)


def predict(X, summary, prior):
    f, variance = linear_predictor(X, summary, prior)
    # For counts the rate is taken as gamma with shape 1 / variance, whose mean is exp(f) with no correction.
    return f if prior.family == "gaussian" else link(f, prior.family, variance)[1]


def predict_interval(X, summary, state, prior, coverage=0.9):
    """(rows, 2) bounds for a new observation: Student's t, or a negative binomial for counts."""
    f, variance = linear_predictor(X, summary, prior)
    tails = np.array([1 - coverage, 1 + coverage]) / 2
    if prior.family == "gaussian":
        dof = min(state.dof + prior.trust / 2, prior.pooled_dof + 1)
        return f[:, None] + np.outer(np.sqrt(summary.noise + variance), stats.t.ppf(tails, max(dof, 2)))
    rate = np.maximum(link(f, "poisson", 0.0)[1], 1e-100)
    excess = np.maximum(summary.noise - 1 + rate * variance, 1e-6)  # variance over mean, less one
    return stats.nbinom.ppf(tails, (rate / excess)[:, None], (1 / (1 + excess))[:, None])
