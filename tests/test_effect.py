"""The prediction along one column, intervals in the table of tasks, and the summary in a notebook."""

import html.parser

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn

from ellafast import ELLA, ELLAClassifier, ELLARegressor


def shops(tasks=12, rows=25):
    rng, n = np.random.default_rng(0), tasks * rows
    shop = np.repeat(np.arange(tasks), rows)
    X = pd.DataFrame(
        {"shop": shop, "x": rng.uniform(-2, 2, n), "z": rng.normal(size=n), "flag": rng.integers(2, size=n)}
    )
    X["kind"] = rng.choice(["a", "b", "c"], n, p=[0.6, 0.3, 0.1])
    X["day"] = np.datetime64("2024-01-01") + rng.integers(200, size=n)
    score = X.x * rng.normal(0.6, 0.3, tasks)[shop] + 0.5 * X.z + (X.kind == "b") + rng.normal(0, 0.5, tasks)[shop]
    return X, score.to_numpy(), rng


def by_hand(predict, X, column, values, shop):
    return [predict(X.assign(**{"shop": shop, column: value})).mean(axis=0) for value in values]


@pytest.mark.parametrize("kind", ["squared_error", "poisson", "binomial", "two", "three"])
@pytest.mark.parametrize("keep_rows", [True, False])
def test_it_is_the_mean_prediction_with_one_column_set(kind, keep_rows):
    X, score, rng = shops()
    X.loc[::7, "x"], X.loc[::9, "kind"] = np.nan, None
    settings, options = {"missing": "learn", "unknown_task": "population", "keep_rows": keep_rows}, {}
    if kind in ("two", "three"):
        y = np.digitize(score + rng.logistic(size=len(X)), [0] if kind == "two" else [0, 1])
        model, options = ELLAClassifier("shop", **settings).fit(X, y), {} if kind == "two" else {"label": 1}
    elif kind == "squared_error":
        model = ELLARegressor("shop", **settings).fit(X, score + rng.normal(size=len(X)))
    else:
        X["n"] = rng.integers(5, 20, len(X))
        y = rng.poisson(X.n * np.exp(score)) if kind == "poisson" else rng.binomial(X.n, 1 / (1 + np.exp(-score)))
        model = ELLARegressor("shop", loss=kind, exposure_column="n", **settings).fit(X, y)
        X["n"] = 1
    predict = (lambda X: model.predict_proba(X)[:, 1]) if kind in ("two", "three") else model.predict
    for column, task in [("x", None), ("x", 3), ("kind", 3), ("day", None)]:
        found = model.effect(column, task, **options)
        every = 1 if column == "kind" else 12
        expected = by_hand(predict, X, column, found["value"][::every], -1 if task is None else task)
        is_exact = keep_rows or kind == "squared_error"
        np.testing.assert_allclose(found["prediction"][::every], expected, rtol=1e-7 if is_exact else 0.1)
    assert model.effect("kind", **options)["value"] == ["a", "b", "c", None]
    assert model.effect("flag", **options)["value"].tolist() == [0, 1]
    days = model.effect("day", **options)
    assert len(days["value"]) == 50 and days["value"].dtype == "M8[D]"
    assert len(pd.DataFrame(days)) == len(pl.DataFrame(days)) == 50


@pytest.mark.parametrize("keep_rows", [True, False])
def test_it_finds_a_bend(keep_rows):
    X, score, rng = shops(20, 60)
    y = score + X.x**2 + 0.2 * rng.normal(size=len(X))
    model = ELLARegressor("shop", nonlinear=True, keep_rows=keep_rows).fit(X, y)
    found = model.effect("x")
    rest = found["prediction"] - found["value"] ** 2
    assert np.std(rest - np.polyval(np.polyfit(found["value"], rest, 1), found["value"])) < 0.15
    assert abs(found["prediction"].mean() - y.mean()) < 0.25
    np.testing.assert_array_equal(model.effect(1)["prediction"], found["prediction"])


def test_a_task_stays_in_its_own_level_and_a_wide_category_has_all_of_its():
    X, score, rng = shops(16, 30)
    X["region"], X["year"], X["item"] = X.shop // 4, rng.integers(5, size=len(X)), [f"i{r % 110}" for r in X.index]
    y = score + 3 * X.region + X.year + rng.normal(size=110)[X.index % 110] + 0.3 * rng.normal(size=len(X))
    model = ELLARegressor("shop", group_columns=["region", "year"]).fit(X, y)
    for column in ("x", "item"):
        found = model.effect(column, 15)
        expected = by_hand(model.predict, X.assign(region=3), column, found["value"][::25], 15)
        np.testing.assert_allclose(found["prediction"][::25], expected)
    assert len(found["value"]) == 110
    with pytest.raises(ValueError, match="'region' is in group_columns"):
        model.effect("region")


def test_bad_arguments_are_named():
    X, score, _ = shops()
    model, classifier = ELLARegressor("shop").fit(X, score), ELLAClassifier("shop").fit(X, np.digitize(score, [0, 1]))
    for call, message in [
        (lambda: model.effect("nope"), r"column must be one of \['x', 'z'.*not 'nope'"),
        (lambda: model.effect(["x"]), "column must be one of"),
        (lambda: model.effect("shop"), "'shop' is the task_column"),
        (lambda: model.effect("x", 99), "unknown task 99"),
        (lambda: model.effect("x", label=1), "a regressor has none"),
        (lambda: classifier.effect("x"), r"label must be one of the classes \[0, 1, 2\]"),
        (lambda: ELLARegressor().effect("x"), "has learned no task"),
        (lambda: ELLARegressor().fit(X, score).forget(0).effect("x"), "has forgotten all its tasks"),
        (lambda: model.task_table(coverage=95), "coverage"),
        (lambda: ELLA(1).fit(X[["x"]], score, X.shop).task_table(coverage=0.9), "coverage needs standard errors"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_intervals_in_the_table_of_tasks_cover_the_true_slopes():
    rng, task = np.random.default_rng(0), np.repeat(np.arange(400), 10)
    x, slopes = rng.normal(size=4000), rng.normal(1, 0.5, 400)
    model = ELLARegressor().fit(x[:, None], slopes[task] * x + rng.normal(size=4000), task)
    table = model.task_table(coverage=0.8)
    assert 0.74 < np.mean((table["lower[x0]"] < slopes) & (slopes < table["upper[x0]"])) < 0.86
    assert "lower[x0]" not in model.task_table()
    np.testing.assert_allclose(np.polyfit(*model.effect("x0", 5).values(), 1)[0], model.coef_[5, 0])


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_a_notebook_shows_a_summary_in_which_names_stay_text():
    X, score, _ = shops()
    X = X.rename(columns={"shop": "<u>", "x": "<script>$x^$"})
    model = ELLARegressor("<u>")
    assert "sk-" in model._repr_mimebundle_()["text/html"]
    text = model.fit(X, score)._repr_mimebundle_(include=None, exclude=None)["text/html"]
    assert text == model._repr_html_()
    assert {"<script>$x^$", "12", "300", "noise"} <= set(Page(text).texts) and not {"script", "u"} & Page(text).tags
    page = Page(ELLAClassifier("<u>").fit(X, np.array(["<i>", "b", "c"])[np.digitize(score, [0, 1])])._repr_html_())
    assert "<i>" in page.texts and "i" not in page.tags and "noise" not in page.texts
    wide = Page(ELLARegressor().fit(np.random.default_rng(0).normal(size=(300, 40)), score)._repr_html_()).texts
    assert "16 more in population_table()" in wide and "noise" in wide
    with sklearn.config_context(display="text"):
        assert not hasattr(model, "_repr_html_") and list(model._repr_mimebundle_()) == ["text/plain"]
