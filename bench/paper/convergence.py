"""Propositions 1 to 3, measured on one long stream of synthetic tasks."""

from typing import Any

import numpy as np

from ellafast import ELLA
from ellafast._input.design import gather_rows
from ellafast.datasets import make_synthetic

from ..data import Tasks
from ..report import markdown_table, new_axes
from .run import Run

ROWS = 20
SETTINGS = {"k": 6, "mu": 0.1, "lam": 0.01, "ridge": 0.01}


def slope(counts: Any, values: Any) -> float:
    return float(np.polyfit(np.log(counts), np.log(values), 1)[0])


def costs(model: ELLA) -> tuple[float, float]:
    """The surrogate cost, with the stored codes, and the true one, with the best codes on today's basis."""
    # The public `encode_summary` gives the same codes, but takes one task a call.
    state, L = model._state, model.basis_.T.copy()
    records = state.store.table("records")

    def cost(codes: np.ndarray) -> float:
        each = state.summarizer.distances(records, codes @ L) + model.mu * np.abs(codes).sum(axis=1)
        return each.mean() + model.lam * (L**2).sum()

    return cost(model.codes_), cost(state.basis.encode(L, records)[0])


def expected_gradient(model: ELLA, unseen: Tasks) -> tuple[np.ndarray, float]:
    """Lemma 1's gradient, estimated on tasks that the model never learns, and the norm of its standard error."""
    state, L = model._state, model.basis_.T.copy()
    records = state.summarizer.summarize(gather_rows(unseen.X, unseen.y, np.zeros(0), unseen.task)).table("records")
    codes = state.basis.encode(L, records)[0]
    X, thetas = unseen.X.reshape(len(codes), ROWS, -1), codes @ L
    misses = np.einsum("tij,tj->ti", X, thetas[:, :-1]) + thetas[:, -1:] - unseen.y.reshape(-1, ROWS)
    pulls = np.c_[np.einsum("tij,ti->tj", X, misses), misses.sum(axis=1)] / ROWS + model.ridge * thetas  # 2D(Ls - θ)
    mean = codes.T @ pulls / len(codes)
    variance = ((codes**2).sum(axis=1) * (pulls**2).sum(axis=1)).mean() - (mean**2).sum()
    return mean + 2 * model.lam * L, float(np.sqrt(variance / len(codes)))


def follow(run: Run, count: int, unseen_count: int) -> dict[str, Any]:
    tasks = Tasks(*make_synthetic(count + 1 + unseen_count, ROWS, random_state=0))
    unseen = tasks.take(slice((count + 1) * ROWS, None))
    stops = np.geomspace(100, count, round(2 * np.log10(count / 100)) + 1).round().astype(int).tolist()
    probes = sorted({*np.geomspace(100, count, 600).astype(int).tolist(), *stops})
    model, learned = ELLA(**SETTINGS), 0
    found: dict[str, Any] = {name: [] for name in ("step", "surrogate", "true", "gradient", "noise")}
    for probe in run.progress(probes, "stream"):
        if probe > learned:
            model.partial_fit(*tasks.take(slice(learned * ROWS, probe * ROWS)))
        if probe in stops:
            gradient, noise = expected_gradient(model, unseen)
            for name, value in zip(list(found)[1:], (*costs(model), np.linalg.norm(gradient), noise)):
                found[name].append(value)
        before, learned = model.basis_, probe + 1
        model.partial_fit(*tasks.take(slice(probe * ROWS, learned * ROWS)))
        found["step"].append(np.linalg.norm(model.basis_ - before))
    gaps = np.subtract(found["surrogate"], found["true"])
    slopes = {
        "step": slope(probes, found["step"]),
        "gap": slope(stops, gaps),
        "gradient": slope(stops, found["gradient"]),
    }
    return found | {"probes": probes, "stops": stops, "gap": gaps, "slopes": slopes}


def _draw(found: dict[str, Any]) -> Any:
    figure, (steps, gaps, gradients) = new_axes(3, 3.8, 3.2)
    probes, stops = np.array(found["probes"]), found["stops"]
    steps.loglog(probes, found["step"], ".", markersize=3, alpha=0.6)
    steps.loglog(probes, np.exp(np.log(probes * found["step"]).mean()) / probes, "k", linewidth=1, label="slope −1")
    steps.set(title="1. The basis settles", ylabel=r"$\Vert L_{T+1} - L_T \Vert$")
    gaps.loglog(stops, found["gap"], "o-")
    gaps.set(title="2. The costs meet", ylabel="surrogate − true cost")
    gradients.loglog(stops, found["gradient"], "o-")
    gradients.loglog(stops, found["noise"], "--", color="0.5", label="error of the estimate")
    gradients.set(title="3. The gradient falls", ylabel=r"$\Vert \nabla g(L_T) \Vert$")
    for ax in (steps, gaps, gradients):
        ax.set_xlabel("tasks learned, T")
    for ax in (steps, gradients):
        ax.legend(frameon=False)
    return figure


def measure(run: Run) -> dict[str, Any]:
    found = follow(run, *((1000, 200) if run.quick else (100_000, 50_000)))
    columns, slopes = [found[name] for name in ("stops", "surrogate", "true", "gap", "gradient")], found["slopes"]
    rows = [[f"{T:,}", *(f"{value:#.4g}" for value in values)] for T, *values in zip(*columns)][::2]
    run.publish(
        "convergence",
        run.picture(_draw(found), "Step size, cost gap and gradient against the number of tasks"),
        markdown_table(["T", "surrogate cost", "true cost", "gap", "gradient norm"], rows),
        f"On log scales against T, the step of the basis has slope **{slopes['step']:.3f}**, "
        f"the gap {slopes['gap']:.2f} and the gradient {slopes['gradient']:.2f}.",
    )
    return {name: values for name, values in found.items() if name not in ("probes", "step")}
