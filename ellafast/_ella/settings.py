"""ELLA's settings, checked once."""

import dataclasses
from typing import Any

import numpy as np

from .._input.checks import check_choice, check_flag, check_integer, check_number
from .learners import check_learner


@dataclasses.dataclass(frozen=True)
class Settings:
    k: int = 5
    mu: float = 1e-4
    lam: float = 1e-4
    ridge: float = 1e-2
    learner: Any = "linear"
    fit_intercept: bool = True
    solver: str = "auto"
    init: str = "tasks"
    refresh: float = 0.0
    keep_rows: bool = True
    recode: int = 0

    def __post_init__(self) -> None:
        vars(self).update(
            k=check_integer("k", self.k, 1),
            recode=check_integer("recode", self.recode, 0),
            learner=check_learner(self.learner),
            solver=check_choice("solver", self.solver, ("auto", "cholesky", "cg", "eigen")),
            init=check_choice("init", self.init, ("tasks", "random")),
            **{name: check_number(name, getattr(self, name)) for name in ("mu", "lam", "ridge", "refresh")},
            **{name: check_flag(name, getattr(self, name)) for name in ("fit_intercept", "keep_rows")},
        )

    def for_kernels(self, features: int, seed: int = 0) -> np.ndarray:
        """In the order of `kernels.state`."""
        sizes = [features, features + self.fit_intercept, self.k]
        penalties = [self.mu, self.lam, self.ridge]
        options = [self.refresh, self.init == "random", seed, self.keep_rows, min(self.recode, 2**31)]
        return np.array([*sizes, *penalties, *options], np.float64)
