"""Which columns get curves: those with evidence of a bend, shared or each task's own, as far as their cost allows."""

import numpy as np

from ...._runtime.memory import scratch
from ...terms.curves.curves import Curves
from ...terms.curves.kernels import weigh_curves
from .trial import TINY, Trial

_EVIDENCE = 12.0  # a column's chi-squared less its expectation, which few straight columns reach by chance
_MOST_INFLATION = 4.0  # of a shared bend's variance by the tasks' own, which a strong shared one would pass for
_TASK_EFFORT = 4.0  # a task's solves cost as much as this many rows for each feature
_FREE_EFFORT, _MORE_EFFORT = 3e8, 2.0  # a pass may take so many multiply-adds, or this multiple of a linear model's
_COARSE, _FINE_EFFORT = 4, _FREE_EFFORT / 10  # a column's further curves add little, so they must cost little


def _evidence(trial: Trial, curves: Curves) -> np.ndarray:
    """For each column, over what it needs. Each term below has an expectation of zero for a straight one."""
    plan, count = trial.draft.plan, len(curves.columns)
    candidates = curves.beside(trial.shard.data.rows, curves.positions(plan.schema), 0)
    may_vary, (tests, votes) = ~np.isin(curves.columns, plan.schema.shared), np.zeros((2, count))
    for loss in trial.losses:
        totals, tasks = np.zeros((6, count)), len(loss.thetas)
        weigh_curves(loss, candidates, trial.scaling, totals, scratch((count + 4) * (plan.d + 16)))
        gradient, information, squared, excess, excess_squared, voted = totals
        tests += gradient**2 / (np.clip(information + excess, information, _MOST_INFLATION * information) + TINY) - 1
        spread = np.maximum(2 * squared, excess_squared - excess**2 / tasks) + TINY
        tests += may_vary * np.maximum(excess, 0) ** 2 / spread - 0.5
        votes += may_vary * np.maximum(voted, 0) ** 2 / (2 * tasks) - 0.5
    needed = _EVIDENCE * np.sqrt(len(trial.losses))
    tests, votes = (np.bincount(curves.columns, own * ~curves.replaces_line) / needed for own in (tests, votes))
    return tests if tests.max() > 1 else votes  # a few straight tasks with next to no noise can drown all the others


def supported(trial: Trial, curves: Curves) -> np.ndarray:
    """Marks curves to add to the trial, which has only those that replace lines."""
    chosen, d = np.zeros(len(curves.columns), bool), trial.draft.plan.d
    if not len(chosen):
        return chosen

    def effort(width: int) -> float:
        return len(trial.losses) * width**2 * (trial.own + _TASK_EFFORT * len(trial.shard.slots) * width)

    # The smoothest curves of each column, the strongest column first; then the finer ones.
    evidence = _evidence(trial, curves)
    is_fine = np.arange(len(chosen)) - np.searchsorted(curves.columns, curves.columns) >= _COARSE
    for fine, budget in ((False, max(_FREE_EFFORT, _MORE_EFFORT * effort(d))), (True, _FINE_EFFORT)):
        for column in np.argsort(-evidence, kind="stable")[: (evidence > 1).sum()]:
            more = chosen | ((curves.columns == column) & (is_fine == fine) & ~curves.replaces_line)
            if effort(d + more.sum()) > budget:
                break
            chosen = more
    return chosen
