"""How a model would have forecast its own rows."""

from typing import Any

import numpy as np
from sklearn.base import clone

from ._facade.inspection import check_coverage
from ._input.checks import as_array, check_integer
from ._input.clock import Timing, find_clock
from ._input.frames import count_rows, read_cells
from ._input.ids import group_rows
from ._input.libraries import frame_library, take_rows
from ._input.stamps import as_times, find_kind, read_stamps
from ._input.survey import numeric_schema
from ._runtime.errors import warn
from ._runtime.imports import IMPORTING
from .estimators._base import SelfTuning

__all__ = ["backtest"]


def _windows(model: Any, X: Any, horizon: int, windows: int) -> tuple[np.ndarray, np.ndarray, Any, Any]:
    """Each row's window, which is -1 before the first and `windows` for a stray; its stamp and task; and its kind."""
    schema = numeric_schema(cells := read_cells(X), model._roles())
    if schema.time is None:
        raise ValueError("a backtest needs a model with a time_column")
    given = cells, schema.time, schema.encoding.places[schema.time]
    stamps = read_stamps(*given, *(kind := find_kind(*given)))
    groups = group_rows(0 if schema.task is None else cells.ids(schema.task), len(stamps))
    tasks = groups.spread(np.arange(len(groups.ids)))
    clock = find_clock(Timing.of(tasks, stamps, stamps, len(stamps)), kind[0], ())
    steps = clock.steps(stamps[:, None], 0)
    if len(strays := np.flatnonzero(steps > clock.last)):
        warn(f"{given[2]}, row {strays[0]}: the time is far from all others, so the backtest leaves the row out")
    distinct = np.unique(steps[clock.spans(steps)])
    if len(distinct) < horizon * windows + 2:
        raise ValueError(
            f"X has {len(distinct):,} distinct times, but {windows} windows of horizon={horizon} need "
            f"{horizon * windows:,}, and two more to learn from first"
        )
    edges = np.append(distinct[len(distinct) - horizon * windows :: horizon], clock.last + 1)
    return np.searchsorted(edges, steps, "right") - 1, stamps, np.fromiter(groups.ids, object)[tasks], kind


def backtest(model: Any, X: Any, y: Any, *, horizon: int, windows: int = 3, coverage: float = 0.9) -> dict[str, Any]:
    """Forecasts of X's last times, each from the rows before its window. The model itself is not changed.

    A window is `horizon` of the times that X has. A clone is fitted on the rows before the first, and then forecasts
    each window, with its features known, and learns it by `partial_fit`.

    Returns a dict of the columns `task`, `time`, `cutoff`, `y`, `prediction`, `lower` and `upper`, where `cutoff` is
    the latest time learned. In place of the bounds, a classifier has the `probability` that it gave to y.
    """
    if not isinstance(model, SelfTuning):
        raise TypeError(f"model must be an ELLARegressor or ELLAClassifier, not a {type(model).__name__}")
    horizon, windows = check_integer("horizon", horizon, 1), check_integer("windows", windows, 1)
    coverage, X = check_coverage(coverage), X if frame_library(X) else read_cells(X).data
    given, y = y, as_array(y, "y")  # a category knows the order of its labels
    if y.shape != (count_rows(X),):
        raise ValueError(f"y must have one value for each of X's {count_rows(X):,} rows, but has shape {y.shape}")
    own, (window, stamps, tasks, kind) = clone(model), _windows(model, X, horizon, windows)
    own.unknown_task = "population" if own.unknown_task == "warn" else own.unknown_task  # tasks may start late
    rounds: Any = range(-1, windows)
    if own.verbose:
        with IMPORTING:
            from tqdm.auto import tqdm

        rounds, own.verbose = tqdm(rounds, desc="backtesting", unit="window"), False
    found = []
    for at in rounds:
        cells = read_cells(take_rows(X, rows := np.flatnonzero(window == at)))
        if at < 0:
            own._fit_first(cells, y[rows], given)
            continue
        cutoffs = np.full(len(rows), stamps[window < at].max())
        found.append({"row": rows, "cutoff": cutoffs} | own._foretell(cells, y[rows], coverage))
        if at < windows - 1:
            own.partial_fit(cells, y[rows])
    columns = {name: np.concatenate([part[name] for part in found]) for name in found[0]}
    rows, cutoffs = columns.pop("row"), as_times(columns.pop("cutoff"), *kind)
    return {
        "task": tasks[rows].tolist(),
        "time": as_times(stamps[rows], *kind),
        "cutoff": cutoffs,
        "y": y[rows],
    } | columns
