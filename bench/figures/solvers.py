"""A whole step with each solver: the measurements behind `solver="auto"`."""

import numpy as np

from ellafast import ELLA
from ellafast._linalg.solvers import fastest_solver

from ..measure import SMALL, correlated_tasks, duration, step_times
from ..report import Page

SIZES = [(5, 2)] if SMALL else [(10, 2), (13, 4), (13, 6), (40, 2), (10, 10), (20, 6), (100, 1), (28, 10), (101, 5)]
SOLVERS = ("cholesky", "cg", "eigen")


def mean_step(solver: str, d: int, k: int) -> float:
    """After 100 tasks. The eigen solver's cost does not fall with the stream, so it gets a short one."""
    slow = solver == "eigen" or SMALL
    tasks, skipped = correlated_tasks("linear", d, k, 4 * d, k + 6 if slow else 200), k + 2 if slow else 100
    return step_times(ELLA(k, mu=1e-3, solver=solver), tasks)[skipped:].mean()


def write(page: Page) -> None:
    # Whole rounds of the table, so that a slow spell of the machine spoils no cell in all of them.
    rounds = [[[mean_step(name, d, k) for name in SOLVERS] for d, k in SIZES] for _ in range(1 if SMALL else 7)]
    best = np.min(rounds, axis=0)
    rows = [[f"{d} × {k}", *map(duration, times), fastest_solver(d, k)] for (d, k), times in zip(SIZES, best)]
    page.table("performance.md", "solvers", ["d × k", *SOLVERS, "`auto` takes"], rows)
