"""The value that stands in for a gap: a mean that wild values cannot move, however the rows are partitioned."""

from typing import NamedTuple

import numpy as np

from .checks import LARGEST

_MOST_BINS = 4096
_FENCE = 10.0  # times the range from 1% to 99%


class Histogram(NamedTuple):
    """Values binned by their leading bits, as many bits as `_MOST_BINS` allows.

    The bins depend only on the set of values, so the parts of a column merge to the histogram of the whole.
    """

    dropped: int  # bits
    keys: np.ndarray  # of one value in each bin, rising
    means: np.ndarray
    weights: np.ndarray


def _binned(dropped: int, keys: np.ndarray, values: np.ndarray, weights: np.ndarray) -> Histogram:
    if not len(keys):
        return Histogram(dropped, keys, values, weights)
    steps = keys[1:] ^ keys[:-1]  # neighbours share a bin once all bits in which they differ are dropped
    if len(steps) >= _MOST_BINS:
        dropped = max(dropped, int(np.partition(steps, -_MOST_BINS)[-_MOST_BINS]).bit_length())
    starts = np.flatnonzero(np.append(True, steps >> np.uint64(dropped) != 0))
    totals, firsts = np.add.reduceat(weights, starts), values[starts]
    beyond = values - np.repeat(firsts, np.diff(starts, append=len(keys)))
    return Histogram(dropped, keys[starts], firsts + np.add.reduceat(beyond * weights, starts) / totals, totals)


def histogram_of(values: np.ndarray, weights: np.ndarray) -> Histogram:
    """Of the usable values. `weights` are positive, or empty for ones."""
    usable = np.abs(values) < LARGEST
    values = values[usable] + 0.0
    if len(weights):
        order = np.argsort(values)
        values, weights = values[order], weights[usable][order]
    else:
        values, weights = np.sort(values), np.ones(len(values))
    bits = values.view(np.uint64)
    return _binned(0, np.where(values < 0, ~bits, bits | np.uint64(1 << 63)), values, weights)


def merge_histograms(parts: list[Histogram]) -> Histogram:
    keys, means, weights = map(np.concatenate, zip(*((part.keys, part.means, part.weights) for part in parts)))
    order = np.argsort(keys)
    return _binned(max(part.dropped for part in parts), keys[order], means[order], weights[order])


def fill_of(histogram: Histogram) -> float:
    means, weights = histogram.means, histogram.weights
    if not len(means):
        return 0.0
    below = np.cumsum(weights)
    low, high = means[np.searchsorted(below, np.array([0.01, 0.99]) * below[-1])]
    kept = (means >= low - _FENCE * (high - low)) & (means <= high + _FENCE * (high - low))
    return float(low + (means[kept] - low) @ (weights[kept] / weights[kept].sum()))
