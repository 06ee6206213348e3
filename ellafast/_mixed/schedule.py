"""When a stream calibrates: as it grows, and on evidence that the prior no longer fits.

Each rule waits for work in proportion to the model's size, so the cost per task is constant, amortised.
"""

import math

import numpy as np

from .kernels.layout import NOISE, SURPRISE, Prior, TaskFits
from .wild import most_wild

_STRAIN = 4.0  # calibrate if one task alone adds this many times a column's pooled variance
_STALE = 0.25  # fences are old after this many times the rows held
_TURNOVER, _LEAST_TURNOVER = 4.0, 500.0  # under decay, after this many times the rows held, and this many rows
_SHIFTS, _ERRORS = np.array([0.2, 0.1]), 4.0  # a sign must move this far, and by this many standard errors

_COUNTERS = ("weight_seen", "weight_seen_then", "tasks_then", "weight_then", "wild_since", "tasks_since")
SHAPES: dict[str, tuple[int, ...]] = dict.fromkeys(_COUNTERS, (1,)) | {"signs_then": (2,), "signs": (3, 2)}


def signs_of(fits: list[TaskFits], priors: list[Prior]) -> np.ndarray:
    """For each task, its surprise and its log noise over the typical one."""
    signs = np.zeros((len(fits[0].states), 2))
    for fit, prior in zip(fits, priors):
        signs[:, 0] += fit.states[:, SURPRISE]
        signs[:, 1] += np.log(fit.summaries[:, NOISE] / prior.typical_noise)
    return np.clip(signs / len(fits), -2.0, 10.0)


class Schedule:
    """Counters in the store's shared array. "Then" is the last calibration."""

    def __init__(self, views: dict[str, np.ndarray]) -> None:
        self.seen, self.seen_then, self.tasks_then, self.weight_then = (views[name] for name in _COUNTERS[:4])
        self.wild_since, self.tasks_since = views["wild_since"], views["tasks_since"]
        self.signs_then = views["signs_then"]
        self.signs = views["signs"]  # fading sums of each sign's change to the powers 0, 1 and 2

    def restart(self, seen: float, tasks: int, weight: float, signs: np.ndarray) -> None:
        self.seen[0], self.seen_then[0], self.tasks_then[0], self.weight_then[0] = seen, seen, tasks, weight
        self.signs_then[:] = signs

    def shrink_to(self, tasks: int, weight: float) -> None:
        """After `forget`. A task of huge weight would otherwise put off every later calibration."""
        for counter in (self.seen, self.seen_then, self.weight_then):
            counter[0] = min(counter[0], weight)
        self.tasks_then[0] = min(self.tasks_then[0], tasks)

    def note_growth(self, weight: float, tasks: int, auto_refine: bool) -> bool:
        """Count a call's rows. Like the next two, it returns whether calibration is due."""
        self.seen[0] = seen = self.seen.item() + weight
        then, seen_then = self.tasks_then.item(), self.seen_then.item()
        turnover = max(_TURNOVER * self.weight_then.item(), _LEAST_TURNOVER)
        return not then or (auto_refine and (seen - seen_then >= min(seen_then, turnover) or tasks >= 2 * then))

    def note_strain(self, strain: float, newly_wild: int, auto_refine: bool) -> bool:
        if newly_wild:
            self.wild_since[0] += newly_wild
        crowded = newly_wild > 0 and self.wild_since.item() > most_wild(int(self.tasks_then.item()))
        weight = self.weight_then.item()
        # A column with a trend walks out of its fences, so old ones are drawn again before they accuse a task.
        stale = newly_wild > 0 and self.seen.item() - self.seen_then.item() >= _STALE * weight
        return strain == math.inf or (auto_refine and (crowded or stale or strain > _STRAIN * weight))

    def note_signs(self, signs: np.ndarray, novelty: np.ndarray, auto_refine: bool) -> bool:
        """`novelty` is the share of each task's rows that is new, and so how far it counts as a fresh witness."""
        changes, count, tasks = signs - self.signs_then, float(novelty.sum()), self.tasks_then.item()
        self.signs *= math.exp(-count / max(tasks / 4, 32))
        self.signs += np.array([(count, count), novelty @ changes, novelty @ changes**2])
        self.tasks_since[0] += count
        if not auto_refine or self.tasks_since.item() < max(tasks / 8, 16):
            return False
        weight, sums, squares = self.signs
        return bool(((np.abs(sums) > _SHIFTS * weight) & (sums**2 > _ERRORS**2 * (squares - sums**2 / weight))).any())
