"""Time per task against k, for every solver and both eigenvector products."""

from ..figures import eigen


class AgainstK:
    params = (list(eigen.LINES), [eigen.D * k for k in eigen.KS[::2]])
    param_names = ("solver", "N")
    unit, timeout = "seconds", 900

    def track_task(self, line: str, size: int) -> float:
        return eigen.task_time(line, size // eigen.D)
