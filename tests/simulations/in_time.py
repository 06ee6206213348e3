"""How often the 90% intervals of forecasts hold y, in seeded panels. Exits with 1 if a share is out of range."""

import argparse
import itertools
import sys

import numpy as np
import pandas as pd

from ellafast import ELLARegressor

HORIZONS, RANGE = (1, 6, 24), (0.87, 0.93)  # counts may be over it, since their bounds are whole and belong to it
TASKS, REGIONS, STEPS, STREAMED = 60, 6, 96, 12


def _walks(rng, count, size, fade=1.0):
    """As (steps, count). They have run for a long time already."""
    paths = rng.normal(0, size, (200 + STEPS + max(HORIZONS), count))
    for t in range(1, len(paths)):
        paths[t] += fade * paths[t - 1]
    return paths[200:] - (fade == 1) * paths[200]


def _seasons(rng):
    t = np.arange(STEPS + max(HORIZONS))
    return np.column_stack([np.sin(np.pi * t / 6), t % 12 == 11]) @ rng.normal(0.3, 0.1, (2, TASKS))


# Each gives what time adds to the score, by step and task. No rate of fading is one of the model's own.
WORLDS = {
    "still": lambda rng: 0 * _seasons(rng),
    "walks": lambda rng: _walks(rng, TASKS, 0.05),
    "fading": lambda rng: _walks(rng, TASKS, 0.1, 0.85) + _seasons(rng),
    "trends": lambda rng: _walks(rng, TASKS, 0.002, 0.97).cumsum(axis=0) + _seasons(rng),
    "shared": lambda rng: (
        _walks(rng, TASKS, 0.03)
        + _walks(rng, REGIONS, 0.03)[:, np.arange(TASKS) % REGIONS]
        + _walks(rng, 1, 0.03)
        + _seasons(rng)
    ),
}
DRAWS = {
    "numbers": ("squared_error", lambda rng, score: rng.normal(score, rng.lognormal(-2, 0.3, TASKS))),
    "amounts": ("gamma", lambda rng, score: rng.gamma(20, np.exp(score) / 20)),
    "counts": ("poisson", lambda rng, score: rng.poisson(rng.gamma(30 * np.exp(score), 1.0))),
    "sparse counts": ("poisson", lambda rng, score: rng.poisson(0.5 * np.exp(score))),
}


def shares_inside(world, target, seed):
    """By horizon: after one fit, and where the last steps came as a stream."""
    rng, (loss, draw) = np.random.default_rng(seed), DRAWS[target]
    time, task = np.divmod(np.arange((STEPS + max(HORIZONS)) * TASKS), TASKS)
    X = pd.DataFrame({"task": task, "time": time, "region": task % REGIONS, "price": rng.normal(size=len(task))})
    score = WORLDS[world](rng).ravel() + rng.normal(0, 0.5, TASKS)[task] + rng.normal(-0.2, 0.05, TASKS)[task] * X.price
    y, shares = draw(rng, score.to_numpy().reshape(-1, TASKS)).ravel(), []
    for fitted in (STEPS, STEPS - STREAMED):
        model = ELLARegressor("task", loss=loss, time_column="time", season_length=12, group_columns=["region"])
        model.fit(X[time < fitted], y[time < fitted])
        for step in range(fitted, STEPS):
            model.partial_fit(X[time == step], y[time == step])
        found = model.forecast(max(HORIZONS), X)
        truth = y.reshape(-1, TASKS)[found["time"], found["task"]]
        inside = (found["lower"] <= truth) & (truth <= found["upper"])
        shares.append([inside[found["time"] == STEPS - 1 + horizon].mean() for horizon in HORIZONS])
    return shares


def main():
    parser = argparse.ArgumentParser("python -m tests.simulations.in_time", description=__doc__)
    parser.add_argument("--runs", type=int, default=60)
    parser.add_argument("--targets", nargs="+", choices=DRAWS, default=DRAWS)
    options, short = parser.parse_args(), False
    for target, world in itertools.product(options.targets, WORLDS):
        shares = np.mean([shares_inside(world, target, seed) for seed in range(options.runs)], axis=0)
        is_out = shares.min() < RANGE[0] or ("counts" not in target and shares.max() > RANGE[1])
        fitted, streamed = (", ".join(f"{share:.1%}" for share in own) for own in shares)
        print(f"{target}, {world}: {fitted}; in a stream {streamed}{' OUT OF RANGE' * int(is_out)}", flush=True)
        short |= is_out
    return int(short)


if __name__ == "__main__":
    sys.exit(main())
