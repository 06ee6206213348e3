"""What `monotone` adds to the held-out loss where the truth obeys it. Exits with 1 if a case loses 1% or more."""

import argparse
import itertools
import sys

import numpy as np

from tests.priced import PricedWorld
from tests.tables import TARGETS

MOST = 0.01
ORDERED = [target for target in TARGETS if target != "three"]
# A world, the model's settings, and each task's rows.
CASES = {
    "lines": ({}, {}, 30),
    "few rows": ({"tasks": 400}, {}, 4),
    "no effect": ({"shape": "none"}, {}, 30),
    "group slopes": ({"groups": ("week", "region"), "sloped": ("week", "region")}, {}, 30),
    "clock": ({"timed": True}, {}, 40),
    "group slopes, clock": ({"groups": ("week", "region"), "sloped": ("week", "region"), "timed": True}, {}, 40),
    "lines, trees": ({"bends": True}, {"nonlinear": True}, 60),
    "hinge, trees": ({"shape": "hinge", "bends": True}, {"nonlinear": True}, 60),
    "steps, trees": ({"shape": "steps", "bends": True}, {"nonlinear": True}, 60),
    "steps, trees, clock": ({"shape": "steps", "bends": True, "timed": True}, {"nonlinear": True}, 60),
}


def cost(target, case, seed):
    kind, settings, rows = CASES[case]
    world = PricedWorld(target, seed=seed, **{"tasks": 60} | kind)
    learned, held = world.draw(rows), world.draw(20 if world.timed else 12_000 // world.tasks)
    free, bound = (world.new(**settings, **own).fit(*learned) for own in ({"monotone": None}, {}))
    return world.loss(bound, *held) / world.loss(free, *held) - 1


def main():
    parser = argparse.ArgumentParser("python -m tests.simulations.monotone", description=__doc__)
    parser.add_argument("--runs", type=int, default=24)
    parser.add_argument("--targets", nargs="+", choices=ORDERED, default=ORDERED)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    options, dear = parser.parse_args(), False
    for case, target in itertools.product(options.cases, options.targets):
        costs = np.array([cost(target, case, seed) for seed in range(options.runs)])
        dear |= costs.mean() >= MOST
        print(f"{case}, {target}: {costs.mean():+.2%} ± {costs.std() / max(len(costs) - 1, 1) ** 0.5:.2%}", flush=True)
    return int(dear)


if __name__ == "__main__":
    sys.exit(main())
