"""Ctrl-C at any line leaves the model before the call or after it, and no good file is ever replaced by a bad one."""

import concurrent.futures
import contextlib
import copy
import sys

import numpy as np
import pandas as pd
import pytest

import ellafast
from tests.models import for_kinds
from tests.streams import fingerprint


def interrupt_at(line, call):
    """Raise KeyboardInterrupt at that line of the package. Returns the lines that ran."""
    ran = 0

    def trace(frame, event, _):
        nonlocal ran
        if not frame.f_globals.get("__name__", "").startswith("ellafast"):
            return None
        ran += event == "line"
        if event == "line" and ran == line:
            raise KeyboardInterrupt
        return trace

    def run():
        sys.settrace(trace)
        with contextlib.suppress(KeyboardInterrupt, ValueError):
            call()

    # On its own thread: an exception from a tracer can leave Python's record of the handled exception behind.
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(run).result()
    return ran


def is_open(model):
    """To a thread other than the interrupted one."""
    return model._lock.acquire(blocking=False) and not model._lock.release()


def calls_of(kind):
    X, y, task = kind.data(tasks=40, calls=40, rows=4)
    bad = np.r_[X[:-1], np.full((1, 4), np.nan)]
    return {
        "grow": lambda model: model.partial_fit(X, y, task + 30),
        "one task": lambda model: model.partial_fit(X[:9], y[:9], 3, decay=0.5),
        "first frame": lambda model: model.partial_fit(pd.DataFrame(X[:9], columns=[*"abcd"]), y[:9], "new"),
        "refused": lambda model: model.partial_fit(bad, y, task + 30),
        "forget": lambda model: model.forget(2),
    }


@for_kinds(lambda kind: kind.name in ("cholesky", "logistic_no_rows", "regressor", "classifier"))
@pytest.mark.parametrize("name", ["grow", "one task", "first frame", "refused", "forget"])
@pytest.mark.parametrize("most", [40, pytest.param(500, marks=pytest.mark.slow)])
def test_an_interrupt_at_any_line(kind, name, most, monkeypatch):
    # Small tables are mapped too, so that they grow in place as large ones do.
    monkeypatch.setattr("ellafast._runtime.memory.MAP_FROM", 64)
    monkeypatch.setattr("ellafast._runtime.memory.HUGE_PAGE", 4096)
    data, call = kind.data(tasks=40, calls=40, rows=4), calls_of(kind)[name]
    start = kind.new(**{} if kind.is_ella else {"auto_refine": False}).fit(*data)
    interrupt_at(0, lambda: call(copy.deepcopy(start)))  # compiles
    done = copy.deepcopy(start)
    count = interrupt_at(0, lambda: call(done))
    allowed = fingerprint(start), fingerprint(done)
    for line in np.random.default_rng(0).permutation(count)[:most] + 1:
        model = copy.deepcopy(start)
        interrupt_at(line, lambda model=model: call(model))
        assert is_open(model), line
        found = fingerprint(model)
        assert found in allowed, line
        if found == allowed[0] and line % 7 == 0:
            interrupt_at(0, lambda model=model: call(model))
            assert fingerprint(model) == allowed[1], line


@for_kinds(lambda kind: kind.name in ("cholesky", "regressor"))
@pytest.mark.parametrize("damage", [np.nan, -1.0])
def test_a_model_that_would_not_load_does_not_replace_a_file(kind, damage, tmp_path):
    model, path = kind.new().fit(*kind.data()), tmp_path / "model"
    good = model.save(path) and path.read_bytes()
    model._state.store.table("records")[0, 1 if damage < 0 else -1] = damage
    with pytest.raises(ValueError, match="cannot save"):
        model.save(path)
    assert path.read_bytes() == good and list(tmp_path.iterdir()) == [path]
    assert ellafast.load(path).tasks_ == model.tasks_
