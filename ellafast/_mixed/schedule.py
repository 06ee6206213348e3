"""When a stream calibrates."""

import math

import numpy as np

_STRAIN = 4.0  # calibrate if one task alone adds this many times a column's pooled variance
SHAPES: dict[str, tuple[int, ...]] = dict.fromkeys(
    ("weight_seen", "weight_seen_then", "tasks_then", "weight_then"), (1,)
)


class Schedule:
    """Counters in the store's shared array. "Then" is at the last calibration."""

    def __init__(self, views: dict[str, np.ndarray]) -> None:
        self.seen, self.seen_then, self.tasks_then, self.weight_then = (views[name] for name in SHAPES)

    def restart(self, seen: float, tasks: int, weight: float) -> None:
        self.seen[0], self.seen_then[0], self.tasks_then[0], self.weight_then[0] = seen, seen, tasks, weight

    def shrink_to(self, tasks: int, weight: float) -> None:
        """After `forget`. A task of huge weight would otherwise put off every later calibration."""
        for counter in (self.seen, self.seen_then, self.weight_then):
            counter[0] = min(counter[0], weight)
        self.tasks_then[0] = min(self.tasks_then[0], tasks)

    def note_growth(self, weight: float, tasks: int, auto_refine: bool) -> bool:
        """Count a call's rows. Returns whether calibration is due."""
        self.seen[0] = seen = self.seen.item() + weight
        then = self.tasks_then.item()
        return not then or (auto_refine and (seen >= 2 * self.seen_then.item() or tasks >= 2 * then))

    def is_strained(self, strain: float, auto_refine: bool) -> bool:
        return strain == math.inf or (auto_refine and strain > _STRAIN * self.weight_then.item())
