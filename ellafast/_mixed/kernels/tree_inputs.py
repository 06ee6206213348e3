"""From a row's features back to its columns, as the trees see them."""

import math

import numpy as np

from ..._jit.kernel import IntegerMatrix, IntegersIn, Matrix, MatrixIn, VectorIn, exact_kernel

# A column's recipe: its first feature or -1, how many levels it has, and the feature that marks its gaps or -1.
FEATURE, LEVELS, GAP = range(RECIPE := 3)
CALENDAR = 3  # the day of the week and of the year, and the hour


@exact_kernel
def read_inputs(X: MatrixIn, codes: VectorIn, recipes: IntegerMatrix, dates: IntegersIn, inputs: Matrix) -> None:
    """`codes` has one entry a row, or one for all."""
    for i in range(len(X)):
        for c in range(len(recipes)):
            first, levels, gap, value = recipes[c, FEATURE], recipes[c, LEVELS], recipes[c, GAP], math.nan
            for level in range(levels):
                value = level if X[i, first + level] != 0.0 else value
            if first >= 0 and levels == 0 and not (gap >= 0 and X[i, gap] > 0.5):
                value = X[i, first]
            inputs[i, c] = value
        code = codes[min(i, len(codes) - 1)]
        inputs[i, len(recipes)] = code - 1.0 if code > 0.0 else math.nan
        for j in range(len(dates)):
            days, at = inputs[i, dates[j]], len(recipes) + 1 + CALENDAR * j
            inputs[i, at], inputs[i, at + 1] = np.floor(days + 3.0) % 7.0, days % 365.2425
            inputs[i, at + 2] = np.rint(days % 1.0 * 24.0 * 1e6) / 1e6
