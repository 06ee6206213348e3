"""Every kind of model, for the suites that hold for all of them."""

import dataclasses

import numpy as np
import pytest

from ellafast import ELLA, ELLAClassifier, ELLARegressor
from tests.streams import RidgeLearner, make_stream, stacked


@dataclasses.dataclass
class Kind:
    name: str
    factory: type
    target: str
    options: dict

    def new(self, **options):
        return self.factory(**self.options | options)

    @property
    def is_ella(self):
        return self.factory is ELLA

    @property
    def has_classes(self):
        return self.target in ("logistic", "classes")

    def stream(self, **options):
        return make_stream(self.target, **options)

    def data(self, **options):
        return stacked(self.stream(**{"tasks": 6, "calls": 6} | options))

    def output(self, model, X, task):
        """What the model says, as numbers."""
        return model.predict_proba(X, task) if self.has_classes else model.predict(X, task)

    def result(self, X, y, task, **options):
        """The output on the same rows of a new model fitted to them."""
        return self.output(self.new().fit(X, y, task, **options), X, task)


KINDS = [
    Kind("cholesky", ELLA, "linear", {"k": 3, "solver": "cholesky"}),
    Kind("cg", ELLA, "linear", {"k": 3, "solver": "cg", "refresh": 0.2, "init": "random", "random_state": 0}),
    Kind("eigen", ELLA, "linear", {"k": 3, "solver": "eigen"}),
    Kind("logistic", ELLA, "logistic", {"k": 3, "learner": "logistic"}),
    Kind("logistic_no_rows", ELLA, "logistic", {"k": 3, "learner": "logistic", "keep_rows": False}),
    Kind("own_learner", ELLA, "linear", {"k": 3, "learner": RidgeLearner()}),
    Kind("regressor", ELLARegressor, "linear", {"unknown_task": "error"}),
    Kind("poisson", ELLARegressor, "poisson", {"unknown_task": "error", "loss": "poisson"}),
    Kind("classifier", ELLAClassifier, "logistic", {"unknown_task": "error"}),
    Kind("three_classes_no_rows", ELLAClassifier, "classes", {"unknown_task": "error", "keep_rows": False}),
]


def for_kinds(where=lambda kind: True, slow=()):
    cases = [pytest.param(kind, marks=[pytest.mark.slow] * (kind.name in slow)) for kind in filter(where, KINDS)]
    return pytest.mark.parametrize("kind", cases, ids=lambda kind: kind.name)


def same(got, expected, tolerance=1e-6):
    assert np.isfinite(got).all()
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)
