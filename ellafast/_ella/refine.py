"""The batch optimum of ELLA's objective over the stored summaries, by alternation."""

import numpy as np

from .._linalg.solvers import fastest_solver
from .basis import Basis
from .summarizer import Summarizer

_TOLERANCE = 1e-9  # of the objective, per round
_MOST_ROUNDS = 3000


def principal_basis(thetas: np.ndarray, k: int) -> np.ndarray:
    """The top right singular vectors, a row each, and zeros past their number."""
    top = np.linalg.svd(thetas if len(thetas) <= thetas.shape[1] else np.linalg.qr(thetas, "r"), False)[2][:k]
    return np.vstack([top, np.zeros((k - len(top), thetas.shape[1]))])


def refine_codes(summarizer: Summarizer, records: np.ndarray, L: np.ndarray) -> np.ndarray:
    """The codes of the better of two local optima: the one reached from L, and one that owes L nothing.

    A mistaken task can leave L in a poor valley, which alternation alone would never leave.
    """
    (k, d), settings, count = L.shape, summarizer.settings, len(records)
    basis = Basis(d, k, fastest_solver(d, k), summarizer.numbers)
    constant = summarizer.distances(records, np.zeros((count, d))).mean()

    def evaluate(L: np.ndarray) -> tuple[float, np.ndarray]:
        codes, misfits = basis.encode(L, records)
        return constant + misfits.mean() + settings.mu * np.abs(codes).sum() / count + settings.lam * (
            L**2
        ).sum(), codes

    def balance(L: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Each component at the length that makes its two penalties least. Alternation finds it very slowly."""
        sparsity, size = settings.mu * np.abs(codes).mean(axis=0), settings.lam * (L**2).sum(axis=1)
        both = (sparsity > 0) & (size > 0)
        return L * np.cbrt(np.divide(sparsity, 2 * size, out=np.ones(k), where=both))[:, None]

    def descend(L: np.ndarray) -> tuple[float, np.ndarray]:
        shared, (objective, codes) = np.zeros(basis.size), evaluate(L)
        streak = 0
        for _ in range(_MOST_ROUNDS):
            earlier, L = L, balance(basis.rebuild(shared, records, codes), codes)
            # Momentum, dropped whenever it overshoots.
            reached = evaluate(L + streak / (streak + 3) * (L - earlier))
            if streak and not reached[0] < objective:
                streak, reached = 0, evaluate(L)
            gain, (objective, codes) = objective - reached[0], reached
            settled = not gain > _TOLERANCE * objective + 1e-14 * constant
            if settled and not streak:
                break
            streak = 0 if settled else streak + 1
        return objective, codes

    thetas = summarizer.thetas(records)
    cold = principal_basis(thetas, k) * np.sqrt((thetas**2).sum() / count)
    return min(descend(L), descend(cold), key=lambda result: result[0])[1]
