"""What the pictures draw and name."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest

import ellafast
from ellafast import ELLA, ELLAClassifier, ELLARegressor, plot


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def sales(stores=12, days=30):
    X = pd.DataFrame(ellafast.datasets.make_sales(stores, days, random_state=0))
    return X, X.pop("sales")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_coefficient_names_the_extreme_tasks_and_the_population():
    X, y = sales(500, 4)
    model = ELLARegressor("store", missing="learn").fit(X, y)
    ax, at = plot.coefficient(model, "discount"), model.feature_names_.index("discount")
    slopes = dict(zip(model.tasks_, model.coef_[:, at]))
    ranked = sorted(slopes, key=slopes.get)
    assert {note.get_text(): note.xy[0] for note in ax.texts} == {t: slopes[t] for t in ranked[:5] + ranked[-5:]}
    assert f"population, {model.population_coef_[at]:.3g}" in legend(ax)


def test_effect_draws_the_models_curves():
    X, y = sales()
    model = ELLARegressor("store", missing="learn").fit(X, y)
    ax = plot.effect(model, "date", ["store 3", "store 5"])
    assert legend(ax) == ["population", "store 3", "store 5"]
    for line, task in zip(ax.lines, [None, "store 3", "store 5"], strict=True):
        np.testing.assert_array_equal(line.get_ydata(), model.effect("date", task)["prediction"])
    ax = plot.effect(model, "weather")
    assert [label.get_text() for label in ax.get_yticklabels()] == ["cloud", "rain", "sun"]
    assert legend(ax) == ["population", "12 of 12 tasks"] and len(ax.lines) == 13
    assert len(plot.effect(model, "discount", "store 3").lines) == 2
    assert len(plot.effect(model, "discount", []).lines) == 1


def test_task_draws_its_own_rows_fit_and_interval():
    X, y = sales()
    model, own = ELLARegressor("store", missing="learn", unknown_task="population").fit(X, y), X.store == "store 3"
    for given in [(X[::-1], y[::-1]), (X[own].drop(columns="store"), y[own]), (pl.from_pandas(X), y.to_numpy())]:
        ax = plot.task(model, "store 3", *given)
        rows, fit, population = (line.get_ydata() for line in ax.lines)
        np.testing.assert_array_equal(rows, y[own])
        np.testing.assert_allclose(fit, model.predict(X[own]))
        np.testing.assert_allclose(population, model.predict(X[own].assign(store="new")))
        band = ax.collections[0].get_paths()[0].vertices[:, 1]
        np.testing.assert_allclose(np.unique(band), np.unique(model.predict_interval(X[own])))
    footfall = plot.task(model, "store 3", X, y, column="footfall").lines[0].get_xdata()
    np.testing.assert_array_equal(footfall, np.sort(X.footfall[own].dropna()))


@pytest.mark.parametrize("edges", [[220], [190, 240]])
def test_text_stays_text_in_pictures_of_classes(edges):
    X, y = sales()
    X = X.assign(store="_$x^$" + X.store, weather="$x^$" + X.weather).rename(columns={"discount": "$d^$"})
    y = np.array(["$a^$", "b", "c"])[np.digitize(y, edges)]
    model, one = ELLAClassifier("store", missing="learn").fit(X, y), X.store[0]
    figure, axes = plt.subplots(1, 3)
    assert legend(plot.effect(model, "$d^$", one, axes[0], label="$a^$")) == ["population", one]
    plot.effect(model, "weather", ax=axes[1], label="$a^$")
    ax = plot.task(model, one, X, y, axes[2], label="$a^$")
    assert (ax.get_title(), ax.get_ylabel()) == (one, "probability of $a^$")
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), y[X.store == one] == "$a^$")
    np.testing.assert_allclose(ax.lines[1].get_ydata(), model.predict_proba(X[X.store == one])[:, 0])
    figure.savefig(io.BytesIO())  # would raise if any of that text were read as maths


def test_the_profiles_legend_explains_every_part():
    X, y, task = ellafast.datasets.make_synthetic(20, 10, 2, random_state=0)
    report = ellafast.profile(ELLARegressor(), X, y, task)
    texts = legend(plot.profile(report))
    assert all(any(f"% {part}: " in text for text in texts) for part in report.parts)


def test_bad_arguments_are_named():
    X, y = sales()
    model = ELLARegressor("store", missing="learn").fit(X, y)
    for call, message in [
        (lambda: plot.effect(ELLA(1), "x"), "model must be an ELLARegressor"),
        (lambda: plot.effect(model, "date", ["nowhere"]), "unknown task 'nowhere'"),
        (lambda: plot.task(model, "store 3", X[:2], y[:2]), "X has no rows of task 'store 3'"),
        (lambda: plot.task(model, "store 3", X, y[:2]), "y has"),
        (lambda: plot.task(model, "store 3", X, y, column="weather"), "'weather' is a category"),
        (lambda: plot.task(model, "store 3", X, y, "date"), "ax must be Matplotlib axes"),
        (lambda: plot.profile(model), "report must come from ellafast.profile"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    assert not plt.get_fignums()
