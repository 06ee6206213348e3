"""Models of each kind, with rows. `python -m tests.exported folder` writes their graphs for `serve_exported`."""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import ellafast
from tests.saved_models import CASES, FIXTURES, path_of
from tests.tables import TARGETS, World

SAVED = [name for name, case in CASES.items() if case.suffix == "ella" and not name.startswith(("ella", "clock"))]


def notes(graph, key="inputs"):
    return json.loads({entry.key: entry.value for entry in graph.metadata_props}[key])


def tensor(column, note):
    """What a client makes of a column, from the graph's note on it."""
    column = pd.Series(column)
    if note["holds"] == "numbers":
        return column.to_numpy(float, na_value=np.nan)
    if note["holds"] == "durations":
        return column.to_numpy("m8[us]").view(np.int64)
    if note["holds"] == "dates":
        return pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy("M8[us]").view(np.int64)
    kind, dtype = (str, object) if note["holds"] == "text" else (int, np.int64)
    return np.array([note["gap"] if is_gap else kind(cell) for cell, is_gap in zip(column, column.isna())], dtype)


def inputs_of(graph, X, task=None):
    X = pd.DataFrame(X)
    return {
        own["name"]: tensor(task if own["column"] is None else X.iloc[:, own["column"]], own) for own in notes(graph)
    }


def outputs_of(model, X, task=None):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return [model.predict(X, task), *([model.predict_proba(X, task)] if hasattr(model, "classes_") else [])]


def with_strangers(X, columns):
    """In some rows each column has a value that is new, and in others that of another row."""
    X, rng = X.copy(), np.random.default_rng(0)
    for name in columns:
        new, way = 999 if X[name].dtype.kind == "i" else "new", rng.integers(4, size=len(X))
        X[name] = X[name].where(way > 0, new).where(way != 1, rng.permutation(X[name].to_numpy()))
    return X


def streamed(target, **options):
    """A model whose homes were moved by new tasks after the others were fitted, and rows for it."""
    world = World(target)
    X, y = world.draw()
    model = world.feed(world.new(auto_refine=False, **options), X[X.task % 3 > 0], y[X.task % 3 > 0])
    X, y = world.draw(4)
    world.feed(model, X[X.task % 3 == 0], y[X.task % 3 == 0])
    return model, with_strangers(X, ["task", "week", "region"]), None


def saved(name):
    X, _, task = CASES[name].data
    ids = [column for column in ("store", "week", "colour", "site") if column in getattr(X, "columns", ())]
    return ellafast.load(path_of(name)), with_strangers(X, ids), task


def one_against_rest():
    model = ellafast.load(FIXTURES / "format1_three_classes_no_rows.ella")
    X = np.random.default_rng(0).normal(size=(50, model.n_features_in_))
    return model, X, [model.tasks_[row % len(model.tasks_)] for row in range(len(X))]


def write_all(folder, targets=TARGETS):
    kinds = {
        f"loss_{target}": streamed(target, group_slopes={"region": ["a"]}, unknown_task="average") for target in targets
    }
    kinds |= {name: saved(name) for name in SAVED} | {"one_against_rest": one_against_rest()}
    for name, (model, X, task) in kinds.items():
        (folder / f"{name}.onnx").write_bytes((graph := model.to_onnx()).SerializeToString())
        inputs = {name: (own.dtype.str, own.tolist()) for name, own in inputs_of(graph, X, task).items()}
        outputs = [own.tolist() for own in outputs_of(model, X, task)]
        (folder / f"{name}.json").write_text(json.dumps({"inputs": inputs, "outputs": outputs}))
    return len(kinds)


if __name__ == "__main__":
    write_all(Path(sys.argv[1]))
