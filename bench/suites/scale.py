"""A million tasks. The measurements are made once, and each series reads one of them."""

from ..figures import scale, threads

RATIOS = {
    "late step / early step": ("late", "early"),
    "99th percentile / median": ("p99", "late"),
    "fit / gram pass": ("fit", "gram"),
    "error / error at refresh=0": ("error", "exact error"),
    "predict / einsum": ("predict", "einsum"),
    "save / numpy.save": ("save", "numpy.save"),
    "load / numpy.load": ("load", "numpy.load"),
    "estimator's time per task, many / few": ("many seconds", "few seconds"),
    "estimator's memory per task, many / few": ("many bytes", "few bytes"),
    "one thread / two": ("`ELLA`", "one"),
}


class MillionTasks:
    timeout = 1800

    def setup_cache(self) -> dict[str, float]:
        found = scale.apart("stream()") | scale.apart("batch()") | threads.gains() | {"one": 1.0}
        for name, tasks in [("few", max(scale.TASKS // 100, 200)), ("many", scale.TASKS)]:
            found |= {f"{name} {what}": value / tasks for what, value in scale.apart(f"estimator({tasks})").items()}
        return found

    def track_ratio(self, found: dict[str, float], name: str) -> float:
        ours, theirs = RATIOS[name]
        return found[ours] / max(found[theirs], 1e-12)

    track_ratio.params, track_ratio.param_names, track_ratio.unit = (list(RATIOS),), ("of",), "ratio"

    def track_peak_bytes_per_task(self, found: dict[str, float]) -> float:
        return found["peak"]

    track_peak_bytes_per_task.unit = "bytes"
