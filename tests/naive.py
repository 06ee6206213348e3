"""Algorithm 1 in slow, obvious NumPy: the oracle for the kernels."""

import itertools

import numpy as np
from scipy.special import expit


def with_constant(X):
    return np.c_[X, np.ones(len(X))]


def summarize(X, y, weights, ridge, learner):
    w, eye = weights / weights.sum(), np.eye(X.shape[1])
    if learner == "linear":
        hessian = (X.T * w) @ X + ridge * eye
        return np.linalg.solve(hessian, X.T @ (w * y)), hessian / 2
    theta = np.zeros(X.shape[1])
    for _ in range(60):
        p = expit(X @ theta)
        hessian = (X.T * (w * p * (1 - p))) @ X + ridge * eye
        theta = theta - np.linalg.solve(hessian, X.T @ (w * (p - y)) + ridge * theta)
    return theta, hessian / 2


def lasso(L, theta, D, mu):
    """Exact, by trying every pattern of signs."""
    G, c, k = L.T @ D @ L, L.T @ D @ theta, L.shape[1]
    best, lowest = np.zeros(k), 0.0
    for signs in map(np.array, itertools.product((-1, 0, 1), repeat=k)):
        on, s = signs != 0, np.zeros(k)
        s[on] = np.linalg.lstsq(G[np.ix_(on, on)], c[on] - mu / 2 * signs[on], rcond=None)[0]
        value = s @ G @ s - 2 * c @ s + mu * np.abs(s).sum()
        if value < lowest:
            best, lowest = s, value
    return best


def lasso_violation(L, theta, D, mu, s):
    """How far s is from the optimality conditions, as a fraction of μ."""
    slope = 2 * L.T @ D @ (theta - L @ s)
    return np.where(s != 0, np.abs(slope - mu * np.sign(s)), np.abs(slope) - mu).max() / mu


def system(summaries, codes, lam):
    """The matrix and right-hand side whose solution is vec L."""
    A = np.mean([np.kron(np.outer(s, s), D) for (_, D), s in zip(summaries, codes)], axis=0)
    b = np.mean([np.kron(s, D @ theta) for (theta, D), s in zip(summaries, codes)], axis=0)
    return A + lam * np.eye(len(b)), b


def basis_residual(model):
    """The relative residual of a model's basis in the system rebuilt from its summaries."""
    A, b = system([model.summary(task) for task in model.tasks_], model.codes_, model.lam)
    return np.linalg.norm(A @ model.basis_.T.ravel() - b) / max(np.linalg.norm(b), 1e-300)


def objective(model):
    L, terms = model.basis_, []
    for task, s in zip(model.tasks_, model.codes_):
        theta, D = model.summary(task)
        terms.append(model.mu * np.abs(s).sum() + (theta - L @ s) @ D @ (theta - L @ s))
    return np.mean(terms) + model.lam * (L**2).sum()


class NaiveELLA:
    def __init__(self, k, mu, lam, ridge, learner="linear", fit_intercept=True, refresh=0.0, recode=0):
        self.k, self.mu, self.lam, self.ridge, self.learner = k, mu, lam, ridge, learner
        self.fit_intercept, self.refresh, self.recode = fit_intercept, refresh, recode
        self.rows, self.summaries, self.codes = {}, {}, {}
        self.L, self.pending, self.steps = None, 0, 0

    def recode_others(self, task):
        tasks = list(self.codes)
        first = int(self.steps * (5**0.5 - 1) / 2 % 1 * len(tasks))
        for other in (tasks[first:] + tasks[:first])[: self.recode]:
            if other != task:
                self.codes[other] = lasso(self.L, *self.summaries[other], self.mu)
                self.L[:, ~np.any(list(self.codes.values()), axis=0)] = 0
        self.steps += 1

    def partial_fit(self, X, y, task, sample_weight=None, decay=1.0):
        self.recode_others(task)
        X = with_constant(X) if self.fit_intercept else X
        w = np.ones(len(y)) if sample_weight is None else sample_weight
        if task in self.rows:
            old_X, old_y, old_w = self.rows[task]
            X, y, w = np.vstack([old_X, X]), np.r_[old_y, y], np.r_[decay * old_w, w]
        self.rows[task] = X, y, w
        theta, D = self.summaries[task] = summarize(X, y, w, self.ridge, self.learner)
        if self.L is None:
            self.L = np.zeros((len(theta), self.k))
        self.codes[task] = np.zeros(self.k)
        unused = np.flatnonzero(~np.any(list(self.codes.values()), axis=0))
        if len(unused) == 0:
            self.codes[task] = lasso(self.L, theta, D, self.mu)
        elif theta.any():
            self.L[:, unused[0]], self.codes[task] = theta, np.eye(self.k)[unused[0]]
        self.pending += 1
        if self.pending > self.refresh * len(self.codes):
            self.L, self.pending = self.basis_, 0

    @property
    def basis_(self):
        A, b = system(self.summaries.values(), self.codes.values(), self.lam)
        return np.linalg.solve(A, b).reshape(self.k, -1).T

    @property
    def codes_(self):
        return np.array(list(self.codes.values()))
