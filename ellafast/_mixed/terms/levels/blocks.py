"""Stacks of small symmetric matrices, one a level or a grouping. Without slopes, plain numbers are quicker."""

import numpy as np


def times(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    return A * B if A.shape[-1] == 1 else A @ B


def applied(A: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return times(A, vectors[..., None])[..., 0]


def inverses(A: np.ndarray) -> np.ndarray:
    return 1 / A if A.shape[-1] == 1 else np.linalg.inv(A)


def spectra(A: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues, and the axes as columns."""
    return (A[..., 0], np.ones(A.shape)) if A.shape[-1] == 1 else np.linalg.eigh(A)


def composed(values: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """The inverse of `spectra`."""
    return values[..., None] if axes.shape[-1] == 1 else (axes * values[..., None, :]) @ axes.swapaxes(-1, -2)


def clipped(A: np.ndarray, least: float, most: float = np.inf) -> np.ndarray:
    """In their eigenvalues."""
    values, axes = spectra(A)
    return composed(values.clip(least, most), axes)


def powers(A: np.ndarray, exponent: float) -> np.ndarray:
    """Of matrices that are positive definite but for rounding."""
    values, axes = spectra(A)
    return composed(np.maximum(values, 1e-15 * values[..., -1:]) ** exponent, axes)


def diagonals(A: np.ndarray) -> np.ndarray:
    return A.diagonal(axis1=-2, axis2=-1)
