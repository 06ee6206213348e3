"""How often intervals hold the truth, in seeded simulations. Exits with 1 if a share is out of its range."""

import argparse
import itertools
import sys

import numpy as np

from tests.simulations import skewed
from tests.tables import AROUND, CLASSES, TARGETS, THRESHOLDS, TRUTH, World

POPULATION, PREDICTION = (0.92, 0.98), (0.87, 0.96)  # for 95% and 90%
TOTAL = 0.02  # how far the predictions' total may be from that of a skewed y
NEWCOMERS = 0.05  # the same for tasks never seen, under "average"
WARNED = 0.01  # the share of such fits that may take a true value for a mistake


def population_errors(target, groups, tasks, runs):
    """Each estimate's error over the reach of its 95% interval, as (runs, terms).

    A softmax's scores have no origin, so there the truth is that of the scores less their mean over the classes.
    """
    errors = []
    for seed in range(runs):
        world = World(target, groups, tasks, seed)
        table = world.new().fit(*world.draw()).population_table(label=0)
        terms, truth = [0, 1, 2, 3], TRUTH
        if target == "ordered":
            terms, truth = [-3, -2, -1, 1, 2, 3], np.r_[THRESHOLDS - TRUTH[0], TRUTH[1:]]
        errors.append((table["estimate"][terms] - truth) / (table["upper"] - table["estimate"])[terms])
    return np.array(errors)


def prediction_coverage(target, tasks, runs):
    """Of 90% intervals, for seen levels and for unseen ones. Each without its bounds, and with them."""
    shares = []
    for seed in range(runs):
        world = World(target, ("week",), tasks, seed, weeks=24)
        (X, y), (new, z) = world.draw(40), world.draw(40)
        lower, upper = world.new().fit(X[X.week < 12], y[X.week < 12]).predict_interval(new).T
        closed, opened = (lower <= z) & (z <= upper), (lower < z) & (z < upper)
        shares.append(
            [[inside[rows].mean() for inside in (opened, closed)] for rows in (new.week < 12, new.week >= 12)]
        )
    return np.mean(shares, axis=0)


def newcomers_total(target, groups, tasks, runs):
    """Predicted under "average" for unseen tasks and levels, over the true total.

    They are twins of the known ones with fresh rows. That leaves the bias as it is, and takes out the luck of the draw.
    """
    totals = []
    for seed in range(runs):
        world = World(target, groups, tasks, seed)
        (X, y), (new, z) = world.draw(), world.draw(200)
        new = new.assign(**{name: new[name] + 1000 for name in ("task", *groups)})
        totals.append([world.new(unknown_task="average").fit(X, y).predict(new).sum(), z.sum()])
    return np.divide(*np.sum(totals, axis=0))


def main():
    parser = argparse.ArgumentParser("python -m tests.simulations.coverage", description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    options, short = parser.parse_args(), False
    for target, tasks in itertools.product(options.targets, (10, 200)):
        for groups in ((), ("week",)):
            inside = np.abs(population_errors(target, groups, tasks, options.runs)) < 1
            short |= not POPULATION[0] <= inside.mean() <= POPULATION[1]
            print(f"{target}, {tasks} tasks, {len(groups)} groupings: {inside.mean():.1%}", inside.mean(0).round(2))
        if target not in CLASSES:
            shares = prediction_coverage(target, tasks, max(options.runs // 4, 1))
            short |= shares[:, 1].min() < PREDICTION[0] or shares[:, 0].max() > PREDICTION[1]
            for name, (opened, closed) in zip(("seen", "unseen"), shares):
                print(f"{target}, {tasks} tasks, rows of {name} levels: {closed:.1%}; {opened:.1%} without the bounds")
        for groups in ((), ("week",), ("region",)) if target in AROUND else ():
            total = newcomers_total(target, groups, tasks, options.runs if tasks < 100 else max(options.runs // 10, 1))
            short |= abs(total - 1) > NEWCOMERS
            print(f"{target}, {tasks} tasks, groupings {groups}: unseen tasks' total is {total:.3f} of the truth")
    losses = [loss for loss in skewed.LOSSES if loss in options.targets]
    for loss, noise, differ, tasks in itertools.product(losses, skewed.NOISES, (False, True), (20, 200)):
        totals, errors = skewed.totals_and_errors(loss, noise, differ, tasks, options.runs)
        inside, name = np.abs(errors) < 1, f"{loss}, {noise}, {tasks} {'unlike' if differ else 'like'} tasks"
        (low, high), warned = np.nanquantile(totals, [0, 1]), np.isnan(totals).mean()
        short |= not POPULATION[0] <= inside.mean() <= POPULATION[1]
        short |= max(1 - low, high - 1) > TOTAL or warned > WARNED
        print(f"{name}: {inside.mean():.1%}", inside.mean(0).round(2), end="; ")
        print(f"totals {low:.3f} to {high:.3f}; a task set aside in {warned:.2%}")
    return int(short)


if __name__ == "__main__":
    sys.exit(main())
