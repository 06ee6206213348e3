"""ELLA beside GO-MTL, each ratio taken within one run."""

import os
from typing import Any

import numpy as np

from ellafast._tools import demo as _demo
from ellafast.baselines import GOMTL

from .. import data
from ..measure import seconds, step_times


class AgainstGOMTL:
    """Both with the demo's penalties for the set. GO-MTL takes the k that is best on the test rows."""

    params = (["synthetic", "landmine", "schools"],)
    param_names = ("set",)
    unit, timeout = "ratio", 600

    def setup(self, name: str) -> None:
        if name != "synthetic" and not os.environ.get("ELLAFAST_DATA"):
            raise NotImplementedError("real data: set ELLAFAST_DATA")  # asv skips it
        self.train, self.test = data.split(data.Tasks(*_demo.load_standardised(name)), seed=0)
        self.ella = ella = _demo.tuned_ella(name).fit(*self.train)
        settings = {"mu": ella.mu, "lam": ella.lam, "ridge": ella.ridge, "learner": ella.learner}
        self.batch = max((GOMTL(k, **settings).fit(*self.train) for k in range(1, ella.k + 1)), key=self._accuracy)
        self.refit = seconds(lambda: self.batch.fit(*self.train), 5)

    def track_all_tasks_speedup(self, name: str) -> float:
        return self.refit / seconds(lambda: self.ella.fit(*self.train), 5)

    def track_new_task_speedup(self, name: str) -> float:
        tasks = [part[:2] for part in data.by_task(self.train)]
        return self.refit / min(np.median(step_times(_demo.tuned_ella(name), tasks)) for _ in range(5))

    def track_relative_accuracy(self, name: str) -> float:
        """1 is GO-MTL's, and higher is better."""
        return self._accuracy(self.ella) / self._accuracy(self.batch)

    def _accuracy(self, model: Any) -> float:
        X, y, task = self.test
        scores = model.decision_function(X, task)
        return 1 / data.rmse(y, scores) if model.learner == "linear" else data.mean_auc(y, scores, task)
