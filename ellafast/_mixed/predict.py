"""The posterior of rows' scores."""

from typing import NamedTuple

import numpy as np

from .._input.checks import NO_INTEGERS, NO_NUMBERS, check_finite
from .._input.ids import Groups, group_codes
from .._runtime.threads import chunks, run_all
from .kernels.layout import FREEDOM, NOISE, POOLED_DOF, TRUST, TYPICAL
from .kernels.read import predict_scores
from .model import MixedModel


class Scores(NamedTuple):
    """In the user's units. All but the means are empty unless asked for."""

    means: np.ndarray
    variances: np.ndarray
    groups: Groups
    noises: np.ndarray  # one a group: the variance of y, or for counts its dispersion
    freedom: np.ndarray  # one a group: the degrees of freedom behind that noise
    known: np.ndarray  # one a group: whether the task has been seen


def score_rows(state: MixedModel, X: np.ndarray, slots: np.ndarray, with_variances: bool, threads: int) -> list[Scores]:
    """One result a head. `slots` has one entry a row, or one for all; -1 is a task never seen."""
    if len(slots) == 1:
        starts, order, parts = np.array([0, len(X)]), NO_INTEGERS, [slice(0, 1)]
    else:
        firsts, starts, order = group_codes(slots)
        slots = slots[firsts]
        parts = chunks((state.d + 8.0) * (20 * state.d + np.diff(starts) * (state.d if with_variances else 4)))
    groups = Groups([], [], starts, order)
    return [_score(state, h, X, slots, groups, parts, with_variances, threads) for h in range(len(state.positives))]


def _score(
    state: MixedModel,
    h: int,
    X: np.ndarray,
    slots: np.ndarray,
    groups: Groups,
    parts: list[slice],
    full: bool,
    threads: int,
) -> Scores:
    head, terms = state.heads[h], state.terms(h)
    prior, means, variances = head.for_reading, np.empty(len(X)), np.empty(len(X) if full else 0)

    def score(part: slice, work: np.ndarray) -> bool:
        return predict_scores(
            X, (slots[part], groups.starts[part.start :], groups.order), terms, prior, means, variances, work
        )

    if not all(run_all(score, parts, threads, head.work)):
        check_finite(X, "X", state.columns.source_names())
    origin, unit = head.target_units()
    if not full:
        return Scores(origin + unit * means, NO_NUMBERS, groups, NO_NUMBERS, NO_NUMBERS, NO_NUMBERS)
    known, noises, freedom = slots >= 0, np.full(len(slots), head.scalars[TYPICAL]), np.zeros(len(slots))
    noises[known], freedom[known] = terms[slots[known], NOISE], terms[slots[known], FREEDOM]
    freedom = np.maximum(np.minimum(freedom + head.scalars[TRUST] / 2, head.scalars[POOLED_DOF] + 1), 2)
    return Scores(origin + unit * means, unit**2 * variances, groups, unit**2 * noises, freedom, known)
