"""Calibration: passes of a map over tasks and a reduce, from a cold start, on threads or on a cluster."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from . import evidence
from .kernels.layout import LOGISTIC, THETA
from .kernels.sweep import ADVANCE, ENCODE, SETTLE, START
from .prior import Prior
from .shards import PassTotals, TaskFits, digest_shard, run_shard

PASSES = 15
SAMPLE = 4096  # past this many tasks, the prior is learned from a sample
_BASIS_PASS = 2  # the pass after which L is started; before it, tasks share only m


class Tasks(Protocol):
    """Tasks, cut into shards that live somewhere."""

    slots: list[np.ndarray]  # for each shard, its tasks' slots in the model

    def subset(self, chosen: np.ndarray) -> "Tasks":
        """The tasks whose slots are marked."""

    def map(self, function: Callable[..., Any], states: list[Any], *shared: Any) -> Iterator[Any]:
        """`function(shard, its states, *shared)` for each shard, in order."""


def _pass(tasks: Tasks, states: np.ndarray, mode: int, prior: Prior, second_sweep: bool = False) -> PassTotals:
    parts = tasks.map(digest_shard, _split(tasks, states), mode, prior, second_sweep)
    first = next(parts)
    blocks, b, rows = first.blocks, first.b, [(first.states, *first[3:])]
    for part in parts:
        blocks, b = blocks + part.blocks, b + part.b
        rows.append((part.states, *part[3:]))
    states, *others = rows[0] if len(rows) == 1 else map(np.concatenate, zip(*rows))
    return PassTotals(states, blocks, b, *others)


def _split(tasks: Tasks, states: np.ndarray) -> list[np.ndarray]:
    ends = itertools.accumulate(map(len, tasks.slots), initial=0)
    return [states[start:end] for start, end in itertools.pairwise(ends)]


def _learn_prior(tasks: Tasks, prior: Prior, most: int, tick: Callable[[float], Any]) -> tuple[Prior, np.ndarray]:
    states = np.concatenate([part.states for part in tasks.map(run_shard, [None] * len(tasks.slots), START, prior)])
    prior = replace(prior, basis=states[:, THETA:].mean(axis=0, keepdims=True))
    few = len(states) <= evidence.FEW_TASKS
    for done in range(1, PASSES + 1):
        found = _pass(tasks, states, ENCODE if few else ADVANCE, prior)
        prior, keep = evidence.update_basis(prior, found)
        if few:  # the correction nearly cancels a task's information, so it must come from this very pass
            found = _pass(tasks, states, ADVANCE, prior, second_sweep=True)
        states, psi, coupling = found.states, evidence.private_variances(found), evidence.noise_coupling(prior, found)
        prior = replace(prior, basis=prior.basis[keep], ridges=prior.ridges[keep], psi=psi, coupling=coupling)
        if prior.family != LOGISTIC:
            prior = evidence.update_noise(prior, states)
        if done == _BASIS_PASS:
            prior = evidence.start_basis(prior, states, most)
        tick(1 / PASSES)
    return evidence.tidy_basis(prior, _pass(tasks, states, ENCODE, prior)) if prior.k else prior, states


def calibrate(
    tasks: Tasks, prior: Prior, most: int, seed: int, tick: Callable[[float], Any]
) -> tuple[Prior, Iterator[tuple[np.ndarray, TaskFits]]]:
    """The prior, with up to `most` components, and every task's terms under it, a shard at a time.

    `tick` is told each share of the work as it is done.
    """
    count = sum(map(len, tasks.slots))
    final_share = 3 * count / (3 * count + PASSES * SAMPLE) if count > SAMPLE else 0.0
    sample = tasks.subset(np.random.default_rng(seed).permutation(count) < SAMPLE) if final_share else tasks
    prior, states = _learn_prior(sample, prior, most, lambda share: tick(share * (1 - final_share)))
    mode, starts = (SETTLE, [None] * len(tasks.slots)) if final_share else (ENCODE, _split(tasks, states))

    def terms() -> Iterator[tuple[np.ndarray, TaskFits]]:
        for slots, swept in zip(tasks.slots, tasks.map(run_shard, starts, mode, prior)):
            yield slots, swept
            tick(final_share * len(slots) / count)

    return prior, terms()
