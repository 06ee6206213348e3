"""What the trees see of a row: each column once, with gaps as NaN and categories as codes."""

import numpy as np

from ..._input.schema import Schema

_CALENDAR = 3  # the day of the week and of the year, and the hour


class TreeInputs:
    """One input for each column of X, then the task's code, then the calendar of each column in `dates`.

    Positions do not change as levels and gaps arrive.
    """

    def __init__(self, schema: Schema, dates: list[int]) -> None:
        self.schema, self.dates, self.task_at = schema, dates, schema.count
        self.width = schema.count + 1 + _CALENDAR * len(dates)
        sources = list(enumerate(schema.sources()))
        numbers = [(source.column, a) for a, source in sources if source.kind == "number"]
        self._columns, self._features = np.array(numbers, np.int64).reshape(-1, 2).T
        self._gaps = [
            (source.column, a) for a, source in sources if source.kind == "gap" and source.column in schema.fills
        ]
        self.categories = [c for c in schema.levels if c not in schema.wide]
        self._levels = [[a for a, source in sources if source.column == c] for c in self.categories]

    def of(self, features: np.ndarray, codes: np.ndarray | float) -> np.ndarray:
        """A code of zero is a task that the trees do not know."""
        inputs = np.full((len(features), self.width), np.nan)
        inputs[:, self._columns] = features[:, self._features]
        for c, a in self._gaps:
            inputs[features[:, a] > 0.5, c] = np.nan
        for c, own in zip(self.categories, self._levels):
            marks = features[:, own[0] : own[-1] + 1]
            inputs[:, c] = np.where(marks.any(axis=1), marks.argmax(axis=1), np.nan)
        inputs[:, self.task_at] = np.where(codes > 0, codes - 1, np.nan)
        for at, c in zip(range(self.task_at + 1, self.width, _CALENDAR), self.dates):
            days = inputs[:, c]
            inputs[:, at : at + _CALENDAR] = np.column_stack(
                [np.floor(days + 3) % 7, days % 365.2425, np.round(days % 1 * 24, 6)]
            )
        return inputs
