"""The picture of docs/concepts.md. It is a sketch from made-up numbers, and measures nothing."""

import numpy as np

from ellafast._tools.figures import pyplot

from ..report import Page

STORE, POPULATION, BASIS, OTHERS = "C0", "C1", "C2", "0.75"
# Coefficients are (intercept, slope).
TYPICAL, COMPONENT = np.array([5.0, 3.0]), np.array([1.2, 1.0])
CODE, OWN_PART = 1.9, np.array([-0.55, 0.75])
STORE_A = TYPICAL + CODE * COMPONENT + OWN_PART
ENDS = np.array([0.0, 1.0])


def line(coefficients, x=ENDS):
    return coefficients[0] + coefficients[1] * x


def arrow(ax, start, end, colour, width=2.0):
    ax.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": colour, "lw": width, "shrinkA": 0})


def draw_tasks(ax, others, rng):
    for coefficients in others:
        ax.plot(ENDS, line(coefficients), color=OTHERS, lw=1)
    x = np.linspace(0.08, 0.92, 7)
    ax.plot(x, line(STORE_A, x) + rng.normal(0, 0.5, 7), "o", color=STORE, ms=4)
    ax.plot(ENDS, line(STORE_A), color=STORE, lw=2)
    ax.plot(ENDS, line(TYPICAL), "--", color=POPULATION, lw=2.5)
    ax.text(0.02, 11.0, "a task: store A,\nits rows and its line", color=STORE)
    ax.text(1.02, line(TYPICAL)[1], "the\npopulation", color=POPULATION, va="center")
    ax.text(1.02, 4.6, "other\nstores", color="0.45", va="center")
    ax.set(title="1. Each task has a line", xlabel="discount", ylabel="sales", xlim=(0, 1.35))


def draw_basis(ax, others):
    along = TYPICAL + CODE * COMPONENT
    ax.axline(TYPICAL, along, color=BASIS, lw=0.8, ls=":")
    ax.plot(*others.T, "o", color=OTHERS, ms=5)
    arrow(ax, TYPICAL, along, BASIS)
    arrow(ax, along, STORE_A, STORE, 1.5)
    ax.plot(*TYPICAL, "D", color=POPULATION, ms=8)
    ax.plot(*STORE_A, "o", color=STORE, ms=8)
    ax.text(4.7, 3.4, "the population", color=POPULATION, ha="right")
    ax.text(3.6, 0.7, "the basis: the direction\nin which stores differ", color=BASIS)
    ax.text(6.6, 3.2, "A's code: how\nfar along it", color=BASIS)
    ax.text(6.9, 5.05, "own part", color=STORE, ha="right")
    ax.text(6.5, 5.6, "store A", color=STORE, ha="right")
    ax.set(title="2. Each line is a point", xlabel="intercept", ylabel="slope", xlim=(1.8, 9), ylim=(0.3, 6.3))


def draw_grouping(ax):
    ax.plot(ENDS, line(STORE_A), color=STORE, lw=2)
    ax.text(1.02, line(STORE_A)[1], "store A", color=STORE, va="center")
    for level, effect in (("week 51", 2.4), ("week 2", -1.8)):
        ax.plot(ENDS, line(STORE_A) + effect, color="C4", lw=1.2)
        arrow(ax, (0.5, line(STORE_A, 0.5)), (0.5, line(STORE_A, 0.5) + effect), "C4", 1.2)
        ax.text(1.02, line(STORE_A)[1] + effect, level, color="C4", va="center")
    ax.text(0.02, 2.2, "a level, here a week, moves\nall stores' lines alike", color="C4")
    ax.set(title="3. A grouping shifts the lines", xlabel="discount", ylabel="sales", xlim=(0, 1.3))


def draw_stream(ax):
    calls = np.arange(4, 72)
    calibrates = np.isin(calls, [4, 8, 16, 32, 64])
    ax.vlines(calls[~calibrates], 0, 0.25, color="0.45")
    ax.vlines(calls[calibrates], 0, 1, color="C3", lw=3)
    ax.text(4.5, 0.75, "fit", color="C3")
    ax.text(32.6, 0.75, "a calibration: all tasks, when the data has doubled", color="C3")
    ax.text(40, 0.35, "steps: only the tasks in the call", color="0.35")
    ax.spines["left"].set_visible(False)
    ax.set(title="4. Learning goes on", xlabel="calls of partial_fit", ylim=(0, 1.05))


def write(page: Page) -> None:
    rng = np.random.default_rng(0)
    others = TYPICAL + np.outer(np.linspace(-1.8, 1.5, 12), COMPONENT) + rng.normal(0, 0.17, (12, 2))
    figure, axes = pyplot().subplot_mosaic("abc;ddd", figsize=(10, 4.8), height_ratios=(4, 1), layout="constrained")
    for ax in axes.values():
        ax.spines[["top", "right"]].set_visible(False)
        ax.set(xticks=[], yticks=[])
    for name in "ac":
        axes[name].set_ylim(1.5, 15.5)
    draw_tasks(axes["a"], others, rng)
    draw_basis(axes["b"], others)
    draw_grouping(axes["c"])
    draw_stream(axes["d"])
    page.picture(figure, "concepts.png")
