"""The paper's accuracy, over ten half-and-half splits, beside single-task learning."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from ellafast import ELLA, datasets
from ellafast.baselines import STL
from tests import naive
from tests.streams import rmse

SETTINGS = {  # k, and the logs of mu, lam and ridge
    "landmine": (2, -12, -10, -7),
    "schools": (3, -6, -10, -3),
    "synthetic": (6, -6, -10, -7),
}


def make_ella(name, **options):
    k, *logs = SETTINGS[name]
    mu, lam, ridge = np.exp(logs)
    return ELLA(k, mu=mu, lam=lam, ridge=ridge, learner="logistic" if name == "landmine" else "linear", **options)


def split(name, seed):
    """Standardised features, and the tasks in a shuffled order."""
    X, y, task = (
        datasets.make_synthetic(random_state=seed) if name == "synthetic" else getattr(datasets, f"fetch_{name}")()
    )
    rows = np.argsort(np.random.default_rng(seed).permutation(task.max() + 1)[task], kind="stable")
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    return datasets.split_tasks(X[rows], y[rows], task[rows], random_state=seed)


def quality(model, training, test):
    X, y, task = test
    scores = model.fit(*training).decision_function(X, task)
    if model.learner == "linear":
        return -rmse(y, scores)
    return np.mean([roc_auc_score(y[task == t], scores[task == t]) for t in np.unique(task[y == 1])])


@pytest.mark.parametrize(("name", "goal"), [("landmine", 0.772), ("schools", -10.40), ("synthetic", -1.10)])
def test_the_papers_accuracy(name, goal, request):
    if name != "synthetic":
        request.getfixturevalue("data_folder")
    ella, splits = make_ella(name), [split(name, seed) for seed in range(10)]
    alone = STL(ridge=ella.ridge, learner=ella.learner)
    together, apart = (np.mean([quality(model, *parts) for parts in splits]) for model in (ella, alone))
    print(name, together, apart)
    assert together >= goal
    assert together > apart


@pytest.mark.parametrize("name", ["landmine", "schools"])
@pytest.mark.parametrize("solver", ["cg", "eigen"])
def test_solvers_agree_on_real_data(name, solver, data_folder):
    parts, model, exact = split(name, 0), make_ella(name, solver=solver), make_ella(name, solver="cholesky")
    assert quality(model, *parts) == pytest.approx(quality(exact, *parts), rel=1e-5)
    assert naive.basis_residual(model) < 1e-8
    assert naive.basis_residual(model.partial_fit(*parts[1])) < 1e-8
    assert model.n_repairs_ == 0
