"""The estimators in a service. Each ratio is our time over that of what it is set beside."""

import importlib.util

import numpy as np

from .. import release
from ..figures import serving


def _ratios(timings: serving.Timings) -> list[float]:
    return [own / other for _, own, _, other in timings]


def _need(module: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise NotImplementedError(f"needs {module}")  # which asv takes as a skip


class BesideRiver:
    params, param_names, unit, timeout = (["predict and learn", "predict"],), ("event",), "ratio", 600

    def setup(self, event: str) -> None:
        _need("river")

    def track_ratio(self, event: str) -> float:
        return _ratios(serving.one_row())[event == "predict"]


class EachKindOfEvent:
    params, param_names, unit, timeout = (list(serving.KINDS),), ("kind",), "ratio", 600

    def setup(self, kind: str) -> None:
        _need("river")

    def track_ratio(self, kind: str) -> float:
        return _ratios(serving.event(kind))[0]


class OldTaskUnderDecay:
    params, param_names, unit, timeout = (list(serving.DECAYS),), ("decay",), "ratio", 600

    def track_ratio(self, decay: float) -> float:
        return _ratios(serving.old_task(decay))[0]


class BulkClasses:
    params, param_names, unit, timeout = (list(serving.BULK_SHAPES),), ("classes, tasks, rows, new",), "seconds", 600

    def track_partial_fit(self, shape: tuple[int, int, int, bool]) -> float:
        return release.bulk_time(*shape)


class BesideMixedLM:
    params, param_names, unit, timeout = (list(serving.FIT_SHAPES),), ("tasks, features",), "ratio", 600

    def setup(self, shape: tuple[int, int]) -> None:
        _need("mixedlm_rs")

    def track_fit(self, shape: tuple[int, int]) -> float:
        return _ratios(serving.fit(*shape))[0]


class Serving:
    unit, timeout = "ratio", 600

    def track_one_row_frame(self) -> float:
        return _ratios(serving.one_row_frame())[0]

    def track_old_task(self) -> float:
        return _ratios(serving.old_task())[0]

    def track_reads_during_refine(self) -> float:
        return _ratios(serving.reads_during_refine())[0]


class MillionEvents:
    params, param_names, unit, timeout = (list(serving.FAMILIES),), ("loss",), "ratio", 3600

    def setup_cache(self) -> dict[str, dict[str, list[float]]]:
        return {family: serving.long_run_apart(family) for family in serving.FAMILIES}

    def track_late_over_early(self, found: dict[str, dict[str, list[float]]], family: str) -> float:
        return float(np.mean(found[family]["mean"][5:]) / np.mean(found[family]["mean"][1:3]))

    def track_growth(self, found: dict[str, dict[str, list[float]]], family: str) -> float:
        return (found[family]["bytes"][-1] - found[family]["bytes"][1]) / (0.8 * serving.EVENTS)

    track_growth.unit = "bytes an event"
