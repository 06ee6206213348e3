"""One task: beside a textbook ELLA, beside the hardware's limit, and with default threads."""

import time
import warnings

import numpy as np

from ellafast import ELLA, profile
from ellafast._linalg.solvers import fastest_solver

from .. import release
from ..measure import SMALL, correlated_tasks, duration, in_new_process, seconds, step_times
from ..report import Page, new_axes

PENALTIES = {"mu": 1e-3, "lam": 1e-4, "ridge": 1e-2}
SHAPES = {  # learner, d, k, rows, tasks
    "synthetic": ("linear", 13, 6, 50, 200),
    "land mine": ("logistic", 10, 2, 256, 120),
    "schools": ("linear", 28, 10, 55, 140),
    "faces": ("logistic", 101, 5, 350, 40),
    "wide": ("linear", 100, 20, 200, 60),
}
if SMALL:
    SHAPES = {"tiny": ("linear", 5, 2, 20, 8)}


def mean_step(name: str, textbook: bool = False) -> float:
    """Over the second half of a stream, so that amortised work counts. The best stream in a few seconds."""
    from ..textbook import TextbookELLA

    learner, d, k, rows, count = SHAPES[name]
    tasks, times = correlated_tasks(learner, d, k, rows, count), []
    end = time.perf_counter() + (0 if SMALL else 3)
    while len(times) < 2 - textbook or time.perf_counter() < end:  # the first may load kernels
        model = TextbookELLA(d, k, learner, **PENALTIES) if textbook else ELLA(k, learner=learner, **PENALTIES)
        with warnings.catch_warnings(action="ignore"):
            times.append(step_times(model, tasks)[count // 2 :].mean())
    return min(times)


def machine_rates() -> tuple[float, float]:
    """Floating-point operations a second in dgemm, and bytes a second in reading 8 MB again and again."""
    A, x = np.ones((1000, 1000)), np.ones(1000)
    return 2e9 / seconds(lambda: A @ A, 7), A.nbytes / seconds(lambda: A @ x, 30)


def least_work(name: str) -> tuple[float, float]:
    """Operations, and bytes from beyond the second-level cache, of the method as it runs on this shape."""
    learner, d, k, rows, count = SHAPES[name]
    stored = k * (k + 1) * d * (d + 1) / 4
    fit = rows * d * d if learner == "linear" else 3 * (rows * d * d + d**3 / 3) + 6 * 4 * rows * d
    operations, passes = fit + 2 * k * d * d + 2 * stored, 1.0
    if fastest_solver(d, k) == "cholesky":
        operations += (d * k) ** 3 / 3
    else:
        iterations = _cg_iterations(learner, d, k, rows, count)
        blocks, tasks = k * (k + 1) / 2, 0.75 * count
        share = tasks / blocks if tasks * (d + 2 * k) <= blocks * d else 1.0  # few tasks stand in for A
        product = share * blocks * d * d  # single precision halves the time of both arithmetic and reading
        operations, passes = operations + iterations * (product + 2 * k * d * d), passes + share * iterations / 2
    return operations, passes * 8 * stored * (8 * stored > 2**20)


def _cg_iterations(learner: str, d: int, k: int, rows: int, count: int) -> float:
    from ellafast._linalg.preconditioner import ITERATIONS

    model, done = ELLA(k, learner=learner, **PENALTIES), []
    for t, (X, y) in enumerate(correlated_tasks(learner, d, k, rows, count)):
        state = model.partial_fit(X, y, t)._state
        done.append(state.basis.view(state.store.shared).memory[ITERATIONS])
    return float(np.diff(done[count // 2 - 1 :]).mean())


def _profiled(name: str) -> tuple[dict[str, float], float]:
    """Each part's share of a whole stream, and the parts' sum over the time of that stream with no profiler."""
    learner, d, k, rows, count = SHAPES[name]
    tasks = correlated_tasks(learner, d, k, rows, count)
    data = np.vstack([X for X, _ in tasks]), np.concatenate([y for _, y in tasks]), np.arange(count).repeat(rows)
    profiled, plain = [], []
    for _ in range(2 if d * k > 400 else 7):
        profiled.append(profile(ELLA(k, learner=learner, **PENALTIES), *data).parts)
        plain.append(step_times(ELLA(k, learner=learner, **PENALTIES), tasks).sum())
    parts = min(profiled, key=lambda parts: sum(parts.values()))
    return {part: spent / sum(parts.values()) for part, spent in parts.items()}, sum(parts.values()) / min(plain)


def beside_the_releases(page: Page) -> None:
    with release.beside(release.BOTH) as in_turns:
        best = [in_turns(40, release.step_time, *shape, PENALTIES) for shape in SHAPES.values()]
    speedups = np.array(best)[:, :-1] / np.array(best)[:, -1:]
    rows = [[name, duration(times[-1])] for name, times in zip(SHAPES, best)] + [["geometric mean", ""]]
    for row, ratios in zip(rows, [*speedups, np.exp(np.log(speedups).mean(axis=0))]):
        row += [f"{ratio:.2f}×" for ratio in ratios]
    page.table(
        "performance.md", "release", ["shape", "now", *(f"speedup over {commit}" for commit in release.BOTH)], rows
    )


def facade_time() -> float:
    """Of `partial_fit` on a new task of the first shape, with a function that does nothing for its kernel."""
    learner, d, k, rows, _ = next(iter(SHAPES.values()))
    ((X, y),), times = correlated_tasks(learner, d, k, rows, 1), []
    for _ in range(1 if SMALL else 100):
        model = ELLA(k).partial_fit(X, y, -1)
        model._state._step = lambda *arguments: 0
        times.append(seconds(lambda learn=model.partial_fit: [learn(X, y, t) for t in range(2000)]) / 2000)
    return min(times)


def _with_threads(name: str, threads: str | None) -> float:
    code = f"from bench.figures.step import mean_step; print(mean_step({name!r}))"
    return float(in_new_process(code, OPENBLAS_NUM_THREADS=threads, OMP_NUM_THREADS=threads)[1])


def write(page: Page) -> None:
    (flops, bandwidth), table, parts, pairs = machine_rates(), [], [], []
    for name, (learner, d, k, rows, _) in SHAPES.items():
        slow, fast, (operations, traffic) = mean_step(name, textbook=True), mean_step(name), least_work(name)
        limit, bound = max((operations / flops, "arithmetic"), (traffic / bandwidth, "memory"))
        default, single = _with_threads(name, None), _with_threads(name, "1")
        shape, limit_text = f"{learner}, {d} × {k}, {rows} rows", f"{duration(limit)} ({bound})"
        table.append(
            [name, shape, duration(slow), duration(fast), f"{slow / fast:.0f}×", limit_text, f"{default / single:.2f}"]
        )
        pairs.append((name, slow, fast))
        shares, overhead = _profiled(name)
        parts.append([name, *(f"{share:.0%}" for share in shares.values()), f"{overhead:.2f}"])
    header = ["shape", "learner, d × k", "textbook", "ellafast", "speedup", "limit", "default threads / one"]
    note = f"Measured here: dgemm {flops / 1e9:.0f} GFLOP/s, reading {bandwidth / 1e9:.0f} GB/s."
    page.table("performance.md", "step", header, table, note)
    page.table(
        "performance.md",
        "parts",
        ["shape", *shares, "sum / unprofiled"],
        parts,
        f"Alone, the facade takes {duration(facade_time())}.",
    )
    beside_the_releases(page)
    figure, (ax,) = new_axes(width=6.5, height=3)
    for offset, column, label in [(-0.2, 1, "textbook ELLA"), (0.2, 2, "ellafast")]:
        bars = ax.barh(
            np.arange(len(pairs)) + offset,
            [1e6 * pair[column] for pair in pairs],
            0.38,
            label=label,
            color="0.7" if column == 1 else "C0",
        )
        ax.bar_label(bars, [duration(pair[column]) for pair in pairs], padding=3, fontsize=8)
    ax.set_yticks(range(len(pairs)), [f"{name}, {SHAPES[name][1]} × {SHAPES[name][2]}" for name, *_ in pairs])
    ax.set(xscale="log", xlabel="time per new task (µs)", xlim=(5, 5e6), ylim=(len(pairs) - 0.5, -0.5))
    ax.legend(frameon=False)
    page.picture(figure, "step.png")
