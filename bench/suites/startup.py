"""New processes: to a saved estimator's first prediction, and to a result from an empty cache."""

import importlib.util

from ..figures import startup
from ..measure import SMALL

Served = dict[str, tuple[float, int]]


class FirstPrediction:
    timeout = 600

    def setup_cache(self) -> Served:
        return startup.first_predictions(1 if SMALL else 5) if importlib.util.find_spec("lightgbm") else {}

    def setup(self, served: Served) -> None:
        if not served:
            raise NotImplementedError("needs lightgbm")  # which asv takes as a skip

    def track_beside_lightgbm(self, served: Served) -> float:
        return served["ellafast"][0] / served["LightGBM"][0]

    def track_memory(self, served: Served) -> float:
        return served["ellafast"][1]

    track_beside_lightgbm.unit, track_memory.unit = "ratio", "bytes"


class EmptyCache:
    unit, timeout = "seconds", 1800

    def track_readme_example(self) -> float:
        if not all(map(importlib.util.find_spec, ("pandas", "matplotlib"))):
            return float("nan")  # which asv takes as a skip
        return startup.cold_time(startup.readme_example())

    def track_compile(self) -> float:
        return startup.cold_time("import ellafast.cli" if SMALL else startup.COMPILE)
