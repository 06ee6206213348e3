"""How often the population's intervals hold the truth where levels differ in slopes. Exits with 1 if out of range."""

import argparse
import itertools
import sys

import numpy as np

from tests.simulations.coverage import POPULATION
from tests.sloped import SlopedWorld
from tests.tables import TARGETS, TRUTH

# Ten tasks have only four regions, and so three degrees of freedom for the slope of those.
GROUPS = ("week",), ("region",)


def are_inside(target, groups, tasks, runs):
    """Of 95% intervals, as (runs, terms)."""
    found = []
    for seed in range(runs):
        world = SlopedWorld(target, groups, tasks, seed)
        table = world.new().fit(*world.draw()).population_table(label=0)
        found.append((table["lower"][:4] < TRUTH) & (table["upper"][:4] > TRUTH))
    return np.array(found)


def main():
    parser = argparse.ArgumentParser("python -m tests.simulations.slopes", description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    options, short = parser.parse_args(), False
    for target, tasks, groups in itertools.product(options.targets, (10, 200), GROUPS):
        inside = are_inside(target, groups, tasks, options.runs)
        short |= not POPULATION[0] <= inside.mean() <= POPULATION[1]
        print(f"{target}, {tasks} tasks, slopes by {groups[0]}: {inside.mean():.1%}", inside.mean(0).round(2))
    return int(short)


if __name__ == "__main__":
    sys.exit(main())
