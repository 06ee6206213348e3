"""Making sure of monotone trees. With smoothed leaves, LightGBM lets a few splits through that break its constraint."""

import dataclasses
import math

import numpy as np

from .forest import Forest


def _ordered(signs: list[int], children: list[list[int]], leaves: list[float]) -> list[float]:
    """One tree's leaves. Where the two sides of a split with a sign overlap, both are cut off in the middle."""
    # Splits stand first and the leaves last, in reverse, so that a child's number is its index.
    ranges = [(0.0, 0.0)] * len(signs) + [(leaf, leaf) for leaf in reversed(leaves)]
    for split in reversed(range(len(signs))):
        lows, highs = zip(*(ranges[child] for child in children[split]))
        ranges[split] = min(lows), max(highs)
    limits = [(-math.inf, math.inf)] * len(ranges)
    for split, sign in enumerate(signs):
        (lower, upper), (floor, ceiling) = children[split][:: sign or 1], limits[split]
        limits[lower] = limits[upper] = floor, ceiling
        if sign and ranges[lower][1] > ranges[upper][0]:
            middle = min(max((ranges[lower][1] + ranges[upper][0]) / 2, floor), ceiling)
            limits[lower], limits[upper] = (floor, middle), (middle, ceiling)
    return [min(max(leaf, floor), ceiling) for leaf, (floor, ceiling) in zip(leaves, reversed(limits))]


def with_signs(forest: Forest, signs: list[int]) -> Forest:
    """One that never falls with an input whose sign is 1, and never rises with one whose sign is -1."""
    by_split, children, leaves = (
        np.array(signs)[forest.columns].tolist(),
        forest.children.tolist(),
        forest.leaves.copy(),
    )
    first = 0
    for tree, size in enumerate(forest.sizes.ravel().tolist()):
        splits, own = slice(first, first + size), slice(first + tree, first + tree + size + 1)
        leaves[own] = _ordered(by_split[splits], children[splits], leaves[own].tolist())
        first += size
    return dataclasses.replace(forest, leaves=leaves)
