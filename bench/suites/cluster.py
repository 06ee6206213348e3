"""A million rows on two local workers, over their time on two threads."""

import importlib.util

from ..figures import cluster


class TwoWorkers:
    params, param_names, unit, timeout = (list(cluster.KINDS),), ("model",), "ratio", 1800

    def setup(self, kind: str) -> None:
        if not all(map(importlib.util.find_spec, ["distributed", *["lightgbm"] * (kind == "trees")])):
            raise NotImplementedError("needs the extras")  # which asv takes as a skip

    def track_over_two_threads(self, kind: str) -> float:
        with cluster.two_workers():
            workers, threads = cluster.beside_threads(kind)
        return workers / threads
