"""One linear model of an estimator, between calibrations: its prior, its sums A and b, and its basis.

An estimator has one head, or with more than two classes one for each.
"""

import math
from typing import Any

import numpy as np

from .._facade.candidates import CandidateFit
from .._facade.inspection import CoefficientReport
from .._linalg.solvers import find_solver, task_work_size
from .._linalg.sums import has_lost_digits, note_peaks
from .._runtime.memory import scratch, split_flat
from .kernels import layout
from .kernels.read import describe_tasks
from .kernels.stream import add_terms
from .prior import NO_COVARIANCE, Prior, Scaling
from .shards import NOTHING


def head_shapes(d: int, k: int, solver: str) -> list[tuple[int, ...]]:
    basis, blocks = (k + 1, d), ((k + 1) * (k + 2) // 2, d * (d + 1) // 2)
    memory = (find_solver(solver).memory_size(d, k + 1),)
    return [(layout.SCALARS,), (1,), (d,), (d, d), basis, basis, basis, (k + 1, d + 1), blocks, memory]


def head_size(d: int, k: int, solver: str) -> int:
    return sum(map(math.prod, head_shapes(d, k, solver)))


class TaskEffects:
    """Views of one stretch of a store's shared array."""

    def __init__(self, shared: np.ndarray, scaling: Scaling, k: int, solver: str) -> None:
        d, self.k, self.solver = len(scaling.centre), k, solver
        parts = split_flat(shared, head_shapes(d, k, solver))
        self.scalars, self.subtractions, self.psi, self.shared_covariance, self.basis, self.ridge = parts[:6]
        self.b, self.peaks, self.blocks, self.memory = parts[6:]
        self.scaling = scaling
        # The basis's own uncertainty predates a stream's new rows, and would overcount the freedom that they use.
        self.for_learning: layout.Prior = self.scalars, *scaling, self.psi, self.basis, NO_COVARIANCE
        self.work = scratch(task_work_size(d, k) + find_solver(solver).work_size(d, k + 1))

    def set_prior(self, prior: Prior) -> None:
        self.scalars[:], self.psi[:], self.basis[:] = prior.for_kernels(False)[0], prior.psi, prior.basis
        self.ridge[:] = prior.ridge()
        if len(prior.shared_covariance):
            self.shared_covariance[:] = prior.shared_covariance

    @property
    def for_reading(self) -> layout.Prior:
        return *self.for_learning[:5], self.shared_covariance if self.shared_covariance[-1, -1] else NO_COVARIANCE

    def withdraw(self, terms: np.ndarray) -> None:
        note_peaks(self.blocks, self.b, self.peaks)
        add_terms(self.blocks, self.b, terms, -1.0)
        self.subtractions += len(terms)

    def add(self, terms: np.ndarray) -> None:
        add_terms(self.blocks, self.b, terms, 1.0)

    def has_lost_digits(self) -> bool:
        return has_lost_digits(self.blocks, self.b, self.peaks, self.ridge[0, -1], self.subtractions[0])

    def sum_afresh(self, terms: np.ndarray) -> None:
        for sums in (self.blocks, self.b, self.peaks, self.subtractions, self.memory):
            sums[...] = 0.0
        self.add(terms)

    def solve(self) -> None:
        solved = find_solver(self.solver).solve(self.blocks, self.b, self.ridge, self.basis, self.memory, self.work)
        if not (solved and math.isfinite(self.basis.sum())):
            raise ValueError("the basis overflows: rescale the data or the weights")

    def describe(self, terms: np.ndarray, in_full: bool = False) -> tuple[np.ndarray, ...]:
        """Standardised θ and codes; `in_full`, also variances and misfits."""
        count, d = len(terms), len(self.psi)
        rest = (np.empty((count, d)), np.empty(count)) if in_full else (NOTHING, NOTHING.ravel())
        out = np.empty((count, d)), np.empty((count, self.k)), *rest
        describe_tasks(terms, self.for_reading, *out, self.work)
        return out

    def facts(self, terms: np.ndarray, label: Any) -> CoefficientReport:
        thetas, codes, variances, misfits = self.describe(terms, in_full=True)
        errors = self.target_units()[1] * np.sqrt(variances) * np.append(self.scaling.scale[:-1], 1.0)
        misfits += (codes**2).sum(axis=1)  # an odd task with many rows gets a component of its own, and a vast code
        population = self.in_user_units(self.basis[:1])[0]
        return CoefficientReport(
            label, self.in_user_units(thetas), errors, codes, misfits, population, self.basis[1:].T.copy()
        )

    def trial(self, terms: np.ndarray) -> CandidateFit:
        _, codes, _, misfits = self.describe(terms, in_full=True)
        curvatures = terms[:, layout.curvature_columns(len(self.psi))]
        return CandidateFit(curvatures, np.column_stack([np.ones(len(terms)), codes]), misfits, self.blocks, self.ridge)

    def target_units(self) -> tuple[float, float]:
        """The origin and unit of a score."""
        if self.scalars[layout.FAMILY] == layout.GAUSSIAN:
            return self.scaling.centre[-1], self.scaling.target_unit
        return 0.0, 1.0

    def in_user_units(self, thetas: np.ndarray, with_origin: bool = True) -> np.ndarray:
        """Standardised coefficients, a row each, as slopes and a last intercept on the raw features."""
        origin, unit = self.target_units()
        slopes = unit * thetas[:, :-1] * self.scaling.scale[:-1]
        return np.column_stack(
            [slopes, with_origin * origin + unit * thetas[:, -1] - slopes @ self.scaling.centre[:-1]]
        )
