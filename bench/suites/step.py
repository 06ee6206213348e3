"""Time and memory of a stream of new tasks, and start-up."""

import time

from ellafast import ELLA

from ..figures import startup
from ..measure import SMALL, correlated_tasks, step_times


class Step:
    """The mean of 40 new tasks, after 60 others. A sample is one call, since asv sets up afresh for each."""

    params = (["linear", "logistic"], ["13x6", "28x10", "101x5"], [50, 350], ["cholesky", "cg"])
    param_names = ("learner", "d x k", "rows", "solver")
    number, repeat, warmup_time, timeout = 1, 8, 0, 600

    @staticmethod
    def timer() -> float:
        """Per task, and on the thread's own clock: a busy neighbour's turns on the core would hide a slowdown."""
        return time.thread_time() / 40

    def setup(self, learner: str, size: str, rows: int, solver: str) -> None:
        d, k = map(int, size.split("x"))
        tasks = correlated_tasks(learner, d, k, rows, 100)
        self.model, self.coming = ELLA(k, mu=1e-3, learner=learner, solver=solver), tasks[60:]
        step_times(self.model, tasks[:60])  # compiles, outside the timing

    def time_new_task(self, *_: object) -> None:
        for task, (X, y) in enumerate(self.coming, 60):
            self.model.partial_fit(X, y, task)


class Memory:
    params = (["linear", "logistic"],)
    param_names = ("learner",)
    timeout = 600

    def setup_cache(self) -> None:
        """Fills the kernel cache in another process, so that the compiler's memory is not counted."""
        for learner in self.params[0]:
            step_times(ELLA(6, learner=learner), correlated_tasks(learner, 13, 6, 50, 1))

    def peakmem_stream(self, learner: str) -> None:
        step_times(ELLA(6, learner=learner), correlated_tasks(learner, 13, 6, 50, 100) * (1 if SMALL else 500))


class StartUp:
    timeout = 600

    def track_first_task_over_the_floor(self) -> float:
        ours, least = startup.warm_times(1 if SMALL else 3)
        return ours / least

    track_first_task_over_the_floor.unit = "ratio"

    def timeraw_first_task(self) -> str:
        return startup.LINEAR

    def setup(self) -> None:
        step_times(ELLA(6), correlated_tasks("linear", 13, 6, 50, 1))
