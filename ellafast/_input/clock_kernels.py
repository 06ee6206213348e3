"""From a row's time to its step, and to the waves that its seasons are made of."""

import math
from typing import NamedTuple

import numpy as np

from .._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel

LENGTH, HARMONIC, IS_SINE = range(3)


class Dial(NamedTuple):
    """A clock, as kernels take it."""

    by_month: bool
    origin: float  # of step zero. This and the step are in months, or else in the stamps' own unit.
    step: float
    waves: MatrixIn  # a row each


@inline_kernel
def _month_of(days: float) -> float:
    """Since January 1970. Years are counted from March, so that the leap day comes last."""
    era = np.floor((days + 719_468.0) / 146_097.0)
    day = np.floor(days + 719_468.0) - 146_097.0 * era
    year = np.floor((day - np.floor(day / 1460.0) + np.floor(day / 36_524.0) - np.floor(day / 146_096.0)) / 365.0)
    day -= 365.0 * year + np.floor(year / 4.0) - np.floor(year / 100.0)
    return 12.0 * (400.0 * era + year - 1970.0) + np.floor((5.0 * day + 2.0) / 153.0) + 2.0


@inline_kernel
def step_at(dial: Dial, stamp: float) -> float:
    """The nearest step, a whole number."""
    return np.floor(((_month_of(stamp) if dial.by_month else stamp) - dial.origin) / dial.step + 0.499)


@kernel
def waves_at(dial: Dial, step: float, out: Vector) -> None:
    """The first so many. Each harmonic is the one before, turned once more."""
    waves, length, harmonic, cosine, sine, along, across = dial.waves, 0.0, 0.0, 1.0, 0.0, 1.0, 0.0
    for j in range(len(out)):
        if waves[j, LENGTH] != length or waves[j, HARMONIC] < harmonic:
            length, harmonic, cosine, sine = waves[j, LENGTH], 0.0, 1.0, 0.0
            angle = 2.0 * math.pi * (step - length * np.floor(step / length)) / length
            along, across = math.cos(angle), math.sin(angle)
        while harmonic < waves[j, HARMONIC]:
            cosine, sine, harmonic = cosine * along - sine * across, sine * along + cosine * across, harmonic + 1.0
        out[j] = sine if waves[j, IS_SINE] else cosine


@kernel
def find_steps(dial: Dial, X: MatrixIn, at: int, out: Vector) -> None:
    """Of the stamps in this column."""
    for r in range(len(X)):
        out[r] = step_at(dial, X[r, at])


@kernel
def find_waves(dial: Dial, steps: VectorIn, first: int, out: Matrix) -> None:
    """Into the columns from `first` on."""
    for r in range(len(steps)):
        waves_at(dial, steps[r], out[r, first:])


@kernel
def add_waves(dial: Dial, X: MatrixIn, width: int, out: Matrix) -> None:
    """After the first `width` features of X, which end in the stamp."""
    for r in range(len(X)):
        for a in range(width):
            out[r, a] = X[r, a]
        waves_at(dial, step_at(dial, X[r, width - 1]), out[r, width:])
