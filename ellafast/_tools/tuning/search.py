"""Finding the best point of a grid without trying them all."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Point = dict[str, Any]
Grid = Mapping[str, Sequence[Any]]

_LEAST_GAIN = 2e-4  # of the score; a smaller one is noise
_PATIENCE = 2


def climb(score: Callable[[Point], float], grid: Grid, start: Point) -> Point:
    """Move along one axis at a time, both ways until `_PATIENCE` steps running gain nothing, until no axis gains."""
    at = functools.cache(lambda *values: score(dict(zip(grid, values))))
    best, earlier = {name: start[name] for name in grid}, None
    while best != earlier:
        earlier = best
        for name, values in grid.items():
            position = values.index(best[name])
            for way in (values[position + 1 :], values[:position][::-1]):
                misses = 0
                for value in way:
                    trial, reached = best | {name: value}, at(*best.values())
                    if at(*trial.values()) > (reached + _LEAST_GAIN * abs(reached) if reached > -math.inf else reached):
                        best, misses = trial, 0
                    elif (misses := misses + 1) == _PATIENCE:
                        break
    return best


def _settle(score: Callable[[Point], float], grid: Grid, best: Point) -> Point:
    """Move to the best neighbour, diagonals included, until none is better. The penalties trade against each other."""
    earlier = None
    while best != earlier:
        places = {name: values.index(best[name]) for name, values in grid.items()}
        near = [grid[name][max(place - 1, 0) : place + 2] for name, place in places.items()]
        earlier, best = best, max([best, *(dict(zip(grid, values)) for values in itertools.product(*near))], key=score)
    return best


def search(score: Callable[[Point], float], grid: Grid, start: Point) -> None:
    """Call `score`, which should remember its results, on the points that are worth it."""
    score(start)
    best = climb(score, grid, start)
    position = grid["k"].index(best["k"])
    # The next k either way gets a climb of its own, as it may want other penalties.
    rivals = [climb(score, {**grid, "k": [k]}, best | {"k": k}) for k in grid["k"][max(position - 1, 0) : position + 2]]
    best = max(rivals, key=score)
    best = _settle(score, {**grid, "k": [best["k"]]}, best)
    # The next weaker ridges win a tie, so they get their best chance too.
    for ridge in grid["ridge"][: grid["ridge"].index(best["ridge"])][-2:]:
        climb(score, {**grid, "k": [best["k"]], "ridge": [ridge]}, best | {"ridge": ridge})
