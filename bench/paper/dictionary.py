"""§3.5: with D the identity, ELLA is online dictionary learning."""

import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.decomposition import MiniBatchDictionaryLearning, sparse_encode
from sklearn.exceptions import ConvergenceWarning

from ellafast import ELLA

from ..report import markdown_table
from .run import Run, seconds

_LENGTH, _ATOMS, _USED, _NOISE = 20, 10, 3, 0.02
_ALPHA = 0.2  # scikit-learn halves the squared error, so μ is twice this
_BATCH = 32
_SHOWN = (1, 5, 15)


def plant(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Atoms of unit length, and noisy sums of a few of them, each a row."""
    rng = np.random.default_rng(seed)
    atoms = _unit(rng.standard_normal((_ATOMS, _LENGTH)))
    chosen = rng.permuted(np.tile(np.arange(_ATOMS) < _USED, (count, 1)), axis=1)
    return atoms, (chosen * rng.standard_normal(chosen.shape)) @ atoms + _NOISE * rng.standard_normal((count, _LENGTH))


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)


def cosines(planted: np.ndarray, learned: np.ndarray) -> np.ndarray:
    """Between each planted atom and its partner in the best one-to-one matching."""
    table = np.abs(planted @ _unit(learned).T)
    return table[linear_sum_assignment(table, maximize=True)]


def ella_passes(vectors: np.ndarray, refine: bool = False) -> Iterator[np.ndarray]:
    """The atoms after each pass. A vector keeps its id, so its new code replaces the old."""
    model = ELLA(_ATOMS, mu=2 * _ALPHA, lam=0.01, fit_intercept=False)
    while True:
        for task, vector in enumerate(vectors):
            model.partial_fit_summary(vector, None, task)
        yield (model.refine() if refine else model).basis_.T


def sklearn_passes(vectors: np.ndarray) -> Iterator[np.ndarray]:
    model = MiniBatchDictionaryLearning(_ATOMS, alpha=_ALPHA, batch_size=_BATCH, fit_algorithm="cd", random_state=0)
    while True:
        for start in range(0, len(vectors), _BATCH):
            model.partial_fit(vectors[start : start + _BATCH])
        yield model.components_


_REFINED = "ELLA, then `refine()`"
_METHODS: dict[str, Callable[[np.ndarray], Iterator[np.ndarray]]] = {
    "ELLA": ella_passes,
    _REFINED: functools.partial(ella_passes, refine=True),
    "scikit-learn": sklearn_passes,
}


def _trial(method: str, count: int, seed: int, shown: tuple[int, ...]) -> list[list[float]]:
    """At each of the shown passes: mean cosine, atoms found, error on unseen vectors, and seconds so far."""
    planted, vectors = plant(2 * count, seed)
    passes, unseen, atoms = _METHODS[method](vectors[:count]), vectors[count:], []
    spent, found = 0.0, []
    for number in range(1, shown[-1] + 1):
        spent += seconds(lambda: atoms.append(next(passes)))
        if number in shown:
            matches, unit = cosines(planted, atoms[-1]), _unit(atoms[-1])
            left = unseen - sparse_encode(unseen, unit, algorithm="omp", n_nonzero_coefs=_USED) @ unit
            found.append([matches.mean(), (matches > 0.99).sum(), np.linalg.norm(left) / np.linalg.norm(unseen), spent])
    return found


def measure(run: Run) -> dict[str, Any]:
    count, seeds, usual = (100, 1, (1, 2)) if run.quick else (1000, 5, _SHOWN)
    results, rows = {}, []
    for method in _METHODS:
        shown = usual[:1] if method == _REFINED else usual
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            _trial(method, 40, 0, shown[:1])  # compiles
            trials = [_trial(method, count, seed, shown) for seed in run.progress(range(seeds), method)]
        results[method] = dict(zip(("cosine", "found", "error", "seconds"), np.mean(trials, axis=0).T), passes=shown)
        for number, (cosine, found, error, spent) in zip(shown, np.mean(trials, axis=0)):
            rows.append([method, number, f"{cosine:.4f}", f"{found:.1f}", f"{error:.1%}", f"{spent:.2f} s"])
    header = ["method", "passes", "mean cosine", f"atoms found, of {_ATOMS}", "error on unseen vectors", "time"]
    run.publish("dictionary", markdown_table(header, rows))
    return results
