"""Simulated tables whose groupings differ in slopes too, and the dense optimum for them."""

import dataclasses

import numpy as np
from scipy.linalg import block_diag

from tests.naive_terms import DenseModel, one_hot
from tests.naive_time import panel
from tests.tables import World

SLOPES = {"week": ["a", "b"], "region": ["b"]}
SLOPE_SPREAD = 0.3
IN_TIME = {"group_columns": ["region", "shelf"], "group_slopes": {"region": ["price"], "shelf": ["price"]}}


def sloped_panel(loss="squared_error", tasks=24, steps=48, regions=3, shelves=6, spread=SLOPE_SPREAD, seed=0):
    """X, y, and by grouping its levels' true slopes. `region` holds whole tasks, and `shelf` is crossed with them."""
    rng = np.random.default_rng([seed, 1])
    truth, shelf = {"region": rng.normal(0, spread, regions)}, rng.integers(shelves, size=tasks * steps)
    truth["shelf"] = rng.normal(0, spread, shelves) * (shelves > 1)
    slopes = truth["region"][np.tile(np.arange(tasks), steps) % regions] + truth["shelf"][shelf]
    X, y, _ = panel(loss, tasks, steps, seed, False, regions, slopes)
    return X.assign(shelf=shelf), y, truth


@dataclasses.dataclass
class SlopedWorld(World):
    """A level's slopes lean on its effect, with a correlation of 0.6."""

    def __post_init__(self):
        super().__post_init__()
        self.slopes = {
            (name, column): SLOPE_SPREAD * self.rng.normal(1.2 * self.effects[name], 0.8)
            for name in self.groups
            for column in SLOPES[name]
        }

    def draw(self, rows=20):
        X = super().draw(rows)[0]
        scores = np.einsum("ra,rha->rh", np.c_[np.ones(len(X)), X[[*"abc"]]], self.thetas[X.task])
        scores += sum(self.effects[name][X[name]] for name in self.groups)
        scores += sum(own[X[name]] * X[[column]].to_numpy() for (name, column), own in self.slopes.items())
        return X, self.observe(X, scores)

    def new(self, **options):
        return super().new(**{"group_slopes": {name: SLOPES[name] for name in self.groups}} | options)


class DenseSlopes(DenseModel):
    """The levels' slopes follow all other unknowns. `slopes` has, for each grouping, the positions of its features."""

    def __init__(self, family, saved, X, y, task, groupings, sizes, weights, slopes):
        self.groupings, self.slopes, self.sloped = groupings, slopes, sorted({a for own in slopes for a in own})
        super().__init__(family, saved, X, y, task, groupings, sizes, weights)

    def _add_slopes(self):
        """Each level's unknowns become a row of `of_levels`."""
        for g, (ids, own) in enumerate(zip(self.groupings, self.slopes)):
            marks, first = one_hot(ids), self.design.shape[1]
            self.design = np.hstack([self.design, *(marks * self.Z[:, [a]] / self.unit for a in own)])
            more = np.arange(first, self.design.shape[1]).reshape(len(own), marks.shape[1])
            self.of_levels[g] = np.vstack([self.of_levels[g], more]).T

    def _penalty(self, h):
        if self.of_levels[0].ndim == 1:
            self._add_slopes()
        L, psi = self.saved[f"effects{h}/basis"][1:], self.saved[f"effects{h}/psi"]
        tasks = [np.linalg.inv(tau * np.diag(psi) + L.T @ L) for tau in self.saved[f"tasks/summaries{h}"][:, 1]]
        rest = np.zeros((sum(own.size for own in self.of_levels),) * 2)
        penalty = block_diag(np.diag(self.saved[f"effects{h}/ridge"][0]), *tasks, rest)
        for g, levels in enumerate(self.of_levels):
            for own in levels:
                penalty[np.ix_(own, own)] = np.linalg.inv(self.covariance(h, g))
        return penalty

    def covariance(self, h, g):
        width, own = 1 + len(self.sloped), [0, *(1 + self.sloped.index(a) for a in self.slopes[g])]
        return self.saved["groups/variances"][h].reshape(-1, width, width)[g][np.ix_(own, own)]

    def level_beliefs(self, h, g):
        """The effects and their covariances, each with the tasks unknown but m and all other levels known."""
        curvature, tasks, doubts = self.own_curvatures[h], self.of_tasks.ravel(), []
        among_tasks = np.linalg.inv(curvature[np.ix_(tasks, tasks)])
        for own in self.of_levels[g]:
            across = curvature[np.ix_(tasks, own)]
            doubts.append(np.linalg.inv(curvature[np.ix_(own, own)] - across.T @ among_tasks @ across))
        return self.unknowns[h, self.of_levels[g]], np.array(doubts)

    def level_coefficients(self, h, g):
        """In the user's units, with the effect at zero first; and their standard errors."""
        (effects, doubts), own = self.level_beliefs(h, g), self.slopes[g]
        turn = self._to_user()[np.ix_([-1, *own], [0, *(a + 1 for a in own)])] / self.unit
        return effects @ turn, np.sqrt(np.diagonal(turn.T @ doubts @ turn, axis1=1, axis2=2))
