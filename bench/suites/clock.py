"""Models with a clock. Each series is a ratio of two costs."""

from ..figures import clock


class NewRow:
    params, param_names, unit, timeout = ([False, True],), ("grouped",), "ratio", 600

    def track_clock_over_none(self, grouped: bool) -> float:
        own, other = clock.new_row(grouped)
        return own / other


class LongHistory:
    unit, timeout = "ratio", 1800

    def track_late_over_early(self) -> float:
        late, early = clock.late_row()
        return late / early


class ManySeries:
    params, param_names, unit, timeout = (["series", "steps"],), ("ten times the",), "ratio", 1800

    def setup_cache(self) -> dict[str, list[float]]:
        return dict(zip(("all", "series", "steps"), clock.fit_costs()))

    def track_time(self, costs: dict[str, list[float]], fewer: str) -> float:
        return costs["all"][0] / costs[fewer][0]

    def track_memory(self, costs: dict[str, list[float]], fewer: str) -> float:
        return costs["all"][1] / max(costs[fewer][1], 1)
