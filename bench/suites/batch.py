"""ELLA beside GO-MTL, each ratio taken within one run."""

import os

import numpy as np

from ellafast import _demo
from ellafast.baselines import GOMTL

from .. import data
from ..measure import seconds, step_times


class AgainstGOMTL:
    """Both with the demo's settings for the set."""

    params = (["synthetic", "landmine", "schools"],)
    param_names = ("set",)
    unit, timeout = "ratio", 600

    def setup(self, name: str) -> None:
        if name != "synthetic" and not os.environ.get("ELLAFAST_DATA"):
            raise NotImplementedError("real data: set ELLAFAST_DATA")  # asv skips it
        self.train, self.test = data.split(data.Tasks(*_demo.load_standardised(name)), seed=0)
        self.ella = ella = _demo.tuned_ella(name).fit(*self.train)
        self.batch = GOMTL(ella.k, mu=ella.mu, lam=ella.lam, ridge=ella.ridge, learner=ella.learner).fit(*self.train)
        self.refit = seconds(lambda: self.batch.fit(*self.train), 5)

    def track_all_tasks_speedup(self, name: str) -> float:
        return self.refit / seconds(lambda: self.ella.fit(*self.train), 5)

    def track_new_task_speedup(self, name: str) -> float:
        tasks = [part[:2] for part in data.by_task(self.train)]
        return self.refit / min(np.median(step_times(_demo.tuned_ella(name), tasks)) for _ in range(5))

    def track_relative_accuracy(self, name: str) -> float:
        """1 is GO-MTL's, and higher is better."""
        X, y, task = self.test
        ours, theirs = (model.decision_function(X, task) for model in (self.ella, self.batch))
        if self.ella.learner == "linear":
            return data.rmse(y, theirs) / data.rmse(y, ours)
        return data.mean_auc(y, ours, task) / data.mean_auc(y, theirs, task)
