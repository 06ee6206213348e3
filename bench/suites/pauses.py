"""The pauses of a million events, with calibrations in the calls and beside them."""

from ..figures import pauses

Found = dict[str, list[dict[str, float]]]


class Pauses:
    params, param_names, unit, timeout = (list(pauses.FAMILIES),), ("loss",), "seconds", 3600

    def setup_cache(self) -> Found:
        return {family: [pauses.pauses_apart(family, way) for way in pauses.WAYS[:2]] for family in pauses.FAMILIES}

    def track_rare_event(self, found: Found, family: str) -> float:
        """The 99.9th percentile, with default settings."""
        return found[family][0]["rare"]

    def track_longest_pause(self, found: Found, family: str) -> float:
        return found[family][0]["longest"]

    def track_background_pause_over_calibration(self, found: Found, family: str) -> float:
        return found[family][1]["longest"] / found[family][0]["longest"]

    track_background_pause_over_calibration.unit = "ratio"
