import gzip
import itertools
import json
import re
import shutil

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from bench import data
from bench.paper import cli, convergence, dictionary, scaling, search, sets, transfer
from bench.paper.run import Run
from bench.report import DOCS
from ellafast import ELLA
from ellafast.datasets import make_synthetic

# The paper's batch accuracy, the share of GO-MTL's that ELLA must keep, and each method's best on the test rows.
GOALS = {"land mine": (0.780, 98.5), "schools": (-10.10, 98.5), "synthetic": (-1.084, 97.5)}
SETTINGS = {
    "land mine": {
        "GO-MTL": {"k": 2, "lam": -10, "ridge": -1, "mu": -8},
        "ELLA": {"k": 2, "lam": -10, "ridge": -9, "mu": -8},
        "OMTL": {"burn_in": 200, "rate": -17},
        "STL": {"ridge": -5},
    },
    "schools": {
        "GO-MTL": {"k": 1, "lam": -10, "ridge": -5, "mu": -8},
        "ELLA": {"k": 2, "lam": -10, "ridge": -5, "mu": -8},
        "STL": {"ridge": -3},
    },
    "synthetic": {
        "GO-MTL": {"k": 6, "lam": -10, "ridge": -5, "mu": -8},
        "ELLA": {"k": 6, "lam": -10, "ridge": -7, "mu": -8},
        "STL": {"ridge": -5},
    },
}


@pytest.mark.parametrize("name", GOALS)
def test_gomtl_reaches_the_paper_and_ella_follows(name, request):
    if name != "synthetic":
        request.getfixturevalue("data_folder")
    tasks, (published, share) = sets.load_set(name), GOALS[name]
    ordered = list(search.in_orders(tasks.splits, 2, seed=1))
    found = {
        method: np.mean(search.accuracies(method, tasks, setting, ordered))
        for method, setting in SETTINGS[name].items()
    }
    batch, ella = found.pop("GO-MTL"), found.pop("ELLA")
    assert tasks.relative(batch, published) > 99
    assert tasks.relative(ella, batch) > share
    assert ella > max(found.values())

    train, test = tasks.splits[0]
    usual, tight = (
        search.build("GO-MTL", tasks, SETTINGS[name]["GO-MTL"], tol=tol).fit(*train) for tol in (1e-3, 1e-5)
    )
    assert (np.diff(tight.objective_) <= 0).all()
    assert tasks.relative(tasks.accuracy(tight, test), tasks.accuracy(usual, test)) < 100.5


def test_the_three_propositions(tmp_path):
    found = convergence.follow(Run(True, tmp_path), 10_000, 2000)
    assert found["slopes"]["step"] == pytest.approx(-1, abs=0.15)
    assert found["gap"].min() > 0
    assert (np.diff(found["gap"]) < 0).all()
    assert found["gradient"][-1] < 0.7 * found["gradient"][0]


def test_refining_closes_the_gap_and_zeroes_the_gradient():
    tasks = data.Tasks(*make_synthetic(40, convergence.ROWS, random_state=0))
    model = ELLA(**convergence.SETTINGS).fit(*tasks)
    before = np.linalg.norm(convergence.expected_gradient(model, tasks)[0])
    surrogate, true = convergence.costs(model.refine())
    assert surrogate == pytest.approx(true, rel=1e-6)
    assert np.linalg.norm(convergence.expected_gradient(model, tasks)[0]) < 1e-2 * before


def test_a_planted_dictionary_is_recovered():
    planted, vectors = dictionary.plant(1000, seed=1)
    first, _, third = itertools.islice(dictionary.ella_passes(vectors), 3)
    assert 0.75 < dictionary.cosines(planted, first).mean() < dictionary.cosines(planted, third).mean()
    assert dictionary.cosines(planted, next(dictionary.ella_passes(vectors, refine=True))).min() > 0.99


def test_early_tasks_gain_from_later_ones():
    train, test = data.split(data.Tasks(*make_synthetic(random_state=0)), 0)
    orders = [np.random.default_rng(seed).permutation(100) for seed in range(20)]
    changes = np.mean([transfer.changes(ELLA(6, ridge=1e-3), train, test, order) for order in orders], axis=0)
    assert changes[-1] == pytest.approx(0, abs=1e-12)
    assert changes[:25].mean() > abs(changes[-25:].mean())


def test_the_climb_crosses_one_dip_and_ignores_tiny_gains():
    heights = {1: 1.0, 2: 2.0, 3: 1.5, 4: 3.0, 5: 3.0001, 6: 0.0, 7: 9.0}
    grid = {"k": range(1, 8), "mu": (-12, -8, -4)}
    assert search.climb(lambda at: heights[at["k"]] + (at["mu"] == -12), grid, {"k": 2, "mu": -8}) == {
        "k": 4,
        "mu": -12,
    }


def test_crossings_are_interpolated_but_never_extrapolated():
    counts, speedups = (10, 100, 1000), np.array([5.0, 50.0, 500.0])
    assert [scaling.crossing(counts, speedups, level) for level in (1, 100, 1000)] == pytest.approx([10, 200, None])


def test_aucs_match_scikit_learn_with_ties_and_one_class():
    rng = np.random.default_rng(0)
    task, scores = rng.integers(4, size=200), rng.integers(6, size=200).astype(float)
    y = rng.integers(2, size=200) * (task != 2)
    expected = [np.nan if t == 2 else roc_auc_score(y[task == t], scores[task == t]) for t in range(4)]
    assert np.allclose(data.task_aucs(y, scores, task), expected, equal_nan=True)
    assert data.mean_auc(y, scores, task) == pytest.approx(np.nanmean(expected))


def test_loading_and_standardizing(tmp_path, monkeypatch):
    monkeypatch.setenv("ELLAFAST_DATA", str(tmp_path))
    assert data.load("tiny") is None
    (tmp_path / "tiny.csv.gz").write_bytes(gzip.compress(b"task,a,b,y\nup,1,0.1,5\ndown,3,0.1,6\nup,2,0.1,7\n"))
    tasks = data.load("tiny")
    assert [part.y.tolist() for part in data.by_task(tasks)] == [[5, 7], [6]]
    train, test = data.standardize(tasks.take(slice(2)), tasks.take(slice(2, 3)))
    assert np.allclose(np.r_[train.X, test.X], [[-1, 0], [1, 0], [0, 0]])


def test_a_quick_run_fills_every_block_without_real_data(tmp_path, monkeypatch):
    monkeypatch.setenv("ELLAFAST_DATA", str(tmp_path))
    shutil.copy(DOCS / "paper.md", tmp_path)
    original = (DOCS / "paper.md").read_text(encoding="utf-8")
    cli.main(["--quick", "--out", str(tmp_path)])
    page, block = (tmp_path / "paper.md").read_text(encoding="utf-8"), re.compile(r"<!-- (\w+) -->(.*?)<!-- /", re.S)
    assert (DOCS / "paper.md").read_text(encoding="utf-8") == original
    assert block.sub("", page) == block.sub("", original)
    assert "| with `recode=8` |" in page
    assert {name for name, text in block.findall(page) if "--quick" in text} == set(cli.PARTS)
    assert "| schools | no data" in page
    assert json.loads((tmp_path / "results.json").read_text(encoding="utf-8")).keys() == cli.PARTS.keys()
    assert [(tmp_path / path).is_file() for path in re.findall(r"\((images/.*?)\)", page)] == [True] * 3
