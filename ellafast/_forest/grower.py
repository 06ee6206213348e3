"""Starting forests on a sample's rows."""

from typing import Any

import numpy as np

from .._input.schema import Schema
from .booster import Booster, lightgbm
from .inputs import TreeInputs

_COLUMN_SHARE = 0.7  # that a tree sees, so that trees differ
_FEW_COLUMNS = 5  # of no more, a sample would keep some pairs from ever meeting in one tree
_SETTINGS = {
    "objective": "none",
    "learning_rate": 0.1,  # this and the leaves are LightGBM's defaults
    "num_leaves": 31,
    "lambda_l2": 1.0,  # a leaf's prior is worth a row, or an event
    "max_delta_step": 3.0,  # Newton's step has no bound where a class or an event is rare
    "metric": "none",
    "deterministic": True,
    "force_col_wise": True,
}


class Grower:
    """Starts forests on some rows, which are binned once for all of them."""

    def __init__(
        self, schema: Schema, rows: np.ndarray, counts: np.ndarray, outputs: int, seed: int, threads: int
    ) -> None:
        """The rows start with their features, and lie task after task. Each task has its count of them."""
        self.rows, self.seed = rows, seed
        self.inputs = TreeInputs(schema, [c for c in schema.dates if c not in dict(schema.monotone)])  # calendars cycle
        self.codes = np.repeat(np.arange(1.0, len(counts) + 1), counts)
        self.binning = {"seed": seed % 2**31, "num_threads": threads, "verbose": -1, "feature_pre_filter": False}
        share = 1.0 if len({source.column for source in schema.sources()}) <= _FEW_COLUMNS else _COLUMN_SHARE
        self.settings = _SETTINGS | self.binning | {"num_class": outputs, "feature_fraction": share}
        if signs := dict(schema.monotone):
            self.settings["monotone_constraints"] = [signs.get(c, 0) for c in range(self.inputs.width)]
        self._binned: dict[bool, Any] = {}

    def booster(
        self, objective: Any, settings: dict[str, Any], is_held: np.ndarray | None = None, with_id: bool = False
    ) -> Booster:
        if with_id not in self._binned:
            inputs = self.inputs.of(self.rows, self.codes if with_id else 0.0)
            categories, labels = [*self.inputs.categories, self.inputs.task_at], np.zeros(len(inputs))
            data = lightgbm().Dataset(inputs, labels, categorical_feature=categories, params=self.binning)
            self._binned[with_id] = data.construct()
        data, held = self._binned[with_id], None
        if is_held is not None:
            data, held = (data.subset(np.flatnonzero(marks)).construct() for marks in (~is_held, is_held))
            held.reference = data
        return Booster(objective, data, held, self.settings | settings)
