"""What people use today, each as `fit(train, classes) -> predict(X, task)`. For classes, `predict` gives P(y = 1)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .data import Tasks, by_task

Predict = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _with_constant(X: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(X)), X])


def _cross_validated(X: np.ndarray, y: np.ndarray, classes: bool) -> Callable[[np.ndarray], np.ndarray]:
    from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, RidgeCV

    if not classes:
        return RidgeCV(np.logspace(-3, 4, 15)).fit(X, y).predict
    rarer = int(min(y.sum(), len(y) - y.sum()))
    if rarer == 0:
        return lambda X: np.full(len(X), (y.sum() + 0.5) / (len(y) + 1))
    searched = LogisticRegressionCV(Cs=np.logspace(-3, 2, 6), cv=3, scoring="neg_log_loss", max_iter=300)
    model = (searched if rarer >= 3 else LogisticRegression(C=0.3)).fit(X, y)
    return lambda X: model.predict_proba(X)[:, 1]


def per_task(train: Tasks, classes: bool) -> Predict:
    models = [_cross_validated(part.X, part.y, classes) for part in by_task(train)]

    def predict(X: np.ndarray, task: np.ndarray) -> np.ndarray:
        out = np.empty(len(X))
        for t in np.unique(task):
            out[task == t] = models[t](X[task == t])
        return out

    return predict


def pooled(train: Tasks, classes: bool) -> Predict:
    model = _cross_validated(train.X, train.y, classes)
    return lambda X, task: model(X)


def gpboost(train: Tasks, classes: bool, method: str) -> Predict:
    """A random intercept and an independent random slope for every feature."""
    from gpboost import GPModel

    model = GPModel(
        likelihood="bernoulli_logit" if classes else "gaussian",
        group_data=train.task,
        group_rand_coef_data=train.X,
        ind_effect_group_rand_coef=[1] * train.X.shape[1],
        matrix_inversion_method=method,
        num_parallel_threads=1,
    )
    independent = _independent_columns(_with_constant(train.X))
    model.fit(y=train.y, X=_with_constant(train.X)[:, independent], params={"trace": False})

    def predict(X: np.ndarray, task: np.ndarray) -> np.ndarray:
        fixed = _with_constant(X)[:, independent]
        return model.predict(X_pred=fixed, group_data_pred=task, group_rand_coef_data_pred=X, predict_response=True)[
            "mu"
        ]

    return predict


def _independent_columns(X: np.ndarray) -> np.ndarray:
    """Mixed models need fixed effects of full rank."""
    from scipy.linalg import qr

    R, pivots = qr(X, mode="r", pivoting=True)
    return np.sort(pivots[: np.count_nonzero(np.abs(np.diag(R)) > 1e-8 * abs(R[0, 0]))])


def mixed_lm(train: Tasks, classes: bool) -> Predict:
    """The same model as GPBoost's."""
    from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams

    Z = _with_constant(train.X)
    independent = _independent_columns(Z)
    free = MixedLMParams.from_components(np.ones(len(independent)), np.eye(Z.shape[1]))
    fit = MixedLM(train.y, Z[:, independent], train.task, exog_re=Z).fit(free=free, method="lbfgs")
    effects = np.array([np.asarray(effect) for _, effect in sorted(fit.random_effects.items())])
    return lambda X, task: (
        _with_constant(X)[:, independent] @ fit.fe_params + (_with_constant(X) * effects[task]).sum(axis=1)
    )


def lightgbm(train: Tasks, classes: bool) -> Predict:
    """The id as a category. The number of trees is chosen on a fifth of the rows, and then all are used."""
    import lightgbm

    settings = {"objective": "binary" if classes else "l2", "learning_rate": 0.05, "num_threads": 1, "verbose": -1}
    table, held_out = np.column_stack([train.task, train.X]), np.random.default_rng(0).random(len(train.y)) < 0.2

    def rows(chosen: Any) -> Any:
        return lightgbm.Dataset(table[chosen], train.y[chosen], categorical_feature=[0])

    stop = [lightgbm.early_stopping(50, verbose=False)]
    rounds = lightgbm.train(settings, rows(~held_out), 2000, [rows(held_out)], callbacks=stop).best_iteration
    model = lightgbm.train(settings, rows(slice(None)), rounds)
    return lambda X, task: model.predict(np.column_stack([task, X]))
