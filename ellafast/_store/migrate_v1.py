"""Format 1, whose shared state was one vector, as format 2. Every size here is format 1's own and never changes."""

import math
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


class _Vector:
    """Format 1's array `shared`, read from the front."""

    def __init__(self, numbers: np.ndarray) -> None:
        self.left = numbers

    def take(self, *shape: int) -> np.ndarray:
        if self.left.ndim != 1 or min(shape) < 0 or math.prod(shape) > len(self.left):
            raise ValueError("its sizes do not match its arrays")
        part, self.left = np.split(self.left, [math.prod(shape)])
        return part.reshape(shape)

    def name(self, *names: str) -> Arrays:
        """Single numbers. Those with an empty name are dropped."""
        return {name: number for name, number in zip(names, self.take(len(names), 1)) if name}

    def sums(self, d: int, k: int) -> Arrays:
        return {"b": self.take(k, d), "peaks": self.take(k, d + 1), "A": self.take(k * (k + 1) // 2, d * (d + 1) // 2)}


def _ella(shared: _Vector, d: int, k: int) -> Arrays:
    arrays = shared.name("task_count", "pending_updates", "updates", "subtractions", "rebuilds", "", "", "")
    arrays |= {"users": shared.take(k), "basis": shared.take(k, d)} | shared.sums(d, k)
    return arrays | {"solver/memory": shared.take(len(shared.left))}


def _estimator(shared: _Vector, d: int, heads: int) -> Arrays:
    counters = ("weight_seen", "weight_seen_then", "tasks_then", "weight_then")
    arrays = shared.name(*(f"schedule/{name}" for name in counters))
    arrays |= {"scaling/centre": shared.take(d), "scaling/scale": shared.take(d)}
    for h, (components, on_cg) in enumerate(shared.take(heads, 2).tolist()):
        k = int(components) + 1
        own = shared.name("", "", "typical_noise", "trust", "coupling", "pooled_dof", "subtractions")
        own |= {"psi": shared.take(d), "basis_covariance": shared.take(d, d), "basis": shared.take(k, d)}
        own |= {"ridge": shared.take(k, d)} | shared.sums(d, k)
        own["solver/memory"] = shared.take(4 + 2 * d + d * d if on_cg else 0)
        own |= {"typical_rate": np.ones(1), "rate_power": np.zeros(1)}
        if not own["basis_covariance"][-1, -1]:
            own["basis_covariance"] = np.zeros((0, 0))
        arrays |= {f"effects{h}/{name}": array for name, array in own.items()}
    return arrays


def _not_in_format_1(arrays: Arrays, records: np.ndarray, family: str) -> Arrays:
    """Ranges are guessed from the moments, and nothing is wild until the next calibration."""
    centre, scale = arrays["scaling/centre"], arrays["scaling/scale"]
    d, count, weights = len(centre), len(records), records[:, 1:2]
    origin, unit = (centre[-1], 1 / scale[-1] if scale[-1] else abs(centre[-1]) or 1.0)
    units = (origin, unit, unit * unit) if family == "squared_error" else (0.0, 1.0, 1.0)
    new = {f"scaling/{name}": np.array([value]) for name, value in zip(("origin", "unit", "noise_unit"), units)}
    new |= {"scaling/mixing": np.zeros((0, 0)), "fences/slack": np.maximum(1e-12 * np.abs(centre), 1e-145)}
    new |= {"fences/low": np.full(d, -1.3e154), "fences/high": np.full(d, 1.3e154)}
    means, variances = records[:, 3 : 3 + d], records[:, 2 + d + np.cumsum(np.arange(1, d + 1))]
    reach = np.sqrt(np.maximum(variances, 0) * np.clip(weights - 1, 1, 9))
    new |= {"tasks/ranges": np.hstack([means - reach, means + reach]), "tasks/wild": np.zeros((count, 1))}
    if family == "poisson":
        new["tasks/amounts"] = np.hstack([np.ones((count, 1)), weights])
    sizes = {"wild_since": 1, "tasks_since": 1, "signs": (3, 2), "unsolved": 1, "run": 3}
    return (
        new
        | {f"schedule/{name}": np.zeros(size) for name, size in sizes.items()}
        | {"schedule/signs_then": np.eye(2)[0], "schedule/growth_due": np.ones(1)}
    )


def migrate(description: dict[str, Any], old: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Takes and returns a decoded description."""
    if (learned := description.get("learned")) is None:
        return description, old
    old, parameters, columns, details = dict(old), description["parameters"], learned["columns"], learned["details"]
    shared = _Vector(old.pop("shared"))
    if description["kind"] == "ELLA":
        arrays = _ella(shared, columns["count"] + parameters["fit_intercept"], parameters["k"])
    else:
        levels = sum(len(names) - 1 for _, names in columns["levels"])
        classes = 0 if learned["classes"] is None else len(learned["classes"])
        d = columns["count"] + (columns["task"] is None) + levels
        arrays = _estimator(shared, d, classes if classes > 2 else 1)
        details = details | {"family": {0: "squared_error", 1: "logistic", 2: "poisson"}[details["family"]]}
        arrays |= _not_in_format_1(arrays, old["records"], details["family"])
    if len(shared.left):
        raise ValueError("its sizes do not match its arrays")
    if "rows" in old:
        arrays["rows"], (starts, counts) = old.pop("rows"), old.pop("extents").T
        if not np.array_equal(starts, np.cumsum(counts) - counts):
            raise ValueError("its stored rows do not match their extents")
        arrays["tasks/row_counts"] = counts.copy()
    if "tasks" in old:
        arrays["tasks/ids"] = old.pop("tasks")
    arrays |= {f"tasks/{name.replace('terms', 'summaries')}": array for name, array in old.items()}
    return description | {"learned": learned | {"details": details}}, arrays
