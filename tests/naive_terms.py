"""The mixed model under given variances, as one dense penalised likelihood: any loss, with groupings.

The unknowns of a linear model are one vector: m, then each task's θ - m, then each level's effect. Nothing is
integrated out or summarised, and all of them take plain Newton steps together. `naive_self_tuning` is the oracle for
how the variances are learned; here they are read from a saved file's arrays, by the names in docs/file-format.md.
"""

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit, softmax

LOG_LINKS = "poisson", "gamma", "negative_binomial", "tweedie"
NOT_CANONICAL = "gamma", "negative_binomial", "tweedie", "ordered"
ROUNDS = 50
SETTLED = 1e-6  # the longest change of an unknown


def one_hot(ids):
    """With the ids in sorted order."""
    return 1.0 * (np.asarray(ids)[:, None] == np.unique(ids))


def means_and_slopes(family, scores, sizes):
    """Of y, as (rows, models), and the slope of each mean in each score, as (rows, models, models)."""
    if family == "softmax":
        chances = softmax(scores, axis=1)
        return chances, chances[:, :, None] * (np.eye(scores.shape[1]) - chances[:, None])
    if family == "squared_error":
        return scores, np.ones((len(scores), 1, 1))
    means = sizes[:, None] * (np.exp(scores) if family in LOG_LINKS else expit(scores))
    return means, (means if family in LOG_LINKS else means * expit(-scores))[:, :, None]


def pulls_and_bends(family, parameters, y, scores, means, flattenings):
    """Minus the slope of each row's loss in its flattened score, and its curvature. Where those are not as above."""
    if family == "gamma":
        return y / means - 1, y / means
    if family == "negative_binomial":
        theta = 1 / parameters[0]
        return theta * (y - means) / (theta + means), theta * means * (theta + y) / (theta + means) ** 2
    if family == "tweedie":
        spread, power, unit = parameters
        seen, expected = np.array([y * means ** (1 - power), means ** (2 - power)]) / (spread * unit ** (2 - power))
        return seen - expected, (power - 1) * seen + (2 - power) * expected
    edges = np.r_[-np.inf, parameters, np.inf]
    low, high = (expit(flattenings * (edges[y.astype(int) + side] - scores)) for side in (0, 1))
    return low + high - 1, low * (1 - low) + high * (1 - high)


class DenseModel:
    """The optimum. The file must list its tasks in sorted order, and have no mixing."""

    def __init__(self, family, saved, X, y, task, groupings, sizes, weights):
        self.family, self.saved, self.tasks = family, saved, one_hot(task)
        self.centre, self.scale = saved["scaling/centre"][:-1], saved["scaling/scale"][:-1]
        self.origin, self.unit = saved["scaling/origin"].item(), saved["scaling/unit"].item()
        self.Z = self.unit * np.c_[(X - self.centre) * self.scale, np.ones(len(X))]
        (n, d), levels, count = self.Z.shape, [one_hot(ids) for ids in groupings], self.tasks.shape[1]
        self.design = np.hstack([self.Z, (self.tasks[:, :, None] * self.Z[:, None]).reshape(n, -1), *levels])

        # Where each part lies among a linear model's unknowns.
        edges = np.cumsum([d] * (1 + count) + [marks.shape[1] for marks in levels])
        self.of_m, *parts = np.split(np.arange(edges[-1]), edges[:-1])
        self.of_tasks, self.of_levels = np.array(parts[:count]), parts[count:]

        targets = one_hot(y) if family == "softmax" else y[:, None]
        self.models = range(targets.shape[1])
        self.penalties = [self._penalty(h) for h in self.models]
        noises = self.tasks @ saved["tasks/summaries0"][:, 0] * saved["scaling/noise_unit"]
        self._solve(targets, sizes, weights / noises)

    def _penalty(self, h):
        """The prior's precision."""
        L, psi = self.saved[f"effects{h}/basis"][1:], self.saved[f"effects{h}/psi"]
        tasks = [np.linalg.inv(tau * np.diag(psi) + L.T @ L) for tau in self.saved[f"tasks/summaries{h}"][:, 1]]
        levels = [np.eye(len(own)) / self.saved["groups/variances"][h, g] for g, own in enumerate(self.of_levels)]
        return block_diag(np.diag(self.saved[f"effects{h}/ridge"][0]), *tasks, *levels)

    def _solve(self, targets, sizes, weights):
        A, penalty = self.design, block_diag(*self.penalties)
        self.unknowns, flattenings = np.zeros((len(self.models), A.shape[1])), np.ones(targets.shape)
        for _ in range(ROUNDS):
            scores = self.origin + A @ self.unknowns.T
            means, slopes = means_and_slopes(self.family, flattenings * scores, sizes)
            residuals = targets - means
            if self.family in NOT_CANONICAL:
                own = self.saved.get("parameters/values")
                residuals, slopes = pulls_and_bends(self.family, own, targets, scores, means, flattenings)
                slopes = slopes[:, :, None]
            bends = weights[:, None, None] * slopes * flattenings[:, None]
            pulls = weights[:, None] * residuals + self._tilts(bends[:, 0, 0])[:, None]
            blocks = [[A.T @ (bends[:, [h], c] * A) for c in self.models] for h in self.models]
            self.curvature = np.block(blocks) + penalty
            self.own_curvatures = [blocks[h][h] + self.penalties[h] for h in self.models]
            step = np.linalg.solve(self.curvature, (pulls.T @ A).ravel() - penalty @ self.unknowns.ravel())
            self.unknowns += step.reshape(self.unknowns.shape) / max(np.abs(step).max(), 1)
            if np.abs(step).max() < SETTLED:
                return
            if self.family not in ("squared_error", *LOG_LINKS):
                flattenings = np.column_stack([self._flattenings(h, bends[:, h, h]) for h in self.models])
        raise ArithmeticError("the oracle did not settle")

    def _tilts(self, bends):
        """Each row's further pull, with its task's mean taken to be higher by a share of its standard error."""
        _, _, tilt, _, least = self.saved["effects0/skew"]
        errors = np.maximum((1 + self.unit**2 * bends @ self.tasks) ** -0.5, least)
        return bends * self.unit * tilt * (self.tasks @ errors)

    def _flattenings(self, h, bends):
        """A sigmoid averaged over a task's posterior is about the sigmoid of this times the score."""
        covariances = self.task_covariances(h)[self.tasks.argmax(axis=1)]
        variances = np.einsum("ra,rab,rb->r", self.Z, covariances, self.Z)
        return self.tasks @ (1 + np.pi / 8 * ((bends * variances) @ self.tasks) / (bends @ self.tasks)) ** -0.5

    def _to_user(self):
        """From standardised slopes and an intercept, to an intercept and slopes in the user's units."""
        shifts = np.append(-self.centre * self.scale, 1)
        return self.unit * np.column_stack([shifts, np.eye(len(shifts), len(self.scale)) * self.scale])

    def _in_user_units(self, thetas, covariances):
        turn = self._to_user()
        errors = np.sqrt(np.diagonal(turn.T @ covariances @ turn, axis1=-2, axis2=-1))
        # The thresholds of ordered classes take in the population's intercept.
        origin = -self.unknowns[0, self.of_m] @ turn[:, 0] if self.family == "ordered" else self.origin
        return thetas @ turn + origin * np.eye(len(turn))[0], errors

    def task_covariances(self, h):
        """With m, the levels and any other classes known."""
        return np.linalg.inv([self.own_curvatures[h][np.ix_(own, own)] for own in self.of_tasks])

    def task_coefficients(self, h):
        """As (tasks, coefficients), and their standard errors."""
        return self._in_user_units(
            self.unknowns[h, self.of_m] + self.unknowns[h, self.of_tasks], self.task_covariances(h)
        )

    def level_effects(self, h, g):
        """And their standard errors, each with the tasks unknown but m and all other levels known."""
        curvature, own, tasks = self.own_curvatures[h], self.of_levels[g], self.of_tasks.ravel()
        across = curvature[np.ix_(tasks, own)]
        taken = (across * np.linalg.solve(curvature[np.ix_(tasks, tasks)], across)).sum(axis=0)
        return self.unknowns[h, own], (curvature[own, own] - taken) ** -0.5

    def population(self, h):
        """m, and its standard errors with nothing known. Those of a softmax are against the mean of the classes."""
        against = np.eye(len(self.models))[h] - (self.family == "softmax") / len(self.models)
        picks = np.kron(against, np.eye(len(self.of_m), self.design.shape[1]))
        return self._in_user_units(self.unknowns[h, self.of_m], picks @ np.linalg.solve(self.curvature, picks.T))
