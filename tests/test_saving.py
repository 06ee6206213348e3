import contextlib
import copy
import datetime
import decimal
import enum
import errno
import json
import multiprocessing
import os
import pickle
import re
import struct
import subprocess
import sys
import time
import uuid
import zlib
import zoneinfo
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import ellafast
from ellafast import ELLA, ELLAClassifier
from ellafast._store.file import FORMAT, read_file, write_file
from tests import saved_models
from tests.models import KINDS, for_kinds, same
from tests.old_models import CASES
from tests.streams import fingerprint, make_stream, rmse, stacked, train

FIXTURES = Path(__file__).parent / "fixtures"
fork = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")


def load(kind, path):
    return ellafast.load(path, learner=kind.options["learner"] if kind.name == "own_learner" else None)


@for_kinds()
def test_training_on_is_bit_for_bit_as_if_never_stopped(kind, tmp_path):
    expected, path = fingerprint(train(kind.new(), kind.stream())), tmp_path / "model"
    for resume in (
        lambda model: load(kind, model.save(path) and path),
        lambda model: pickle.loads(pickle.dumps(model)),
        copy.deepcopy,
    ):
        model = resume(kind.new())
        for batch in kind.stream():
            model = resume(model.partial_fit(*batch))
        assert fingerprint(model) == expected


def as_todays_format(model, folder, **learner):
    model.save(folder / "model")
    assert struct.unpack("<I", (folder / "model").read_bytes()[8:12]) == (FORMAT,)
    return ellafast.load(folder / "model", **learner)


def error_of(output, y):
    return log_loss(y, output) if output.ndim == 2 else rmse(y, output)


@for_kinds()
def test_models_of_format_1_open_and_train_on(kind, tmp_path):
    """The fixtures are never rewritten. Each holds the first 12 calls of the stream that is stored beside it.

    Predictions on opening are pinned. What is learned afterwards may improve.
    """
    model = load(kind, FIXTURES / f"format1_{kind.name}.ella")
    with np.load(FIXTURES / f"format1_{kind.name}.npz") as stored:
        X, y, task, before, after = (stored[name] for name in ("X", "y", "task", "before", "after"))
    tolerance = 1e-8 if kind.name == "cg" else 1e-9  # its file owes a solve, which is only as exact as CG
    same(kind.output(model, X, task), before, tolerance)
    model = as_todays_format(model, tmp_path, learner=getattr(model, "learner", None))
    same(kind.output(model, X, task), before, tolerance)
    trained = error_of(kind.output(model.partial_fit(X, y, task), X, task), y)
    assert trained <= 1.01 * error_of(after, y) and trained < error_of(before, y)


@pytest.mark.parametrize("name", saved_models.CASES)
def test_models_from_format_2_on_open_and_train_on(name):
    case, path = saved_models.CASES[name], saved_models.path_of(name)
    model = ellafast.load(path) if case.suffix == "ella" else pickle.loads(path.read_bytes())
    # Where noises span seven powers of ten, rounding decides a variance's eighth digit, and differs between processors.
    same(case.output(model), np.load(path.with_suffix(".npy")), 1e-7 if name == "skewed" else 1e-9)
    X, y, task = case.data
    before = model.score(X, y, task)
    assert model.partial_fit(X, y, task).score(X, y, task) > before - 0.05


def test_the_fixtures_hold_every_kind_of_array():
    paths = [path for path in map(saved_models.path_of, saved_models.CASES) if path.suffix == ".ella"]
    held = {name for path in paths for name, array in ellafast.load(path)._export()[1].items() if array.any()}
    assert {"trees/leaves", "curves/knots", "groups0/levels", "long/digests0", "tasks/errors", "rows/exposure"} <= held
    assert {"tasks/stand_ins2", "schedule/unsolved", "solver/memory", "groups/doubt"} <= held
    assert {"effects0/lift", "effects0/skew", "new_levels0/leaves"} <= held
    assert {"paths0/levels", "paths0/log", "tasks/filters0", "rows/paths"} <= held
    assert "curves/lines" in ellafast.load(saved_models.path_of("new_levels"))._export()[1]


@pytest.mark.parametrize("name", CASES)
def test_further_files_and_pickles_of_format_1(name, tmp_path):
    case = CASES[name]
    path, (X, y, task) = FIXTURES / f"format1_{name}.{case.suffix}", case.data
    model = ellafast.load(path) if case.suffix == "ella" else pickle.loads(path.read_bytes())
    assert repr(model) == repr(fresh := case.build())
    copies = [pickle.loads(pickle.dumps(model))]
    copies += [as_todays_format(model, tmp_path)] if hasattr(model, "save") else []
    if "unfitted" not in name:
        with np.load(FIXTURES / "format1_predictions.npz") as stored:
            for each in (model, *copies):
                same(case.output(each), stored[name], 1e-9)
                assert each.tasks_ == fresh.tasks_

    def error(each):
        getattr(each, "partial_fit", each.fit)(X, y, task)
        return error_of(
            each.predict_proba(X, task) if isinstance(each, ELLAClassifier) else 1.0 * each.predict(X, task), y
        )

    assert error(copies[-1]) <= 1.1 * error(fresh)


def test_old_pickles_open_in_a_process_that_has_imported_nothing():
    code = "import pickle, sys; print([len(pickle.load(open(path, 'rb')).tasks_) for path in sys.argv[1:]])"
    paths = [FIXTURES / f"format1_pickled_{name}.pickle" for name in ("stl", "gomtl", "ella")]
    assert subprocess.check_output([sys.executable, "-c", code, *paths], text=True).strip() == "[8, 8, 8]"


def rewrite(path, change):
    with open(path, "rb") as file:
        _, description, arrays = read_file(file)
    write_file(path, description, change(arrays))


@for_kinds(lambda kind: kind.name in ("cg", "eigen", "regressor"))
def test_a_solvers_memory_may_be_left_out_but_an_unknown_array_is_refused(kind, tmp_path):
    (X, y, task), path = kind.data(tasks=30, calls=30, features=21), tmp_path / "model"
    model = kind.new().fit(X, y, task).save(path)
    rewrite(path, lambda arrays: {name: array for name, array in arrays.items() if "solver/" not in name})
    outputs = [kind.output(each.partial_fit(X[:30], y[:30], 1), X, task) for each in (model, ellafast.load(path))]
    same(*outputs, 1e-5)
    rewrite(path, lambda arrays: arrays | {"splines/knots": np.zeros(3)})
    with pytest.raises(ValueError, match="splines/knots"):
        ellafast.load(path)


@for_kinds()
def test_every_array_has_its_meaning_in_the_docs(kind):
    page = (Path(__file__).parents[1] / "docs/file-format.md").read_text(encoding="utf-8")
    names = [re.sub(r"\d+", "N", name) for name in kind.new().fit(*kind.data()).__getstate__()["arrays"]]
    assert [name for name in names if f"`{name}`" not in page] == []


def test_ids_labels_and_names_keep_their_types(tmp_path):
    moment = datetime.datetime(2020, 7, 1, 12, 30)
    ids = [7, "7", 2**70, (1, ("a", 2)), "$5 <b>\n\ud800", b"\xff", moment.date(), moment, True, uuid.UUID(int=5)]
    ids += [moment.replace(tzinfo=zoneinfo.ZoneInfo("Europe/Paris")), np.datetime64("2021-01"), decimal.Decimal("1.50")]
    ids += [pd.Timestamp("2022-01-01 00:00:00.000000001"), pd.Timestamp("2023-01-01", tz="Asia/Tokyo"), 8.0]
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(32, 3)), columns=[0, "0", (1, 2)])
    for labels in (np.uint8([3, 4]), np.array(["a", "bc"]), np.array([False, True]), np.array(["a", "b"], object)):
        model = ELLAClassifier().fit(X.assign(level=pd.Categorical([1, 2] * 16)), np.repeat(labels, 16), ids * 2)
        loaded = ellafast.load(model.save(tmp_path / "model") and tmp_path / "model")
        assert fingerprint(loaded) == fingerprint(model)
        assert list(map(type, loaded.tasks_)) == list(map(type, model.tasks_))
        assert loaded.classes_.dtype == labels.dtype


def test_an_id_that_cannot_be_stored_is_refused_by_name(tmp_path):
    colour = enum.Enum("Colour", "RED")
    model = ELLA(1).fit([[1.0]], [1.0], (1, colour.RED))
    with pytest.raises(ValueError, match=r"tasks: <Colour\.RED"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
    assert copy.deepcopy(model).tasks_ == model.tasks_


def test_an_own_learner_must_be_passed_again(tmp_path):
    train(KINDS[5].new(), make_stream()).save(tmp_path / "model")
    with pytest.raises(ValueError, match="learner="):
        ellafast.load(tmp_path / "model")


def test_a_full_disk_leaves_the_previous_file_and_its_mode(tmp_path, monkeypatch):
    model, path = train(ELLA(2), make_stream()), tmp_path / "model"
    model.save(path)
    path.chmod(0o600)
    before = model.save(path) and path.read_bytes()

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        model.forget(0).save(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
    assert path.stat().st_mode & 0o777 == 0o600


def test_kills_in_mid_save(tmp_path):
    """`make test-long` raises the count."""
    model, path = ELLA(2).fit(*ellafast.datasets.make_synthetic(2000, 5, 12, random_state=0)), tmp_path / "model"
    model.save(path).partial_fit(np.ones((1, 12)), [1.0], 0)

    def save_forever():
        for task in range(2000, 10**5):
            model.partial_fit(np.ones((1, 12)), [1.0], task).save(path)

    for pause in np.random.default_rng(0).uniform(0.01, 0.1, int(os.environ.get("ELLAFAST_KILLS", 8))):
        child = fork.Process(target=save_forever)
        child.start()
        time.sleep(pause)
        child.kill()
        child.join()
        assert child.exitcode == -9
        tasks = ellafast.load(path).tasks_
        assert tasks == list(range(len(tasks)))


def test_truncated_foreign_and_newer_files(tmp_path):
    path = tmp_path / "model"
    whole = train(ELLA(2), make_stream()).save(path) and path.read_bytes()
    for content, message in [
        (b"", "empty"),
        (whole[:10], "truncated"),
        (whole[:100], "truncated"),
        (whole[:-1], "truncated"),
        (whole + b"\0", "too long"),
        (whole[:-50] + b"?" + whole[-49:], "checksum"),
        (pickle.dumps({}), "not an ellafast model"),
        (whole[:8] + bytes([FORMAT + 1]) + whole[9:], f"format version {FORMAT + 1} is newer"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"cannot load .*model: .*{message}"):
            ellafast.load(path)


def run_capped(function):
    """In a child with 2 GB more address space and a time limit, where a crash fails only this test."""

    def capped():
        import resource

        size = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
        resource.setrlimit(resource.RLIMIT_AS, (size + 2**31, size + 2**31))
        function()

    if not Path("/proc/self/statm").exists():
        pytest.skip("the memory cap needs Linux")
    child = fork.Process(target=capped)
    child.start()
    child.join(240)
    child.kill()
    assert child.exitcode == 0


def test_random_damage_is_refused_or_harmless(tmp_path):
    def mutate():
        rng, path = np.random.default_rng(0), tmp_path / "model"
        for kind in KINDS:
            source = FIXTURES / f"format1_{kind.name}.ella"
            whole, expected = source.read_bytes(), fingerprint(load(kind, source))
            for _ in range(1000):
                damaged, at = bytearray(whole), int(rng.integers(len(whole) if rng.random() < 0.5 else 700))
                damaged[at : at + rng.integers(9)] = rng.bytes(rng.integers(9)) if rng.random() < 0.5 else b"\xff" * 4
                if rng.random() < 0.5:
                    damaged = bytearray(whole)
                    damaged[at] ^= 1 << rng.integers(8)
                path.write_bytes(damaged[: len(damaged) if rng.random() < 0.9 else at])
                try:
                    assert fingerprint(load(kind, path)) == expected
                except ValueError as error:
                    assert "cannot load" in str(error)

    run_capped(mutate)


def leaves(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from leaves(value)


@for_kinds(
    lambda kind: kind.name in ("cg", "logistic", "poisson", "three_classes_no_rows"),
    slow=["logistic", "three_classes_no_rows"],
)
@pytest.mark.parametrize("version", [pytest.param(1, marks=pytest.mark.slow), FORMAT])
def test_a_false_header_under_a_true_checksum_never_reaches_a_kernel(kind, version, tmp_path, monkeypatch):
    source, path = FIXTURES / f"format1_{kind.name}.ella", tmp_path / "model"
    if version == FORMAT:
        source = load(kind, source).save(tmp_path / "source") and tmp_path / "source"
    monkeypatch.setattr("ellafast._store.file.FORMAT", version)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    whole, (X, y, task) = source.read_bytes(), next(kind.stream())
    (length,) = struct.unpack("<Q", whole[12:20])
    load(kind, source).partial_fit(X, y, task).predict(X, task)

    def refused_or_usable():
        try:
            model = load(kind, path)
        except ValueError as error:
            assert "cannot load" in str(error)
            return
        with contextlib.suppress(ValueError):
            assert np.isfinite(kind.output(model.partial_fit(X, y, task), X, task)).all()

    def forge():
        header = json.loads(whole[20 : 20 + length])
        for parent, key in list(leaves(header)):
            true = parent[key]
            for parent[key] in (-1, 0, 3, 2**31, 10**30, 0.5, "x", None, [], ["list", 1]):
                text = json.dumps(header).encode()
                opening = whole[:12] + struct.pack("<Q", len(text)) + text
                path.write_bytes(opening + struct.pack("<I", zlib.crc32(opening)) + whole[24 + length :])
                refused_or_usable()
            parent[key] = true
        with open(source, "rb") as file:
            _, description, arrays = read_file(file)
        for array in arrays.values():
            for at in range(min(array.size, 20 if version == 1 else 3)):
                true = array.flat[at]
                for false in (-1, 2**40) if array.dtype.kind == "i" else (-1, 1e12):
                    array.flat[at] = false
                    write_file(path, description, arrays)
                    refused_or_usable()
                array.flat[at] = true

    run_capped(forge)


def test_a_forgotten_task_is_not_in_the_file(tmp_path):
    X, y, task = stacked(make_stream("logistic"))
    X[task == 4, 0], task = 123.456, np.where(task == 4, "secret", task)
    for model in (ELLA(3, learner="logistic"), ELLAClassifier()):
        for holds_it in (True, False):
            (model.fit(X, y, task).partial_fit(X, y, task) if holds_it else model.forget("secret")).save(
                tmp_path / "model"
            )
            content = (tmp_path / "model").read_bytes()
            assert (b"secret" in content, struct.pack("<d", 123.456) in content) == (holds_it, holds_it)
