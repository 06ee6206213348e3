"""The kernel that walks the trees."""

import importlib.util
import pkgutil

import numpy as np

from ..measure import SMALL

# Earlier releases, which `make bench-compare` may run this on, have it in another place.
_HOME = "ellafast._forest" if importlib.util.find_spec("ellafast._forest") else "ellafast._mixed.terms"
Forest = pkgutil.resolve_name(f"{_HOME}.forest:Forest")


class Walk:
    params = ([10, 500], [1, 100, 20_000])
    param_names = ("trees", "rows")

    def setup(self, trees: int, rows: int) -> None:
        """Trees of 31 leaves in random shapes, so that growing them needs no LightGBM."""
        rng, splits, columns = np.random.default_rng(0), 30, 20
        children = np.empty((trees, 2 * splits), np.int64)
        for tree in children:
            free = [0, 1]
            for split in range(1, splits):
                tree[free.pop(rng.integers(len(free)))] = split
                free += [2 * split, 2 * split + 1]
            tree[free] = ~np.arange(splits + 1)
        count = trees * splits
        self.forest = Forest(
            sizes=np.full((trees, 1), splits),
            columns=rng.integers(columns, size=count),
            rules=np.zeros(count, np.int64),
            thresholds=rng.normal(size=count),
            children=children.reshape(-1, 2),
            category_counts=np.zeros(count, np.int64),
            categories=np.zeros(0, np.int64),
            leaves=rng.normal(size=count + trees),
        )
        self.inputs = rng.normal(size=(min(rows, 100) if SMALL else rows, columns))
        self.forest.score(self.inputs)

    def time_score(self, trees: int, rows: int) -> None:
        self.forest.score(self.inputs)
