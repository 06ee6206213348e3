"""Time per task against k, at fixed d and with A of full rank, for every solver and for the dense product."""

import numpy as np

from ellafast import ELLA
from ellafast._linalg.cholesky import assemble
from ellafast._linalg.eigen.update import MULTIPOLE_FROM, update_task, work_size
from ellafast._runtime.memory import scratch

from ..measure import SMALL, correlated_tasks, duration, seconds, step_times
from ..report import Page, new_axes

D = 8
KS = [2, 4] if SMALL else [32, 45, 64, 90, 128, 181, 256]
LINES = ("cholesky", "cg", "eigen", "update, multipole", "update, dense")


def full_rank_model(solver: str, k: int) -> ELLA:
    """Codes here are dense and random: with k above d, learned ones would leave A with many equal eigenvalues."""
    tasks = correlated_tasks("linear", D, D, 4 * D, 3 * k)
    Xs, ys = zip(*tasks)
    model = ELLA(k, mu=1e-3, solver=solver)
    state = model._state = model._new_state(*model._describe_data(*tasks[0], None, None))
    ids, (X, y, task) = (
        list(range(len(tasks))),
        (np.vstack(Xs), np.concatenate(ys), np.arange(len(tasks)).repeat(4 * D)),
    )
    state.store.admit(ids, ids)
    state.store.table("records")[:] = ELLA(1).fit(X, y, task)._state.store.table("records")
    state.store.table("codes")[:] = np.random.default_rng(0).normal(size=(len(ids), k)) / np.sqrt(k)
    state.basis.forget_memory(state.store.shared)
    state.basis.rebuild(state.store.shared, state.store.table("records"), state.store.table("codes"))
    return model


def task_time(line: str, k: int) -> float:
    """A whole `partial_fit`, or for the two products just one task's update of the decomposition."""
    if not line.startswith("update"):
        model = full_rank_model(line, k)
        repairs, times = model.n_repairs_, step_times(model, correlated_tasks("linear", D, D, 4 * D, 4, seed=1), 10**6)
        assert model.n_repairs_ == repairs
        return float(times[1:].min())
    state, A = full_rank_model("cholesky", k)._state, np.zeros((D * k, D * k))
    assemble(state.basis.view(state.store.shared).sums.blocks, k, D, A)
    values, vectors = np.linalg.eigh(A, "U")
    vectors, work = np.ascontiguousarray(vectors.T), scratch(work_size(D, k))
    curvature, rng = state.summarizer.curvature(state.store.table("records")[0]), np.random.default_rng(1)
    threshold = MULTIPOLE_FROM if line.endswith("multipole") else 2**62
    return seconds(
        lambda: update_task(vectors, values, rng.normal(size=k) / np.sqrt(k), curvature, 1.0, threshold, work), 3
    )


def exponent(times: list[float]) -> float:
    """In k, over the top factor of four."""
    top = np.array(KS) * 4 >= KS[-1]
    return float(np.polyfit(np.log(KS)[top], np.log(times)[top], 1)[0])


def write(page: Page) -> None:
    times = {line: [task_time(line, k) for k in KS] for line in LINES}
    rows = [[f"{D * k:,}", k, *(duration(times[line][i]) for line in LINES)] for i, k in enumerate(KS)]
    rows.append(["exponent in k", f"{KS[-1] // 4} to {KS[-1]}", *(f"{exponent(times[line]):.2f}" for line in LINES)])
    gain = times["update, dense"][-1] / times["update, multipole"][-1]
    page.table(
        "performance.md",
        "eigen",
        ["N", "k", *LINES],
        rows,
        f"At N = {D * KS[-1]:,} the multipole update is {gain:.1f} times as quick as the dense one.",
    )
    figure, (ax,) = new_axes(width=6.5)
    for line in LINES:
        ax.loglog(
            KS,
            times[line],
            "o--" if line.startswith("update") else "o-",
            markersize=4,
            label=f"{line} (k^{exponent(times[line]):.1f})",
        )
    ax.set(xlabel=f"k, at d = {D}", ylabel="seconds per task")
    ax.set_xticks(KS, KS)
    ax.set_xticks([], minor=True)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    page.picture(figure, "eigen.png")
