"""What a family's parameters rest on. Where no rows are kept, a stream notes some cases for the next calibration."""

from typing import NamedTuple

import numpy as np

from .._store.layout import SavedArrays
from .families import Cases
from .layout import NOTHING

NOTED, BEHIND = range(TALLIES := 2)  # in the store's shared array: the cases, and the weight behind the parameters
ROOM = 4096  # cases; they hold no task's id and no feature


class Past(NamedTuple):
    """What a calibration knows of rows that are gone."""

    parameters: np.ndarray
    weight: float
    cases: Cases


class Grounds(NamedTuple):
    evidence: np.ndarray = NOTHING  # as the last calibration found it, scaled to all the weight behind it
    cases: np.ndarray = NOTHING  # a row for each field of `Cases`; those past the tally mean nothing

    def has_room(self, tallies: np.ndarray) -> bool:
        return tallies.item(NOTED) < self.cases.shape[1]

    def note(self, tallies: np.ndarray, cases: Cases) -> None:
        """Of too many, an even spread. It is undone with the tally."""
        at, rows = int(tallies[NOTED]), np.flatnonzero(cases.weights)
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), ROOM - at)).astype(np.intp)]
        self.cases[:, at : at + len(rows)] = [field[rows] for field in cases]
        tallies[NOTED] += len(rows)

    def past(self, parameters: np.ndarray, tallies: np.ndarray) -> Past:
        noted = self.cases[:, : int(tallies[NOTED])] if len(self.cases) else np.zeros((len(Cases._fields), 0))
        return Past(parameters, tallies.item(BEHIND), Cases(*noted.copy()))

    def export(self, tallies: np.ndarray) -> dict[str, np.ndarray]:
        return {"parameters/evidence": self.evidence, "parameters/cases": np.array(self.past(tallies, tallies).cases)}

    @classmethod
    def fresh(cls, evidence: np.ndarray, notes_cases: bool) -> "Grounds":
        return cls(evidence, np.zeros((len(Cases._fields), ROOM)) if notes_cases else NOTHING)

    @classmethod
    def restored(cls, saved: SavedArrays, notes_cases: bool) -> "Grounds":
        grounds = cls.fresh(saved.take("parameters/evidence", (None, None)), notes_cases)
        count, weight = saved.check("parameters/tallies", (TALLIES,)).tolist()
        cases = saved.take("parameters/cases", (len(Cases._fields), None))
        if not (cases.shape[1] == count <= grounds.cases.shape[1] and weight >= 0 and (cases[1:] >= 0).all()):
            raise ValueError("the grounds of its parameters are invalid")
        if notes_cases:
            grounds.cases[:, : cases.shape[1]] = cases
        return grounds
