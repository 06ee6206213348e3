"""`ellafast demo`: learn a stream of tasks through both doors, beside single-task learning."""

import copy
import math
from typing import Any

import numpy as np

from .. import datasets
from ..baselines import STL
from ..ella import ELLA
from ..profiling import profile

# For each set, settings that suit ELLA on standardised features: k, and the logs of mu, lam and ridge.
_SETTINGS = {"synthetic": (6, -6, -10, -7), "landmine": (2, -12, -10, -7), "schools": (3, -6, -10, -3)}
DATA_SETS = tuple(_SETTINGS)


def tuned_ella(name: str, **options: Any) -> ELLA:
    k, *logs = _SETTINGS[name]
    mu, lam, ridge = (float(f"{math.exp(log):.3g}") for log in logs)
    learner = "logistic" if name == "landmine" else "linear"
    return ELLA(options.pop("k", k), mu=mu, lam=lam, ridge=ridge, learner=learner, **options)


def load_standardised(name: str, seed: int = 0) -> datasets.TaskSet:
    """A built-in set with standardised features, and its tasks in a shuffled order."""
    X, y, task = (
        datasets.make_synthetic(random_state=seed) if name == "synthetic" else getattr(datasets, f"fetch_{name}")()
    )
    rows = np.argsort(np.random.default_rng(seed).permutation(task.max() + 1)[task], kind="stable")
    return ((X - X.mean(axis=0)) / X.std(axis=0))[rows], y[rows], task[rows]


def run(name: str) -> None:
    from sklearn.metrics import roc_auc_score

    from ..estimators import ELLAClassifier, ELLARegressor

    (X, y, task), (X_test, y_test, task_test) = datasets.split_tasks(*load_standardised(name), random_state=0)
    ella, classes = tuned_ella(name), name == "landmine"
    labels: dict[str, Any] = {"classes": [0, 1]} if classes else {}
    estimator = ELLAClassifier() if classes else ELLARegressor()
    print(
        f"{name}: {len(set(task))} tasks, one at a time; {len(y):,} rows to learn and {len(y_test):,} held out",
        flush=True,
    )

    def quality(model: Any) -> float:
        if not classes:
            return float(np.sqrt(np.mean((model.predict(X_test, task_test) - y_test) ** 2)))
        scores, mined = model.decision_function(X_test, task_test), np.unique(task_test[y_test == 1])
        return float(np.mean([roc_auc_score(y_test[task_test == t], scores[task_test == t]) for t in mined]))

    lines = [f"\n{'':32}{'mean AUC' if classes else 'RMSE':>10}{'median time per task':>23}"]
    lines.append(
        f"{'single-task learning':32}{quality(STL(ridge=ella.ridge, learner=ella.learner).fit(X, y, task)):10.3f}"
    )
    for title, model in [("ELLA, settings given", ella), (f"{type(estimator).__name__}, self-tuning", estimator)]:
        latency, learned = np.median(profile(model, X, y, task).latencies), copy.deepcopy(model)
        for t in dict.fromkeys(task.tolist()):
            learned.partial_fit(X[task == t], y[task == t], t, **labels)
        lines.append(f"{title:32}{quality(learned):10.3f}{latency * 1e6:20.0f} us")
    print("\n".join(lines))
