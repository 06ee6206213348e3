"""What a level's effects multiply, their *loadings*: a 1, and then each column in `group_slopes`, standardised.

All groupings have the same loadings. Where one has no slope for a column, its prior leaves that no variance.
"""

from typing import NamedTuple

import numpy as np

from ...._input.schema import Schema
from ...layout import Prior, Scaling
from ...tasks.units import mixed
from .table_kernels import CENTRE, FEATURE, SCALE


class Slopes(NamedTuple):
    columns: list[int]  # of X
    allowed: np.ndarray  # by grouping and loading
    frame: np.ndarray  # for each column: its feature, and the centre and scale that the latest fit gave that
    blank: tuple[int, ...]  # as in the schema

    @classmethod
    def of(cls, schema: Schema) -> "Slopes":
        columns = schema.sloped
        has_constant = schema.time is None or not columns  # a path has it
        allowed = [[has_constant, *((g, c) in schema.slopes for c in columns)] for g in (*schema.groups, *schema.wide)]
        return cls(columns, np.array(allowed), np.zeros((3, len(columns))), ()).among(schema)

    def among(self, schema: Schema) -> "Slopes":
        """In columns that may have grown. One that has had only gaps is as a constant, which is later its fill."""
        frame, plan = self.frame.copy(), schema.encoding
        for q, c in enumerate(self.columns):
            frame[FEATURE, q] = plan.blanks[c] if c in schema.blank else plan.measures[c].at
            if c in self.blank and c in schema.fills:
                frame[CENTRE, q] = schema.fills[c]
        return self._replace(frame=frame, blank=schema.blank)

    def under(self, scaling: Scaling) -> "Slopes":
        at = self.features
        return self._replace(frame=np.array([at, scaling.centre[at], scaling.scale[at]]))

    @property
    def features(self) -> np.ndarray:
        return self.frame[FEATURE].astype(np.int64)

    @property
    def varying(self) -> np.ndarray:
        """`allowed`, less the columns that are constant."""
        return self.allowed & np.append(True, self.frame[SCALE] > 0)

    def places(self, d: int) -> np.ndarray:
        """Of the loadings among a task's d coefficients."""
        return np.array([d - 1, *self.frame[FEATURE].tolist()], np.int64)

    def about(self, centre: np.ndarray) -> "Slopes":
        """For features that have lost this centre."""
        frame = self.frame.copy()
        frame[CENTRE] -= centre[self.features]
        return self._replace(frame=frame)

    def on_centred(self, centre: np.ndarray) -> np.ndarray:
        """Each loading, as coefficients of the features less this centre and of a last one."""
        rises, at = np.zeros((1 + len(self.columns), len(centre))), self.features
        rises[range(1, len(rises)), at], rises[0, -1] = self.frame[SCALE], 1.0
        rises[1:, -1] = (centre[at] - self.frame[CENTRE]) * self.frame[SCALE]
        return rises

    def on_standardised(self, scaling: Scaling) -> np.ndarray:
        rises = self.on_centred(scaling.centre)
        np.divide(rises[:, :-1], scaling.scale[:-1], out=rises[:, :-1], where=scaling.scale[:-1] > 0)
        return rises

    def rises(self, prior: Prior) -> np.ndarray:
        """For each loading, the change of m that adds it to all scores."""
        rises = self.on_standardised(prior.scaling)
        if self.columns and len(prior.scaling.mixing):
            rises[1:] = mixed(rises[1:], prior.scaling)
        return rises

    def loadings(self, X: np.ndarray) -> np.ndarray:
        """Of rows that start with the schema's features."""
        return np.column_stack([np.ones(len(X)), (X[:, self.features] - self.frame[CENTRE]) * self.frame[SCALE]])

    def turn_from(self, old: "Slopes") -> np.ndarray:
        """The matrix that makes these loadings of the old ones. Its transpose makes the old effects of these."""
        (_, centre, scale), (_, old_centre, old_scale) = self.frame, old.frame
        turn = np.diag(np.append(1.0, scale / np.where(old_scale > 0, old_scale, np.inf)))
        turn[1:, 0] = (old_centre - centre) * scale
        return turn

    def to_user(self) -> np.ndarray:
        """The matrix that turns effects into one at x = 0 and slopes in the user's units."""
        turn = np.diag(np.append(1.0, self.frame[SCALE]))
        turn[0, 1:] = -self.frame[CENTRE] * self.frame[SCALE]
        return turn
