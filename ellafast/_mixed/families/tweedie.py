"""Amounts with zeros, as a Poisson number of gamma claims: a log link, and the variance φμ^power.

The parameters are the variance over the squared mean where that mean is one unit, the power, and the unit.
"""

import math
import numbers
from typing import Any, Self

import numpy as np
from scipy.special import expit, gammainc, gammaln, logit

from ..._jit.elementary import exp, log
from ..._jit.kernel import Number, Vector, VectorIn, inline_kernel, kernel
from ..._jit.simd import LANES, load, load_first, splat, store, store_first, total
from ..._linalg import lanes
from ..layout import Prior, Scaling, Traits
from .dispersed import Dispersed
from .family import Setting, Spread, Target

SPREAD, POWER, UNIT = range(3)
_POWERS = 1.03, 1.99  # that may be learned; nearer to one, the density is a comb of spikes
_FIRST_POWER, _FIRST_SPREAD = 1.5, (1e-3, 1e4)
_UNKNOWN = 1e12  # the spread while every y is zero, so that rows which show no unit leave no trace of one
_MANY_CLAIMS = 40.0  # from here on, a gamma with three of the sum's moments stands for it
_TABLED, _MOST_TERMS = 256, 256  # a series has some twenty that count


@kernel
def tweedie_link(setting: Setting, scores: Vector, targets: VectorIn, exposures: VectorIn, weights: Vector) -> float:
    loss, power, unit = splat(0.0), setting.parameters[POWER], setting.parameters[UNIT]
    up, down, firmness = 2.0 - power, power - 1.0, 1.0 / setting.parameters[SPREAD]
    for r in range(0, len(scores), LANES):
        count = len(scores) - r
        size = load_first(scores, r, count) + log(load_first(exposures, r, count) * (1.0 / unit))
        w, y = firmness * load_first(weights, r, count), load_first(targets, r, count) * (1.0 / unit)
        expected, seen = w * exp(up * size), w * y * exp(0.0 - down * size)
        loss += expected * (1.0 / up) + seen * (1.0 / down)
        store_first(scores, r, expected - seen, count)
        store_first(weights, r, up * expected + down * seen, count)
    return total(loss)


@inline_kernel
def _row_spread(
    setting: Setting, score: Number, exposure: Number, weight: Number, bend: Number, noise: float
) -> Spread:
    mean, own = max(exposure * lanes.exp(min(score, 300.0)), 1e-200), setting.parameters
    firmness = lanes.exp((2.0 - own[POWER]) * lanes.log(mean / own[UNIT])) / own[SPREAD]
    return weight * firmness, mean / firmness, 1.0


@kernel
def _sum_series(claims: VectorIn, shape: float, table: VectorIn, out: Vector, terms: Vector) -> None:
    """Dunn and Smyth's: the log density of log y at its mean, for so many expected claims of this shape.

    The terms are a bell in the number of claims, which a stride under its width sums as well as every term would.
    """
    of_shape = shape * math.log(shape)
    for r in range(len(claims)):
        rate = claims[r]
        if rate * min(shape, 1.0) > 1e5:
            out[r] = -0.5 * math.log(2.0 * math.pi * (1.0 + 1.0 / shape) / rate)
            continue
        growth, peak = (1.0 + shape) * math.log(rate) + of_shape, max(math.floor(rate + 0.5), 1.0)
        stride, top, count = max(math.floor(0.8 * math.sqrt(rate / (1.0 + shape))), 1.0), 0.0, 0
        for side in range(2):
            j, term = peak - side * stride, 0.0
            while j >= 1.0 and term > -23.0 and count + LANES < len(terms):
                term = j * growth - (table[int(j)] if j < len(table) else math.lgamma(j + 1.0) + math.lgamma(j * shape))
                top = term if j == peak else top
                term, j = term - top, j + (1 - 2 * side) * stride
                terms[count], count = term, count + 1
        summed = splat(0.0)
        store(terms, count, splat(-math.inf))
        for at in range(0, count, LANES):
            summed += exp(load(terms, at))
        out[r] = top + math.log(stride * total(summed)) - rate * (1.0 + shape)


class Tweedie(Dispersed):
    name = "tweedie"
    traits = Traits(
        1.0,
        1.0,
        is_discrete=False,
        kurtosis=1.0,
        least_variance=1e-3,
        variance_slope=0.5,
        mode_bias=1.0,
        turns_straight=True,
    )
    link, row_spread = staticmethod(tweedie_link), staticmethod(_row_spread)
    power: float | None = None  # if it is given

    def of_power(self, power: Any) -> Self:
        if power is not None and not (isinstance(power, numbers.Real) and 1.001 <= float(power) <= 1.999):
            raise ValueError(
                f"power must be None or lie between 1 and 2, by at least 0.001, not {power!r}: loss='poisson' has a "
                "power of 1, and loss='gamma' of 2"
            )
        twin = self.given(self.parameters)
        twin.power = None if power is None else float(power)
        return twin

    @property
    def settings(self) -> dict[str, Any]:
        return {"family": self.name, "power": self.power}

    @property
    def bounds(self) -> tuple[Any, Any]:  # type: ignore[override]
        edges = np.array([np.log([1e-8, _UNKNOWN]), logit(np.array(_POWERS) - 1)])[: 1 + (self.power is None)]
        return edges[:, 0], edges[:, 1]

    def with_units(self, scaling: Scaling, target: Target) -> tuple[Scaling, float]:
        self.check_reach(mean := target.mean or 0.5 / target.weight, target.exposure)
        return scaling._replace(origin=math.log(mean / target.exposure)), 1.0

    def first_parameters(self, target: Target) -> np.ndarray:
        if not target.mean:
            return np.array([_UNKNOWN, self.power or _FIRST_POWER, 1.0])
        spread = (target.weight * target.within / target.mean**2 + 2) / (target.weight + 2)
        return np.array([np.clip(spread, *_FIRST_SPREAD), self.power or _FIRST_POWER, target.mean])

    def are_valid(self, parameters: np.ndarray, classes: int) -> Any:
        return len(parameters) == 3 and 1 < parameters[POWER] < 2 and ((parameters > 1e-99) & (parameters < 1e99)).all()

    def coordinates(self) -> np.ndarray:
        return np.array([math.log(self.parameters[SPREAD]), logit(self.parameters[POWER] - 1)][: 2 - bool(self.power)])

    def at(self, coordinates: np.ndarray) -> Self:
        power = self.power or 1 + expit(coordinates[POWER])
        return self.given(np.array([math.exp(coordinates[SPREAD]), power, self.parameters[UNIT]]))

    def figures(self, prior: Prior) -> dict[str, float]:
        spread, power, unit = self.parameters.tolist()
        return {"dispersion": spread * unit ** (2 - power), "power": power}

    def mode_bias(self, means: np.ndarray) -> Any:
        return 3 - 2 * self.parameters[POWER]

    def variance(self, means: Any, exposures: Any) -> Any:
        spread, power, unit = self.parameters
        return spread * unit * unit * (means / unit) ** power

    def _claims(self, means: np.ndarray) -> np.ndarray:
        spread, power, unit = self.parameters
        return (means / unit) ** (2 - power) / (spread * (2 - power))

    @property
    def _shape(self) -> float:
        """Of one claim."""
        return float((2 - self.parameters[POWER]) / (self.parameters[POWER] - 1))

    def draw(self, rng: np.random.Generator, means: np.ndarray, exposures: Any, noises: Any) -> np.ndarray:
        claims = np.clip(self._claims(means) / noises, 1e-300, 1e15)
        return rng.gamma(self._shape * rng.poisson(claims), means / (self._shape * claims))

    def surprises(self, y: np.ndarray, means: np.ndarray) -> np.ndarray:
        return self._claims(means) * (1 + self._shape * y / means) - (1 + self._shape) * self._claims(y)

    def saturated(self, y: np.ndarray) -> np.ndarray:
        out, rows, counts = np.zeros(len(y)), np.flatnonzero(y > 0), np.arange(_TABLED)
        table, found = gammaln(counts + 1) + gammaln(counts * self._shape), np.empty(len(rows))
        _sum_series(np.maximum(self._claims(y[rows]), 1e-300), self._shape, table, found, np.empty(_MOST_TERMS))
        out[rows] = found - np.log(y[rows])
        return out

    def below(self, y: np.ndarray, means: np.ndarray, spreads: np.ndarray) -> np.ndarray:
        """A larger spread comes from more varied claims, so that the zeros stay as many."""
        claims = self._claims(means)
        shapes, out = 1 / np.maximum(spreads * claims - 1, 1 / self._shape), np.exp(-claims)
        few, many = (np.flatnonzero(((claims < _MANY_CLAIMS) == side) & (y > 0)) for side in (True, False))
        reach = 5.5 * np.sqrt(claims[few])
        first, last = np.maximum(np.floor(claims[few] - reach), 1), np.ceil(claims[few] + reach + 2 * (reach > 0.5))
        sizes = (last - first + 1).astype(np.intp)
        at, counts = few.repeat(sizes), (first - np.cumsum(sizes) + sizes).repeat(sizes) + np.arange(sizes.sum())
        factorials = gammaln(np.arange(last.max(initial=0) + 1) + 1)[counts.astype(np.intp)]
        chances = np.exp(counts * np.log(claims)[at] - claims[at] - factorials)
        above = chances * (1 - gammainc(counts * shapes[at], (y * claims * shapes / means)[at]))
        out[few] = np.maximum(1 - np.bincount(at, above, len(y))[few], out[few])
        share = 2 * (shapes[many] + 1) / (shapes[many] + 2)  # of the mean that lies above the gamma's start
        sizes = share * share / spreads[many]
        out[many] = gammainc(sizes, sizes * np.maximum(1 + (y[many] / means[many] - 1) / share, 0))
        return out
