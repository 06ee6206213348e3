"""How often the population's intervals hold the truth where levels differ in slopes. Exits with 1 if out of range."""

import argparse
import itertools
import sys

import numpy as np

from tests.naive_time import model_for
from tests.simulations.coverage import POPULATION
from tests.sloped import IN_TIME, SlopedWorld, sloped_panel
from tests.tables import TARGETS, THRESHOLDS, TRUTH

# Ten tasks have only four regions, and so three degrees of freedom for the slope of those.
GROUPS = ("week",), ("region",)


def are_inside(target, groups, tasks, runs):
    """Of 95% intervals, as (runs, terms)."""
    found = []
    for seed in range(runs):
        world = SlopedWorld(target, groups, tasks, seed)
        table = world.new().fit(*world.draw()).population_table(label=0)
        terms, truth = [0, 1, 2, 3], TRUTH
        if target == "ordered":  # the thresholds have taken in the intercept
            terms, truth = [-3, -2, -1, 1, 2, 3], np.r_[THRESHOLDS - TRUTH[0], TRUTH[1:]]
        found.append((table["lower"][terms] < truth) & (table["upper"][terms] > truth))
    return np.array(found)


def are_inside_in_time(loss, tasks, runs):
    """The same for the slope of a price, which differs by two groupings."""
    found = []
    for seed in range(runs):
        X, y, _ = sloped_panel(loss, tasks, steps=24, regions=max(tasks // 5, 4), shelves=12, seed=seed)
        table = model_for(loss, **IN_TIME).fit(X, y).population_table()
        found.append([table["lower"][1] < -0.4 < table["upper"][1]])
    return np.array(found)


def report(name, inside):
    """Returns whether the share is out of range."""
    is_out = not POPULATION[0] <= inside.mean() <= POPULATION[1]
    print(f"{name}: {inside.mean():.1%}{' OUT OF RANGE' * is_out}", inside.mean(0).round(2), flush=True)
    return is_out


def main():
    parser = argparse.ArgumentParser("python -m tests.simulations.slopes", description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--tasks", nargs="+", type=int, default=[10, 200])
    options, short = parser.parse_args(), False
    for target, tasks, groups in itertools.product(options.targets, options.tasks, GROUPS):
        inside = are_inside(target, groups, tasks, options.runs)
        short |= report(f"{target}, {tasks} tasks, slopes by {groups[0]}", inside)
    for loss, tasks in itertools.product(sorted({"squared_error", "poisson"} & {*options.targets}), options.tasks):
        short |= report(f"{loss}, {tasks} tasks, with a clock", are_inside_in_time(loss, tasks, options.runs))
    return int(short)


if __name__ == "__main__":
    sys.exit(main())
