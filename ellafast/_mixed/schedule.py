"""When a stream calibrates: as it grows, and on evidence that the prior no longer fits.

Each rule waits for work in proportion to the model's size, so the cost per task is constant, amortised.
"""

import math

import numpy as np

from .kernels import schedule as rules
from .kernels.layout import NOISE, SURPRISE, Prior, TaskFits
from .wild import most_wild

_MATTERS, _SHRUNK = 1e-3, 0.75  # shares of the tasks or the rows

# In the order of the rules' counters.
_COUNTERS = ("weight_seen", "weight_seen_then", "tasks_then", "weight_then", "wild_since", "tasks_since")
SHAPES: dict[str, tuple[int, ...]] = dict.fromkeys(_COUNTERS, (1,)) | {"signs_then": (2,), "signs": (3, 2)}
SHAPES |= dict.fromkeys(("unsolved", "growth_due"), (1,))


def signs_of(fits: list[TaskFits], priors: list[Prior]) -> np.ndarray:
    """For each task, its surprise and its log noise over the typical one."""
    signs = np.zeros((len(fits[0].states), 2))
    for fit, prior in zip(fits, priors):
        signs[:, 0] += fit.states[:, SURPRISE]
        signs[:, 1] += np.log(fit.summaries[:, NOISE] / prior.typical_noise)
    return np.minimum(np.maximum(signs / len(fits), -2.0), 10.0)


class CalibrationDue(Exception):
    """Undoes a streaming step."""


class Schedule:
    """Counters at the start of the store's shared array. Most `note` methods raise `CalibrationDue`."""

    def __init__(self, shared: np.ndarray) -> None:
        self.counters = shared[: sum(map(math.prod, SHAPES.values()))]

    @property
    def seen(self) -> float:
        return self.counters.item(rules.SEEN)

    @property
    def most_wild(self) -> int:
        return most_wild(int(self.counters.item(rules.TASKS_THEN)))

    def restart(self, seen: float, tasks: int, weight: float, signs: np.ndarray, growth_due: float) -> None:
        self.counters[: rules.WILD_SINCE], self.counters[rules.GROWTH_DUE] = (seen, seen, tasks, weight), growth_due
        self.counters[rules.SIGNS_THEN : rules.SIGNS] = signs

    def shrink_to(self, tasks: int, weight: float) -> None:
        """After `forget`. A task of huge weight would otherwise put off every later calibration."""
        np.minimum(
            self.counters[: rules.WILD_SINCE], [weight, weight, tasks, weight], out=self.counters[: rules.WILD_SINCE]
        )

    def can_spare(self, weight: float, tasks_left: int) -> bool:
        """Whether a task of this weight had so little say in the last calibration that it may go without another."""
        tasks, total = self.counters[[rules.TASKS_THEN, rules.WEIGHT_THEN]].tolist()
        return _MATTERS * tasks_left >= 1 and weight <= 10 * _MATTERS * total and tasks_left >= _SHRUNK * tasks

    def note_growth(self, weight: float, tasks: int, auto_refine: bool) -> None:
        if rules.note_growth(self.counters, weight, tasks, auto_refine):
            raise CalibrationDue

    def note_strain(self, strain: float, newly_wild: int, auto_refine: bool) -> None:
        if rules.note_strain(self.counters, strain, newly_wild, self.most_wild, auto_refine):
            raise CalibrationDue

    def note_signs(self, signs: np.ndarray, novelty: np.ndarray, auto_refine: bool) -> None:
        if rules.note_signs(self.counters, signs, novelty, auto_refine):
            raise CalibrationDue

    def note_unsolved(self, weight: float) -> bool:
        """Whether the basis is to be solved for, after a single row."""
        return rules.note_unsolved(self.counters, weight)
