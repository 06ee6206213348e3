"""A family's own parameters in a calibration: those under which each row is likeliest, as the other rows foretell it.

That is where the marginal likelihood stands still too, as far as the posteriors are normal.
"""

import math

import numpy as np

from ..._jit.kernel import unchecked
from ..._runtime.memory import own_scratch
from ..families import Cases, Family, Shaped
from ..families.log_link import lifts_of
from ..grounds import Past
from ..layout import NOTHING, Prior
from ..tasks.kernels.rows import leave_out
from ..tasks.shards import Shard, Shards
from ..terms.term import Refit

_FIRST_CASES = 4096  # until the steps are as short as these can tell
_NEAR, _SETTLED = 4.0, 1.0  # squared steps, in standard errors
_MOST_ROUNDS, _REST, _MOST_PASSES = 8, 3, 24  # Newton steps in a pass; passes between looks once settled; and in all
_GOLDEN = (5**0.5 - 1) / 2  # its multiples fall in step with no period of the rows


def _count(shard: Shard) -> int:
    return len(shard.data.rows)


def _sample(count: int, share: float) -> np.ndarray:
    return np.flatnonzero(np.arange(1, count + 1) * _GOLDEN % 1 < share).astype(np.int64)


def _cases_in_time(shard: Shard, prior: Prior, share: float) -> Cases:
    rows, (means, variances) = shard.notes["rows"], shard.notes["heads"][0].left_out
    means = means + rows.offsets.sum(axis=0) + lifts_of(variances) * (prior.traits.mode_bias != 0)
    return Cases(*np.array([means, variances, rows.y, rows.exposures, rows.weights])[:, _sample(len(means), share)])


def _cases(shard: Shard, prior: Prior, share: float, on_mean: float) -> Cases:
    """m takes `on_mean` degrees of freedom from each unit of weight."""
    loss, data, chosen = shard.linearise(0, prior)[0], shard.data_of(0), _sample(_count(shard), share)
    spent, out = on_mean * shard.weights() + (data.spent if len(data.spent) else 0.0), np.empty((2, len(chosen)))
    unchecked(leave_out)(loss, prior.scaling, chosen, spent, out, own_scratch(2 * len(prior.psi) + 16))
    means = prior.scaling.origin + out[0] + (data.offsets[chosen] if len(data.offsets) else 0.0)
    exposures = data.rows[chosen, data.exposure_at] if data.exposure_at >= 0 else np.ones(len(chosen))
    return Cases(means, out[1], data.rows[chosen, -2], exposures, data.rows[chosen, -1])


def _note_cases(shard: Shard, prior: Prior, share: float, on_mean: float) -> float:
    """Returns their weight."""
    cases = _cases_in_time(shard, prior, share) if shard.whitened else _cases(shard, prior, share, on_mean)
    shard.notes = shard.notes | {"cases": cases._replace(weights=cases.weights / share)}
    return float(cases.weights.sum() / share)


def _evidence(shard: Shard, family: Shaped) -> np.ndarray:
    return family.evidence(shard.notes["cases"])


class ParameterFit(Refit):
    """With a `past`, what the cases give is averaged with the earlier parameters, which fade as they are outgrown."""

    def __init__(self, shards: Shards, family: Shaped, first: np.ndarray, past: Past | None) -> None:
        self.shards, self.past, self.rows = shards, past, sum(shards.map(_count))
        self.found, self.first = family.given(first), first
        self.held = sum(weights.sum() for weights in shards.map(Shard.weights))
        self.size, self.passes, self.rests, self.moved = float(_FIRST_CASES), 0, 0, math.inf
        self.evidence, self.weight = NOTHING, 0.0

    @property
    def is_settled(self) -> bool:
        return self.moved < _SETTLED or self.passes >= _MOST_PASSES

    def _improve(self, share: float) -> float:
        """Returns how long the first step was."""
        lengths: list[float] = []
        while len(lengths) < _MOST_ROUNDS and (not lengths or lengths[-1] > _NEAR):
            parts = [self.found.evidence(self.past.cases)] if self.past else []
            self.evidence = np.sum([*parts, *(self.shards.map(_evidence, self.found) if self.rows else ())], axis=0)
            self.found, length = self.found.improved(self.evidence, self.first, not (self.past or lengths))
            lengths.append(length * share)
            if self.found.is_ordered and not self.past and self.passes > 1:  # more would undo the allowance
                break
        return lengths[0]

    def step(self, h: int, prior: Prior) -> tuple[Prior, float]:
        self.passes, self.rests = self.passes + 1, self.rests - 1
        if self.rests > 0 or not (self.rows or self.past):
            return prior, 0.0
        share, on_mean = min(self.size / max(self.rows, 1), 1.0), (len(prior.psi) - 1) / (self.held + len(prior.psi))
        weight = sum(self.shards.map(_note_cases, prior, share, on_mean * (not self.past))) if self.rows else 0.0
        self.moved, parameters = self._improve(share), self.found.parameters
        if share < 1 and self.size < self.found.most_cases:
            self.size, self.moved = (
                self.found.most_cases if self.moved < _NEAR or self.passes > 8 else self.size,
                math.inf,
            )
        self.rests, self.weight = _REST * self.is_settled, weight
        if self.past:
            weight += self.past.cases.weights.sum()
            earlier = self.past.weight**2 / (self.past.weight + weight + 1e-300)
            kept = earlier / (earlier + weight) if weight else 1.0
            parameters, self.weight = kept * self.first + (1 - kept) * parameters, earlier + weight
            self.evidence = self.evidence * (self.weight / weight if weight else 1.0)
        return prior._replace(parameters=parameters), 0.0


def parameter_fits(shards: Shards, family: Family, priors: list[Prior], past: Past | None = None) -> list[ParameterFit]:
    """One, if the family has any to learn. It goes after the terms' refits."""
    if not (isinstance(family, Shaped) and len(priors[0].parameters)):
        return []
    return [ParameterFit(shards, family, priors[0].parameters, past)]
