"""The look that `ellafast.plot` and the benchmark pictures share. Matplotlib is imported on first use."""

from typing import Any

from .._runtime.errors import missing_extra


def pyplot() -> Any:
    try:
        import matplotlib.pyplot
    except ImportError as error:
        raise missing_extra("plot", error) from error
    return matplotlib.pyplot


def new_axes(n: int = 1, width: float = 5.2, height: float = 3.8) -> tuple[Any, list[Any]]:
    """A figure with n axes side by side, each of this size in inches."""
    figure, axes = pyplot().subplots(1, n, figsize=(n * width, height), layout="constrained", squeeze=False)
    for ax in axes[0]:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, list(axes[0])


def save_figure(figure: Any, path: Any) -> None:
    figure.savefig(path, dpi=110)
    pyplot().close(figure)
