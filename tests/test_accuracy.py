"""The paper's accuracy, over ten half-and-half splits, beside single-task learning."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from ellafast import datasets
from ellafast._tools.demo import load_standardised, tuned_ella
from ellafast.baselines import STL
from tests import naive
from tests.streams import rmse


def split(name, seed):
    return datasets.split_tasks(*load_standardised(name, seed), random_state=seed)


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
    ella, splits = tuned_ella(name), [split(name, seed) for seed in range(10)]
    alone = STL(ridge=ella.ridge, learner=ella.learner)
    together, apart = (np.mean([quality(model, *parts) for parts in splits]) for model in (ella, alone))
    print(name, together, apart)
    assert together >= goal
    assert together > apart


@pytest.mark.parametrize("name", ["landmine", "schools"])
@pytest.mark.parametrize("solver", ["cg", "eigen"])
def test_solvers_agree_on_real_data(name, solver, data_folder):
    parts, model, exact = split(name, 0), tuned_ella(name, solver=solver), tuned_ella(name, solver="cholesky")
    assert quality(model, *parts) == pytest.approx(quality(exact, *parts), rel=1e-5)
    assert naive.basis_residual(model) < 1e-8
    assert naive.basis_residual(model.partial_fit(*parts[1])) < 1e-8
    assert model.n_repairs_ == 0
