"""The cost of one more task as the tasks pile up: ELLA's step against a refit of GO-MTL."""

from typing import Any

import numpy as np

from ellafast import ELLA
from ellafast.baselines import GOMTL
from ellafast.datasets import make_synthetic

from ..data import Tasks
from ..report import markdown_table, new_axes
from .run import Run, seconds

_ROWS, _STEPS = 50, 9
_SETTINGS = {"k": 6, "mu": np.exp(-8), "lam": np.exp(-10), "ridge": np.exp(-7)}
_COUNTS = (10, 30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000)
_REFITS = ("cold", "warm")


def crossing(counts: Any, speedups: Any, level: float) -> float | None:
    """The T at which the speedup first passes `level`, interpolated on log scales."""
    above = np.flatnonzero(np.asarray(speedups) >= level)
    if len(above) == 0:
        return None
    pair = slice(max(above[0] - 1, 0), above[0] + 1)
    return float(np.exp(np.interp(np.log(level), np.log(speedups[pair]), np.log(counts[pair]))))


def _one_more(tasks: Tasks, count: int) -> dict[str, float]:
    """Seconds to take in one task after `count` others."""
    known, grown = tasks.take(slice(count * _ROWS)), tasks.take(slice((count + 1) * _ROWS))
    model, cold, warm = ELLA(**_SETTINGS).fit(*known), GOMTL(**_SETTINGS), GOMTL(**_SETTINGS, warm_start=True)
    steps = [
        seconds(model.partial_fit, *tasks.take(slice(task * _ROWS, (task + 1) * _ROWS))[:2], task)
        for task in range(count, count + _STEPS)
    ]
    found = {"ELLA": np.median(steps), "cold": seconds(cold.fit, *grown), "warm": seconds(warm.fit(*known).fit, *grown)}
    return found | {"cold rounds": len(cold.objective_) - 1, "warm rounds": len(warm.objective_) - 1}


def _draw(counts: Any, found: dict[str, Any]) -> Any:
    figure, (times, speedups) = new_axes(2)
    for refit in _REFITS:
        times.loglog(counts, found[refit], "o-", label=f"GO-MTL, {refit} refit")
        speedups.loglog(counts, found[refit] / found["ELLA"], "o-", label=f"over a {refit} refit")
    times.loglog(counts, found["ELLA"], "o-", label="ELLA")
    for ax, label in ((times, "seconds for one more task"), (speedups, "ELLA's speedup")):
        ax.set(xlabel="tasks learned, T", ylabel=label)
        ax.grid(axis="y", color="0.9")
        ax.legend(frameon=False)
    return figure


def _verdict(refit: str, crossings: dict[int, float | None]) -> str:
    parts = [
        f"does not reach {level:,}" if count is None else f"passes {level:,} at T ≈ {float(f'{count:.2g}'):,.0f}"
        for level, count in crossings.items()
    ]
    return f"Over a {refit} refit the speedup {' and '.join(parts)}."


def measure(run: Run) -> dict[str, Any]:
    counts = _COUNTS[:3] if run.quick else _COUNTS
    tasks = Tasks(*make_synthetic(counts[-1] + _STEPS, _ROWS, random_state=0))
    _one_more(tasks, 10)  # compiles
    trials = [[_one_more(tasks, T) for _ in range(5 if T <= 10_000 else 2)] for T in run.progress(counts, "sizes")]
    found = {key: np.array([min(trial[key] for trial in repeats) for repeats in trials]) for key in trials[0][0]}
    speedups = {refit: found[refit] / found["ELLA"] for refit in _REFITS}
    crossings = {
        refit: {level: crossing(counts, speedups[refit], level) for level in (1000, 10_000)} for refit in _REFITS
    }
    rows = [[f"{T:,}", f"{1e6 * step:.0f} µs"] for T, step in zip(counts, found["ELLA"])]
    for refit in _REFITS:
        for row, spent, rounds, speedup in zip(rows, found[refit], found[f"{refit} rounds"], speedups[refit]):
            row += [f"{1e3 * spent:,.1f} ms ({rounds})", f"{speedup:,.0f}"]
    run.publish(
        "scaling",
        run.picture(_draw(counts, found), "Time for one more task, and ELLA's speedup, against the number of tasks"),
        markdown_table(["T", "ELLA's step", "cold refit (rounds)", "speedup", "warm refit (rounds)", "speedup"], rows),
        " ".join(_verdict(refit, crossings[refit]) for refit in _REFITS),
    )
    return found | {"tasks": counts, "crossings": crossings}
