"""Joint draws of rows' means, and of new observations."""

import math

import numpy as np

from ..._runtime.limits import check_memory
from ..families import Posteriors
from .joint import Query, joint_of

_NUMBERS = 1 << 21  # drawn at once


def draws_of(query: Query, wide: list[Posteriors], count: int, noise: bool, rng: np.random.Generator) -> np.ndarray:
    """As (draws, rows); for classes their positions, or with no noise their chances. `wide` are the widened scores."""
    (model, table, _, scores), first = query, wide[0]
    family, rows = model.family, len(table.features)
    shape = (count, rows, *([len(model.plan.classes)] if model.plan.classes is not None and not noise else []))
    check_memory(
        math.prod(shape),
        f"{count:,} draws of {rows:,} rows",
        "ask for fewer rows or draws, or for sums call predict_total",
    )
    doubts = [[*joint.own, *joint.shared] for joint in (joint_of(query, h) for h in range(len(scores)))]
    out, medians = np.empty(shape), [family.medians(own)[:, None] for own in wide]
    stretches = (
        1.0
        if first.variances is scores[0].variances
        else np.sqrt(first.variances / (scores[0].variances + 1e-300))[:, None]
    )
    step = max(_NUMBERS // max(rows * len(scores), *(doubt.size for doubt in doubts[0])), 1)
    owners = first.groups.spread(np.arange(len(first.noises)))
    for start in range(0, count, step):
        size, values = min(step, count - start), []
        louder = family.draw_loudness(rng, first.freedom, size)[owners]
        for median, own in zip(medians, doubts):
            errors = np.zeros((rows, size))
            for doubt in own:
                doubt.draw(rng, errors)
            values.append((median + stretches * np.sqrt(louder) * errors).T.ravel())
        exposures = np.tile(first.exposures, size) if np.ndim(first.exposures) else first.exposures
        found = family.means_at(values, exposures)
        if noise:
            noises = np.broadcast_to(first.noises[owners, None] * louder, (rows, size)).T.ravel()
            found = family.observe(rng, found, exposures, noises, first.noise_unit)
        out[start : start + size] = found.reshape(size, *shape[1:])
    return out
