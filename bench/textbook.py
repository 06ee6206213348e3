"""ELLA as the paper's text suggests building it from library calls: the yardstick for a step."""

import numpy as np
import scipy.linalg
from sklearn.linear_model import Lasso, LogisticRegression, Ridge


class TextbookELLA:
    """New tasks only."""

    def __init__(self, d: int, k: int, learner: str, mu: float, lam: float, ridge: float) -> None:
        self.learner, self.mu, self.lam, self.ridge = learner, mu, lam, ridge
        self.basis, self.A, self.b, self.count = np.zeros((d, k)), np.zeros((d * k, d * k)), np.zeros(d * k), 0

    def summarize(self, X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, d = X.shape
        if self.learner == "linear":
            fit, weighted = Ridge(alpha=rows * self.ridge, fit_intercept=False).fit(X, y), X
        else:
            fit = LogisticRegression(C=1 / (rows * self.ridge), fit_intercept=False).fit(X, y)
            weighted = X / (2 + 2 * np.cosh(X @ fit.coef_.T))
        return fit.coef_.ravel(), 0.5 * (weighted.T @ X / rows + self.ridge * np.eye(d))

    def partial_fit(self, X: np.ndarray, y: np.ndarray, task: int) -> None:
        d, k = self.basis.shape
        theta, D = self.summarize(np.column_stack([X, np.ones(len(X))]), y)
        if self.count < k:
            code = np.eye(k)[self.count]
        else:
            half = scipy.linalg.sqrtm(D).real
            code = Lasso(alpha=self.mu / (2 * d), fit_intercept=False).fit(half @ self.basis, half @ theta).coef_
        self.count += 1
        self.A += np.kron(np.outer(code, code), D)
        self.b += np.kron(code, D @ theta)
        inverse = scipy.linalg.inv(self.A + self.count * self.lam * np.eye(d * k))
        self.basis = (inverse @ self.b).reshape(d, k, order="F")
