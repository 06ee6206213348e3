"""Choosing ELLA's k and penalties on held-out rows, as in the paper's §4.2."""

import itertools
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ._ella.learners import Learner
from ._input.checks import check_finite, check_flag, check_integer, count_threads, draw_seed
from ._input.design import gather_rows
from ._input.schema import warn_if_id_names_a_column
from ._tools.tuning.grid import AXES, check_axis, make_grid
from ._tools.tuning.search import search
from ._tools.tuning.trials import Trials
from ._tools.tuning.validation import Validation, first_tasks
from .ella import ELLA

__all__ = ["tune"]


def tune(
    X: Any,
    y: Any,
    task: Any,
    learner: str | Learner = "linear",
    *,
    sample_weight: Any = None,
    max_tasks: int | None = 500,
    n_splits: int = 10,
    exhaustive: bool = False,
    n_jobs: int | None = None,
    verbose: bool = True,
    random_state: Any = 0,
    **settings: Any,
) -> tuple[ELLA, dict[str, np.ndarray]]:
    """An unfitted `ELLA` with the k, lam, ridge and mu that do best on held-out rows, and a table of what was tried.

    Each task's rows are halved `n_splits` times. A setting learns one half, with the tasks in a random order, and
    is scored on the other: by the tasks' mean AUC for "logistic", and otherwise by -RMSE. The leaders then meet more
    orders. One that collapses in any gives way to a steady one nearby, and a tie goes to the weaker ridge and mu.

    The table is a dict of columns with the choice first: `k`, `lam`, `ridge`, `mu`, the mean `score`, the `worst`,
    and the number of `runs`. A setting that failed to fit has no runs.

    Parameters
    ----------
    X, y, task, sample_weight : as for `ELLA.fit`.
    learner : as for `ELLA`.
    max_tasks : use only the first tasks, or with None all. A handful of tasks cannot show the k that many need.
    n_splits : how many times the rows are halved.
    exhaustive : try the whole grid, in place of climbing it one axis at a time.
    n_jobs : threads, here and for the model. Results do not depend on it.
    verbose : show progress, once a second has passed.
    random_state : the seed of the halves and orders, and the model's for `init="random"`.
    settings : any others of `ELLA`. For k, lam, ridge and mu, one value fixes it and several replace its grid.

    >>> from ellafast.datasets import make_synthetic
    >>> X, y, task = make_synthetic(30, n_components=3, density=1.0, random_state=0)
    >>> model, table = tune(X, y, task, verbose=False)
    >>> model.fit(X, y, task).score(X, y, task) > 0.8
    True
    """
    given = {name: check_axis(name, settings.pop(name)) for name in AXES if name in settings}
    if unknown := [name for name in settings if name not in ELLA._defaults()]:
        raise TypeError(f"tune() got the keyword {unknown[0]!r}, which is neither its own nor a setting of ELLA")
    model = ELLA(learner=learner, n_jobs=n_jobs, **settings)
    most = None if max_tasks is None else check_integer("max_tasks", max_tasks, 1)
    n_splits, exhaustive = check_integer("n_splits", n_splits, 1), check_flag("exhaustive", exhaustive)
    verbose, seed = check_flag("verbose", verbose), draw_seed(random_state)

    schema, classes = model._describe_data(X, y, sample_weight, None)
    warn_if_id_names_a_column(task, schema)
    rows = gather_rows(*model._read(schema, classes, X, y, sample_weight, None), task, schema.names)
    check_finite(rows.X, "X", schema.names)
    check_finite(rows.y, "y")
    rows = first_tasks(rows, most)

    grid, start = make_grid(rows, model._settings, given)
    validation = Validation(rows, schema, model._settings, n_splits, seed, count_threads(n_jobs))
    with tqdm(desc="tuning", unit=" settings", delay=1.0, disable=not verbose) as bar:
        trials = Trials(validation, bar.update)
        if exhaustive:
            points = list(itertools.product(*grid.values()))
            bar.total = len(points)
            for values in points:
                trials.score(dict(zip(grid, values)))
            bar.total = None  # how many leaders follow is not known yet
        else:
            search(trials.score, grid, start)
        chosen = trials.choose()
    return model.set_params(**chosen, random_state=seed if model.init == "random" else None), trials.table(chosen)
