"""What the trees see of a row: each column once, with gaps as NaN and categories as codes."""

import numpy as np

from ..._input.schema import Schema
from ..._input.times import wall_clock
from ..kernels.tree_inputs import CALENDAR, FEATURE, GAP, LEVELS, RECIPE, read_inputs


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
                recipe[FEATURE if source.kind == "number" else GAP] = a
        self._dates = np.array(dates, np.int64)
        self._zones = [(self._recipes[c, FEATURE], schema.zones[c]) for c in dates if c in schema.zones]

    def on_wall_clock(self, features: np.ndarray) -> np.ndarray:
        features = features.copy() if self._zones else features
        for a, zone in self._zones:
            features[:, a] = wall_clock(features[:, a], zone)
        return features

    def of(self, features: np.ndarray, codes: np.ndarray | float) -> np.ndarray:
        """A code of zero is a task that the trees do not know."""
        inputs = np.empty((len(features), self.width))
        read_inputs(self.on_wall_clock(features), np.array(codes, float, ndmin=1), self._recipes, self._dates, inputs)
        return inputs
