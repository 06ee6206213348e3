"""A softmax's classes fitted together, for the population's table. Arrays are by task and then class.

Calibration fits each class with its rivals taken as known. That finds too little spread between tasks and too little
doubt in each, and both draw m toward zero. Here m and the spread are fitted again, by Gaussian variational EM.

A task's curvature over all classes is taken as diag(G) - G(ΣG)⁻¹G: each class on its own, beside one free shift of
them all. That is exact where the chances are the same in all rows, and it keeps every matrix d by d.
"""

import numpy as np
from scipy.linalg import hadamard

from ..layout import SCALARS, TAU, Prior, curvature_columns
from ..model import MixedModel
from ..stream.settle import attached_shard
from ..tasks.shards import log_totals
from ..tasks.units import unmixed
from .kernels import add_derivatives, score_posteriors

_ROUNDS = 10  # m is by then within a small part of its standard error
_HASTE = 1.6  # the spread and m lead each other up a little in each round, so the spread's steps are longer by this
_SPLITS = 6  # rounds from the classes' own curvatures to G; only a class with most of the rows needs more
_TRUST = 1.0  # tasks' worth of trust in the size that calibration gave each direction of spread
_MOST_GROWTH = 4.0  # of that size; where the classes can be separated, it would grow without end
_LONGEST_STEP = 1.0  # of standardised coefficients, over which a quadratic still holds
_MOST_SIGNS = 16  # beyond this, a class moves in step with a few of its many rivals, and the work stays linear
_LIFT = 1e-6  # on a curvature, for directions that a task's rows say nothing about
_CELLS = 1 << 20  # of the tasks' matrices, worked on at once


def likelihoods(summaries: np.ndarray, prior: Prior) -> np.ndarray:
    """Each task's log-likelihood h·θ - θᵀHθ/2, as H with h for a last column. This undoes `integrate_private`."""
    d = len(prior.psi)
    both, (a, b) = np.empty((len(summaries), d, d + 1)), np.tril_indices(d)
    both[:, a, b] = both[:, b, a] = summaries[:, curvature_columns(d)]
    both[..., d] = summaries[:, SCALARS : SCALARS + d]
    return np.linalg.solve((1 + 1e-12) * np.eye(d) - both[..., :d] * (summaries[:, TAU, None, None] * prior.psi), both)


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


def _short(moves: np.ndarray) -> np.ndarray:
    """Cut to the longest step, for all classes alike."""
    return moves / np.maximum(np.linalg.norm(moves, axis=-1).max(axis=-1) / _LONGEST_STEP, 1)[..., None, None]


def _shares(curvatures: np.ndarray) -> np.ndarray:
    """G(ΣG)⁻¹."""
    return curvatures @ np.linalg.inv(curvatures.sum(axis=1, keepdims=True) + _LIFT * np.eye(curvatures.shape[-1]))


def _split(H: np.ndarray) -> np.ndarray:
    """The G that gives each class this curvature when its rivals are known."""
    G = H
    for _ in range(_SPLITS):
        G = H + _shares(G) @ G
    return G


def _mean_squares(H: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Of a class's scores over a task's rows, for coefficients with these second moments."""
    return np.abs((H * moments).sum(axis=(2, 3))) / (np.abs(H[..., -1, -1]) + _LIFT)


class _Tasks:
    """Some tasks, each with its expected log-likelihood as a quadratic: `G`, and the `targets` h."""

    def __init__(self, model: MixedModel, slots: np.ndarray, spreads: np.ndarray) -> None:
        own = np.stack([likelihoods(model.summaries(h)[slots], prior) for h, prior in enumerate(model.priors)], axis=1)
        H, means = own[..., :-1], np.array([prior.basis[0] for prior in model.priors])
        kept = np.linalg.inv(np.eye(model.plan.d) + H @ spreads)
        pulls = _times(kept, own[..., -1] - _times(H, means))
        blurred = model.family.flattening(_mean_squares(H, spreads @ kept))
        self.model, self.slots, self.thetas = model, slots, means + _times(spreads, pulls)
        self.G = self.sharp = _split(H / blurred[..., None, None])  # with calibration's flattening undone
        self.targets = pulls + _times(self.G, blurred[..., None] * self.thetas)

    def posteriors(self, means: np.ndarray, spreads: np.ndarray) -> tuple[np.ndarray, ...]:
        """The tasks' gradients and curvatures in m, and the covariances of their θ."""
        kept = np.linalg.inv(np.eye(means.shape[1]) + self.G @ spreads)  # of a gradient, once the task has followed it
        pulls, curvatures = _times(kept, self.targets - _times(self.G, means)), kept @ self.G
        return pulls - _times(_shares(curvatures), pulls.sum(axis=1, keepdims=True)), curvatures, spreads @ kept

    def advance(self, means: np.ndarray, spreads: np.ndarray) -> tuple[np.ndarray, ...]:
        """Expand afresh. Returns the gradients in m, and their summed curvature with the shift known and unknown."""
        pulls, _, covariances = self.posteriors(means, spreads)
        if self.model.plan.keeping.drops_rows:
            self._flatten(covariances)
        else:
            self.thetas = self.thetas + _short(means + _times(spreads, pulls) - self.thetas)
            self._expand(covariances)
        pulls, curvatures, _ = self.posteriors(means, spreads)
        return pulls, curvatures.sum(axis=0), (curvatures - _shares(curvatures) @ curvatures).sum(axis=0)

    def _flatten(self, covariances: np.ndarray) -> None:
        """Without rows the quadratics stay, and only the flattening of the scores follows the doubt."""
        sizes = np.abs(self.sharp[..., -1, -1]) + _LIFT
        # A pair of classes has twice the variance of one. Among more rivals, it flattens the chances less.
        blurs = 4 * (sizes**2 * _mean_squares(self.sharp, covariances)).sum(axis=1) / sizes.sum(axis=1) ** 2
        self.G = self.model.family.flattening(blurs)[:, None, None, None] * self.sharp

    def _expand(self, covariances: np.ndarray) -> None:
        model, scaling, (count, classes, d) = self.model, self.model.scaling, self.thetas.shape
        shard = attached_shard(model, model.store, self.slots)
        rows, starts, to_prior = shard.data.rows, shard.data.starts, unmixed(np.eye(d), scaling).T
        Z = np.column_stack([(rows[:, : d - 1] - scaling.centre[:-1]) * scaling.scale[:-1], np.ones(len(rows))])
        Z, scores, sums = Z @ to_prior, np.empty((classes, 2, len(rows))), np.zeros((classes, count, d + 1, d))
        for h in range(classes):
            own = covariances[:, h].copy().reshape(count, -1)
            score_posteriors(Z, starts, self.thetas[:, h].copy(), own, scores[h], np.empty(d))
            scores[h, 0] += shard.data_of(h).offsets if shard.offsets else 0.0
        # The chances are averaged over steps of one deviation, which have a standard normal's first three moments.
        signs = hadamard(min(1 << (classes - 1).bit_length(), _MOST_SIGNS))
        signs = np.vstack([signs, -signs])[:, np.arange(classes) % len(signs), None]
        deviations, (chances, squares) = np.sqrt(scores[:, 1]), np.zeros((2, classes, len(rows)))
        for sign in signs:
            own = np.exp((moved := scores[:, 0] + sign * deviations) - log_totals(moved))
            chances, squares = chances + own / len(signs), squares + own**2 / len(signs)
        for h in range(classes):
            curvatures, residuals = chances[h] - squares[h], (rows[:, -2] == h) - chances[h]
            add_derivatives(Z, starts, rows[:, -1] * curvatures, rows[:, -1] * residuals, sums[h].reshape(count, -1))
        self.G = _split(sums[:, :, :d].swapaxes(0, 1))
        self.targets = sums[:, :, d].swapaxes(0, 1) + _times(self.G, self.thetas)


def fit_jointly(model: MixedModel, slots: np.ndarray, roots: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    """By class: m under its ridge, the tasks' summed curvature in it, their gradients, and their covariance.

    That covariance is found by resizing each row of a class's `roots` of it.
    """
    count, d = len(slots), model.plan.d
    means, ridges = np.array([(prior.basis[0], prior.ridge[0]) for prior in model.priors]).swapaxes(0, 1)
    spreads, step = np.array([root.T @ root for root in roots]), 1 + _CELLS // (len(means) * d * d)
    parts = [_Tasks(model, slots[at : at + step], spreads) for at in range(0, count, step)]
    sizes, move = [np.full(len(root), float(count > 1)) for root in roots], np.zeros_like(means)
    if count == 1:  # the task is the population, so its spread only loosens the ridge
        means, ridges = parts[0].thetas[0], 1 / (1 / ridges + np.diagonal(spreads, axis1=1, axis2=2))
    for _ in range(_ROUNDS):
        means = means + move
        spreads = np.array([(root.T * size) @ root for root, size in zip(roots, sizes)])
        gradients, curvatures, told = zip(*(part.advance(means, spreads) for part in parts))
        pulls, doubts = np.concatenate(gradients), np.linalg.inv(sum(curvatures) + ridges[..., None] * np.eye(d))
        move = _short(_times(doubts, pulls.sum(axis=0) - ridges * means))
        for h, (root, size) in enumerate(zip(roots, sizes) if count > 1 else ()):  # as ψ is learned, with REML
            power = count * (pulls[:, h] @ root.T).var(axis=0, ddof=1)
            informed = np.abs((root @ sum(own[h] for own in told) * root).sum(axis=1))
            size *= ((size * power + _TRUST / size) / (size * informed + _TRUST)) ** _HASTE
            size.clip(max=_MOST_GROWTH, out=size)
    return means, np.sum(curvatures, axis=0), pulls.swapaxes(0, 1), spreads
