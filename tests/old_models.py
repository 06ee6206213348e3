"""How the later fixtures of format 1 were made, by the code of commit 0277373. They are never written again."""

import dataclasses
import datetime
import zoneinfo
from collections.abc import Callable

import numpy as np
import pandas as pd

from ellafast import ELLA, ELLAClassifier, ELLARegressor
from ellafast.baselines import GOMTL, OMTL, STL


def table(target="linear", features=3, tasks=8, rows=12, rank=2):
    """From the generator whose stream NumPy has frozen."""
    rng, task = np.random.RandomState(0), np.repeat(np.arange(tasks), rows)
    X, slopes = rng.randn(len(task), features), 1 + rng.randn(tasks, rank) @ rng.randn(rank, features) / 2
    score = (X * slopes[task]).sum(axis=1) + 0.3 * rng.randn(len(task))
    targets = {"linear": score, "pair": score > 0, "classes": np.digitize(score, [-1, 1])}
    return X, (targets | {"counts": rng.poisson(np.exp(1 + 0.3 * np.tanh(score)))})[target], task


def as_frame(X, y, task, column):
    frame = pd.DataFrame({"a": X[:, 0], "colour": np.array(["red", "green", "blue"])[np.arange(len(y)) % 3]})
    frame = frame.assign(size=pd.Categorical(np.where(X[:, 1] > 0, 10, 20)))
    return (frame.assign(store=[f"s{t}" for t in task], c=X[:, 2]), y, None) if column else (frame, y, task)


def with_ids(X, y, task):
    moment = datetime.datetime(2024, 10, 27, 2, 30, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin"))
    ids = [datetime.date(2024, 1, 31), moment, pd.Timestamp("2024-02-01 00:00:00.000000001"), np.datetime64("2023-05")]
    ids += [(1, "a"), (1, ("b", datetime.date(2020, 2, 29))), datetime.timedelta(days=2), "plain"]
    return X, y, [ids[t] for t in task]


def fit(model, X, y, task):
    return model.fit(X, y, task)


def fit_with_decay(model, X, y, task):
    for first in range(4):
        model.partial_fit(X[first::4], y[first::4], task[first::4], decay=0.7)
    return model


def fit_and_forget(model, X, y, task):
    return model.fit(X, y, task).partial_fit(X[:9], y[:9], "gone").partial_fit(X[:5], y[:5], 1).forget("gone")


@dataclasses.dataclass
class Case:
    new: Callable
    data: tuple
    learn: Callable = fit
    suffix: str = "ella"

    def build(self):
        return self.learn(self.new(), *self.data)

    def output(self, model):
        X, _, task = self.data
        if hasattr(model, "predict_interval"):
            return np.c_[model.predict(X, task), model.predict_interval(X, task)]
        return model.predict_proba(X, task) if isinstance(model, ELLAClassifier) else model.decision_function(X, task)


def logistic():
    return ELLA(2, learner="logistic")


CASES = {
    "levels": Case(ELLARegressor, as_frame(*table(), column=False)),
    "levels_no_rows": Case(lambda: ELLAClassifier(keep_rows=False), as_frame(*table("pair"), column=False)),
    "task_column": Case(lambda: ELLAClassifier("store"), as_frame(*table("classes"), column=True)),
    "estimator_on_cg": Case(ELLARegressor, table(features=21, tasks=20, rows=30, rank=9)),
    "ids": Case(lambda: ELLA(2), with_ids(*table())),
    "estimator_ids": Case(ELLARegressor, with_ids(*table())),
    "decay": Case(logistic, table("pair"), fit_with_decay),
    "estimator_decay": Case(lambda: ELLARegressor(loss="poisson", keep_rows=False), table("counts"), fit_with_decay),
    "forget": Case(logistic, table("pair"), fit_and_forget),
    "estimator_forget": Case(lambda: ELLAClassifier(auto_refine=False), table("pair"), fit_and_forget),
    "unfitted": Case(lambda: ELLA(3, mu=0.5), table(), lambda model, *_: model),
    "estimator_unfitted": Case(lambda: ELLARegressor(max_components=2), table(), lambda model, *_: model),
    "pickled_ella": Case(lambda: ELLA(2, solver="eigen"), table(), suffix="pickle"),
    "pickled_logistic": Case(logistic, table("pair"), suffix="pickle"),
    "pickled_regressor": Case(lambda: ELLARegressor("store"), as_frame(*table(), column=True), suffix="pickle"),
    "pickled_poisson": Case(lambda: ELLARegressor(loss="poisson"), table("counts"), suffix="pickle"),
    "pickled_classifier": Case(ELLAClassifier, table("classes"), suffix="pickle"),
    "pickled_unfitted": Case(ELLAClassifier, table("pair"), lambda model, *_: model, suffix="pickle"),
    "pickled_gomtl": Case(lambda: GOMTL(2, warm_start=True), table(), suffix="pickle"),
    "pickled_omtl": Case(OMTL, table("pair"), suffix="pickle"),
    "pickled_stl": Case(STL, with_ids(*table()), suffix="pickle"),
}
