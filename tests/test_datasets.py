import functools
import hashlib
import http.server
import threading

import numpy as np
import pandas as pd
import pooch
import pytest
from scipy.io import savemat

from ellafast import datasets


def test_synthetic_tasks_have_the_asked_sizes_rank_and_noise():
    X, y, task = datasets.make_synthetic(40, 300, 7, 4, noise=0.5, random_state=0)
    fits = [np.linalg.lstsq(X[task == t], y[task == t], rcond=None) for t in range(40)]
    assert X.shape == (12000, 7)
    assert np.linalg.matrix_rank([fit[0] for fit in fits], tol=1.0) == 4
    assert np.sqrt(sum(fit[1][0] for fit in fits) / len(y)) == pytest.approx(0.5, rel=0.05)
    labels = datasets.make_synthetic(40, 300, 7, 4, noise=0.5, kind="classification", random_state=0)[1]
    assert np.array_equal(labels, y > 0)


def test_each_task_is_split_and_frames_stay_frames():
    task = pd.Series(["a", "b"] * 10 + ["alone"])
    X = pd.DataFrame({"row": range(21)})
    (X_train, y_train, train), (X_test, _, test) = datasets.split_tasks(X, np.arange(21), task, test_size=0.3)
    assert test.value_counts().to_dict() == {"a": 3, "b": 3} and "alone" in set(train)
    assert sorted([*X_train.row, *X_test.row]) == list(range(21))
    assert X_train.row.tolist() == y_train.tolist()


def test_the_real_sets(data_folder):
    X, y, task = datasets.fetch_landmine()
    assert (X.shape, set(y), task.max()) == ((14820, 9), {0, 1}, 28)
    X, y, task = datasets.fetch_schools()
    assert (X.shape, X.dtype, y.dtype, task.max()) == ((15362, 27), float, float, 138)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback host with a small stand-in for the schools file."""
    cells = np.empty((2, 1, 2), object)
    cells[:, 0, 0], cells[:, 0, 1] = [np.ones((2, 3), np.uint8), np.ones((2, 1))], [np.ones((1, 3)), np.ones((1, 1))]
    (tmp_path / "site").mkdir()
    savemat(file := tmp_path / "site/school.mat", {"X": cells[0], "Y": cells[1]})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=file.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as host:
        threading.Thread(target=host.serve_forever, args=(0.01,)).start()
        source = datasets._SCHOOLS._replace(path="school.mat", sha256=hashlib.sha256(file.read_bytes()).hexdigest())
        monkeypatch.setattr(datasets, "_HOST", f"http://127.0.0.1:{host.server_port}")
        monkeypatch.setattr(datasets, "_SCHOOLS", source)
        monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("ELLAFAST_DATA", raising=False)
        yield host
        host.shutdown()


def test_a_file_is_downloaded_once(server, tmp_path):
    assert datasets.fetch_schools()[2].tolist() == [0, 0, 1]
    (tmp_path / "site/school.mat").unlink()
    assert datasets.fetch_schools()[0].shape == (3, 2)


def test_a_wrong_download_is_not_kept(server, tmp_path):
    (tmp_path / "site/school.mat").write_text("something else")
    with pytest.raises(OSError, match="checksum"):
        datasets.fetch_schools()
    assert not (tmp_path / "cache/school.mat").exists()


def test_offline_the_error_says_which_file_to_put_where(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(OSError, match=rf"school\.mat.*put it in {tmp_path / 'cache'}"):
        datasets.fetch_schools()


def test_the_data_folder_is_checked(tmp_path, monkeypatch):
    monkeypatch.setenv("ELLAFAST_DATA", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=r"landminedata\.mat"):
        datasets.fetch_landmine()
    (tmp_path / "landminedata.mat").write_text("something else")
    with pytest.raises(OSError, match="checksum"):
        datasets.fetch_landmine()
