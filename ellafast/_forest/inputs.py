"""What the trees see of a row: each column once, with gaps as NaN and categories as codes."""

import math

import numpy as np

from .._input.schema import Schema
from .._input.times import wall_clock
from .._jit.kernel import IntegerMatrix, IntegersIn, Matrix, MatrixIn, VectorIn, exact_kernel

# A column's recipe: its first feature or -1, how many levels it has, and the feature that marks its gaps or -1.
FEATURE, LEVELS, GAP = range(RECIPE := 3)
CALENDAR = 3  # the day of the week and of the year, and the hour


@exact_kernel
def _read_inputs(X: MatrixIn, codes: VectorIn, recipes: IntegerMatrix, dates: IntegersIn, inputs: Matrix) -> None:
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


class TreeInputs:
    """One input for each column of X, then the task's code, then the calendar of each column in `dates`.

    A date with a zone is read on its wall clock. Positions do not change as levels and gaps arrive.
    """

    def __init__(self, schema: Schema, dates: list[int]) -> None:
        self.schema, self.dates, self.task_at = schema, dates, schema.count
        self.width = schema.count + 1 + CALENDAR * len(dates)
        self.categories = [c for c in schema.levels if c not in schema.wide]
        self._recipes = np.full((schema.count, RECIPE), -1, np.int64)
        self._recipes[:, LEVELS] = 0
        for a, source in enumerate(schema.sources()):
            recipe = self._recipes[source.column]
            if source.column in schema.levels:
                recipe[FEATURE], recipe[LEVELS] = a - recipe[LEVELS], recipe[LEVELS] + 1
            else:
                recipe[GAP if source.kind == "gap" else FEATURE] = a
        self._dates = np.array(dates, np.int64)
        self._zones = [(self._recipes[c, FEATURE], schema.zones[c]) for c in dates if c in schema.zones]

    def columns(self, of_task: int) -> np.ndarray:
        """The column of X behind each input, with this one for the task's code."""
        return np.array([*range(self.task_at), of_task, *self._dates.repeat(CALENDAR)], np.int64)

    def on_wall_clock(self, features: np.ndarray) -> np.ndarray:
        features = features.copy() if self._zones else features
        for a, zone in self._zones:
            features[:, a] = wall_clock(features[:, a], zone)
        return features

    def of(self, features: np.ndarray, codes: np.ndarray | float) -> np.ndarray:
        """A code of zero is a task that the trees do not know."""
        inputs = np.empty((len(features), self.width))
        _read_inputs(self.on_wall_clock(features), np.array(codes, float, ndmin=1), self._recipes, self._dates, inputs)
        if self.schema.time is not None:  # the paths have the trend, which trees cannot carry on
            inputs[:, self.schema.time] = 0.0
        return inputs
