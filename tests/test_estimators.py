import copy
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import RidgeCV
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import ellafast
from bench.data import load
from ellafast import ELLAClassifier, ELLARegressor, datasets
from tests import naive_self_tuning as oracle
from tests.models import for_kinds, same
from tests.naive import with_constant
from tests.streams import fingerprint, make_stream, rmse, stacked, train

estimators = for_kinds(lambda kind: not kind.is_ella)
FAMILIES = {
    "linear": ("gaussian", ELLARegressor()),
    "logistic": ("logistic", ELLAClassifier()),
    "poisson": ("poisson", ELLARegressor(loss="poisson")),
}


@parametrize_with_checks([ELLARegressor(), ELLARegressor(loss="poisson"), ELLAClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("target", "is_skewed"), [*((target, False) for target in FAMILIES), ("linear", True), ("poisson", True)]
)
@pytest.mark.parametrize("tasks", [5, 66])
def test_calibration_and_the_step_agree_with_the_oracle(target, is_skewed, tasks):
    (family, model), (*batches, new) = FAMILIES[target], make_stream(target, tasks=tasks + 1, calls=tasks + 1, rows=15)
    X, y, task = stacked(batches)
    rng = np.random.default_rng(0)
    weights = rng.uniform(0.5, 2, len(y))
    y = rng.negative_binomial(0.5, 0.1 / rng.uniform(0.5, 2, tasks)[task]) if is_skewed else y
    model = clone(model).fit(X, y, task, sample_weight=weights)
    both = np.c_[X, y]
    centre = np.average(both, axis=0, weights=weights)
    spread = np.sqrt(np.average((both - centre) ** 2, axis=0, weights=weights))
    origin, unit = (centre[-1], spread[-1]) if family == "gaussian" else (0, 1)

    def standardised(X, y, weights):
        return with_constant((X - centre[:-1]) / spread[:-1]), (y - origin) / unit, weights

    def agree(X, task, summary, state):
        Z = standardised(X, 0, None)[0]
        got = model.predict_proba(X, task)[:, 1] if family == "logistic" else model.predict(X, task)
        same(got, origin + unit * oracle.predict(Z, summary, prior), 1e-5)
        if family != "logistic" and state:
            same(
                model.predict_interval(X, task), origin + unit * oracle.predict_interval(Z, summary, state, prior), 1e-5
            )

    def solved(summaries):
        terms.extend(oracle.basis_terms(summary, oracle.encode(summary, prior)) for summary in summaries)
        return oracle.solve_basis(*map(sum, zip(*terms)), prior)

    parts, terms = [standardised(X[task == t], y[task == t], weights[task == t]) for t in range(tasks)], []
    prior, summaries, states = oracle.calibrate(parts, family)
    prior = solved(summaries)
    assert model.n_components_ == prior.basis.shape[1]
    assert prior.telling < 1 or not is_skewed or tasks == 5
    agree(X[:20], 3, summaries[3], states[3])
    model.partial_fit(*new)
    summary, state = oracle.fit_task(standardised(*new[:2], np.ones(15)), prior)
    prior = solved([summary])
    agree(new[0], new[2], summary, state)
    agree(X[:20], 3, summaries[3], None)


def test_it_finds_the_papers_six_components():
    errors = []
    for seed in range(10):
        training, (X, y, task) = datasets.split_tasks(*datasets.make_synthetic(random_state=seed), random_state=seed)
        model = ELLARegressor().fit(*training)
        assert model.n_components_ == 6
        errors.append(rmse(y, model.predict(X, task)))
    assert np.mean(errors) <= 1.08


@pytest.mark.parametrize("tasks", [1, 2, 5, 20])
def test_unrelated_tasks_cost_little_beside_a_cross_validated_ridge(tasks):
    rng, ratios = np.random.default_rng(tasks), []
    for rows in (8, 20, 50):
        for noise in (0.1, 1.0, 3.0):
            errors = np.zeros(2)
            for _ in range(20 // tasks):
                X = rng.normal(size=(tasks, rows + 200, 10))
                y = np.einsum("tij,tj->ti", X, rng.normal(size=(tasks, 10))) + noise * rng.normal(size=X.shape[:2])
                model = ELLARegressor().fit(*stacked(zip(X[:, :rows], y[:, :rows], range(tasks))))
                for t in range(tasks):
                    ridge = RidgeCV(np.logspace(-3, 3, 13)).fit(X[t, :rows], y[t, :rows])
                    errors += [
                        rmse(y[t, rows:], guess)
                        for guess in (model.predict(X[t, rows:], t), ridge.predict(X[t, rows:]))
                    ]
            ratios.append(errors[0] / errors[1])
    assert np.mean(ratios) <= 1.05


def coverage(model, X, y, task):
    lower, upper = model.predict_interval(X, task).T
    return (lower <= y) & (y <= upper)


def test_intervals_hold_for_stores_a_hundredfold_apart():
    X, y, task = datasets.make_synthetic(200, 60, 6, 2, random_state=0)
    size = np.logspace(0, 2, 200)[np.random.default_rng(0).permutation(200)][task]
    training, test = datasets.split_tasks(X, size * (10 + y), task, random_state=0)
    covered, size = coverage(ELLARegressor().fit(*training), *test), size[np.searchsorted(task, test[2])]
    for quartile in np.array_split(np.argsort(size), 4):
        assert 0.87 <= covered[quartile].mean() <= 0.96


@pytest.mark.parametrize("name", ["schools", "computer", "parkinsons", "orangejuice", "bank", "landmine"])
def test_on_real_data_intervals_cover_and_daily_rows_end_near_fit(name, data_folder):
    (X, y, task), test = datasets.split_tasks(*load(name), random_state=0)
    new = ELLAClassifier if name in ("bank", "landmine") else ELLARegressor
    batch, daily, day = new().fit(X, y, task), new(), pd.Series(task).groupby(task).cumcount().to_numpy() // 3
    for today in range(day.max() + 1):
        daily.partial_fit(
            X[day == today], y[day == today], task[day == today], **{"classes": [0, 1]} if new is ELLAClassifier else {}
        )
    if new is ELLARegressor:
        assert 0.87 <= coverage(batch, *test).mean() <= 0.96
        losses = [rmse(test[1], model.predict(*test[::2])) for model in (daily, batch)]
    else:
        losses = [log_loss(test[1], model.predict_proba(*test[::2])) for model in (daily, batch)]
    assert losses[0] <= 1.02 * losses[1]


def test_counts_are_recovered_with_their_intervals():
    X, score, task = datasets.make_synthetic(60, 80, 4, 2, noise=0.0, random_state=0)
    rate = np.exp(3 + 0.3 * score)
    (X, y, task), test = datasets.split_tasks(X, np.random.default_rng(0).poisson(rate), task, random_state=0)
    model = ELLARegressor(loss="poisson").fit(X, y, task)
    assert 0.87 <= coverage(model, *test).mean() <= 0.96
    assert np.mean((model.predict(*test[::2]) - test[1]) ** 2 / model.predict(*test[::2])) < 1.2
    with pytest.raises(ValueError, match="y, row 0 is negative"):
        model.partial_fit(X[:1], [-1], 0)


@estimators
def test_coefficients_are_in_the_users_units(kind):
    X, y, task = kind.data(tasks=20, calls=20, rows=400)
    X = X * [100, 1, 0.01, 1] + 5
    model = kind.new(unknown_task="population").fit(X, y, task)
    scores = np.einsum("ia,i...a->i...", X, model.coef_[task]) + model.intercept_[task]
    population = X @ model.population_coef_.T + model.population_intercept_
    if kind.has_classes:
        drawn_in = model.decision_function(X, task) / scores
        assert 0 < drawn_in.min() < 0.95 < np.median(drawn_in) and drawn_in.max() <= 1
        assert np.array_equal(np.sign(model.decision_function(X, "new")), np.sign(population))
    else:
        link = np.exp if kind.target == "poisson" else np.array
        same(model.predict(X, task), link(scores))
        same(model.predict(X, "new"), link(population))
    if kind.target == "classes":
        assert model.coef_.shape == (20, 3, 4) and [L.shape for L in model.basis_] == [
            (5, k) for k in model.n_components_
        ]
    else:
        own = np.c_[model.coef_ - model.population_coef_, model.intercept_ - model.population_intercept_]
        assert np.linalg.norm(own - model.codes_ @ model.basis_.T) < 0.5 * np.linalg.norm(own)


def test_a_task_never_seen_warns_and_is_less_certain():
    X, y, task = stacked(make_stream())
    model = ELLARegressor().fit(X, y, task)
    with pytest.warns(UserWarning, match="unknown task '3' .did you mean 3"):
        unseen = model.predict_interval(X, "3")
    assert (np.diff(unseen) > np.diff(model.predict_interval(X, 3))).all()
    with pytest.raises(ValueError, match="10 tasks, so it needs task="):
        model.predict(X)
    assert ELLARegressor().fit(X, y).tasks_ == [0]


def store_frame(frame, regions=("north", "south", "east")):
    X, y, task = stacked(make_stream(tasks=12, calls=12, rows=40))
    region = np.random.default_rng(0).integers(len(regions), size=len(y))
    columns = {"price": X[:, 0], "region": [regions[r] for r in region], "store": [f"s{t}" for t in task]}
    return frame(columns | {f"x{a}": X[:, a] for a in (1, 2, 3)}), y + 3 * region


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_text_columns_are_encoded_and_the_id_comes_from_its_column(frame):
    table, y = store_frame(frame)
    model, plain = ELLARegressor("store").fit(table, y), store_frame(pd.DataFrame)[0]
    assert model.feature_names_[:4] == ["price", "region=east", "region=north", "region=south"]
    by_hand = pd.get_dummies(plain.drop(columns="store"), dtype=float)
    same(model.predict(table), ELLARegressor().fit(by_hand, y, plain.store).predict(by_hand, plain.store))
    same(model.predict(plain.drop(columns="store")[:5], task="s0"), model.predict(table[:5]))
    same(ELLARegressor(2).fit(plain.to_numpy(), y).predict(plain.to_numpy()), model.predict(table))
    with pytest.warns(UserWarning, match=r"'region'.*\['west'\]"):
        assert np.isfinite(model.predict(plain.assign(region="west"))).all()
    with pytest.raises(ValueError, match="column 'region', row 1"):
        model.predict(plain[:2].assign(region=["north", None]))
    with pytest.raises(ValueError, match="both"):
        model.predict(table, task="s0")


def test_digits_are_categories_only_by_dtype():
    table, y = store_frame(pd.DataFrame, ("10", "20", "n/a"))
    with pytest.raises(ValueError, match="'region' holds numbers as text"):
        ELLARegressor("store").fit(table, y)
    assert "region=10" in ELLARegressor("store").fit(table.astype({"region": "category"}), y).feature_names_


@pytest.mark.parametrize(
    "model", [ELLARegressor("store"), ELLAClassifier("store"), ELLAClassifier("store", keep_rows=False)]
)
def test_a_level_that_appears_late(model):
    table, y = store_frame(pd.DataFrame)
    y, late = y > 3 if isinstance(model, ELLAClassifier) else y, (table.region == "south").to_numpy()
    model = clone(model).partial_fit(table[~late], y[~late])
    before = fingerprint(model)
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(table[late].assign(price=np.nan), y[late])
    assert fingerprint(model) == before
    model.partial_fit(table[late], y[late])
    whole = clone(model).fit(table, y)
    order = [model.feature_names_.index(name) for name in whole.feature_names_]
    slots = [model.tasks_.index(task) for task in whole.tasks_]
    if model.keep_rows:
        same(model.coef_[slots][:, order], whole.coef_, 1e-5)
    assert model.score(table[late], y[late]) > 0.9 and model.score(table[~late], y[~late]) > 0.9


def test_when_it_calibrates():
    def scale(model):
        return model._state.scaling.scale.tobytes()

    stream = [(X * [1, 1, 1, 0], y, task) for X, y, task in make_stream(tasks=20, calls=20)]
    for auto_refine, expected in [(True, [2, 4, 8, 16]), (False, [])]:
        model = ELLARegressor(auto_refine=auto_refine)
        scales = [scale(model.partial_fit(*batch)) for batch in stream]
        assert [count + 1 for count in range(1, 20) if scales[count] != scales[count - 1]] == expected
        assert not model.coef_[:, 3].any()
        assert model.partial_fit(*next(make_stream())).coef_[0, 3]


@estimators
def test_refine_gives_what_fit_gives(kind):
    X, y, task = stacked(kind.stream())
    model = train(kind.new(auto_refine=False, keep_rows=True), kind.stream()).refine()
    same(kind.output(model, X, task), kind.result(X, y, task))


@pytest.mark.parametrize(("shape", "error"), [((6000, 40, 5, 2), 1.07), ((5000, 40, 6, 3), 1.1)])
def test_a_sample_calibrates_many_tasks_and_leaves_no_dead_components(shape, error):
    training, (X, y, task) = datasets.split_tasks(*datasets.make_synthetic(*shape, random_state=0), random_state=0)
    model = ELLARegressor().fit(*training)
    assert model.n_components_ == shape[3] and rmse(y, model.predict(X, task)) < error


def test_only_an_id_column():
    y = np.repeat(np.arange(10.0), 20) + np.random.default_rng(0).normal(size=200)
    model = ELLARegressor("id").fit(pd.DataFrame({"id": np.repeat(np.arange(10), 20)}), y)
    same(model.predict(pd.DataFrame({"id": range(10)})), y.reshape(10, 20).mean(axis=1), 0.1)


def test_pipelines_searches_and_scorers():
    table, y = store_frame(pd.DataFrame)
    folds = KFold(3, shuffle=True, random_state=0)
    scaler = make_column_transformer(
        (StandardScaler(), ["price"]), remainder="passthrough", verbose_feature_names_out=False
    )
    pipeline = make_pipeline(scaler.set_output(transform="pandas"), ELLARegressor("store"))
    with warnings.catch_warnings(action="error"):
        assert rmse(y, cross_val_predict(pipeline, table, y, cv=folds)) < 0.7
        search = GridSearchCV(pipeline, {"ellaregressor__max_components": [0, 3]}, cv=folds).fit(table, y)
        assert search.best_score_ > 0.95
        assert cross_val_score(ELLAClassifier("store"), table, y > 3, cv=folds, scoring="roc_auc").min() > 0.9


def test_a_progress_bar_only_when_asked(capsys):
    for verbose in (False, True):
        ELLARegressor(verbose=verbose).fit(*stacked(make_stream()))
        assert ("100%" in capsys.readouterr().err) == verbose


@pytest.mark.parametrize("level", [0.0, 0.7])
def test_many_stuck_tasks_do_not_harm_the_others(level):
    for seed in range(4):
        (X, y, task), test = datasets.split_tasks(
            *datasets.make_synthetic(100, 200, 5, 3, random_state=seed), random_state=0
        )
        live, (X_test, y_test, task_test) = task % 2 == 0, (part[test[2] % 2 == 0] for part in test)
        alone = ELLARegressor().fit(X[live], y[live], task[live])
        mixed = ELLARegressor().fit(X, np.where(live, y, level * (task % 7)), task)
        assert rmse(y_test, mixed.predict(X_test, task_test)) < 1.02 * rmse(y_test, alone.predict(X_test, task_test))
        np.testing.assert_allclose(mixed.predict(X_test[:20], 1), level, atol=0.05)


@pytest.mark.parametrize("spread", [0.2, 1, 2])
def test_count_intervals_of_unseen_tasks_miss_alike_on_both_sides(spread):
    rng, task = np.random.default_rng(0), np.arange(2000).repeat(10)
    X, seen = rng.normal(size=(len(task), 2)), task < 1000
    y = rng.poisson(np.exp(5 + spread * rng.normal(size=2000)[task] + 0.2 * X[:, 0]))
    model = ELLARegressor(loss="poisson", unknown_task="population").fit(X[seen], y[seen], task[seen])
    lower, upper = model.predict_interval(X[~seen], task[~seen]).T
    assert 0.025 < np.mean(y[~seen] < lower) < 0.075 and 0.025 < np.mean(y[~seen] > upper) < 0.075


def test_levels_keep_their_type_and_bins_can_be_saved(tmp_path):
    X, y, task = stacked(make_stream())
    frame = pd.DataFrame({"x": X[:, 0], "size": pd.Categorical(task % 3), "bin": pd.cut(X[:, 1], [-np.inf, 0, np.inf])})
    model = ELLARegressor().fit(frame, y, task).save(tmp_path / "model")
    assert model.feature_names_[-2:] == ["bin=(-inf, 0.0]", "bin=(0.0, inf]"]
    same(ellafast.load(tmp_path / "model").predict(frame, task), model.predict(frame, task), 0)
    with pytest.raises(ValueError, match="'size' holds '0', but its levels so far are like 0"):
        model.partial_fit(frame.assign(size=(task % 3).astype(str)), y, task)
    with pytest.raises(ValueError, match="task_column cannot change"):
        model.set_params(task_column="size").partial_fit(frame, y)


def test_weights_that_sum_to_one_get_a_warning():
    X, y, task = stacked(make_stream())
    with pytest.warns(UserWarning, match="sums to 1"):
        ELLARegressor().fit(X, y, task, sample_weight=np.full(len(y), 1 / len(y)))


@pytest.mark.parametrize("target", FAMILIES)
def test_a_task_of_few_rows_gets_what_the_general_inverse_gives(target):
    rng, task = np.random.default_rng(0), np.arange(1200) % 20
    X = rng.normal(size=(1203, 35))
    y = {"linear": rng.normal(X[:, 0]), "logistic": rng.normal(X[:, 0]) > 0, "poisson": rng.poisson(np.exp(X[:, 0]))}
    y, many = y[target], np.repeat([1200, 1201, 1202], 4)
    few = clone(FAMILIES[target][1]).set_params(auto_refine=False, shared_columns=[1]).fit(X[:1200], y[:1200], task)
    split = copy.deepcopy(few).partial_fit(X[many], y[many], "new", sample_weight=np.full(12, 0.25))
    same(few.partial_fit(X[1200:], y[1200:], "new").coef_, split.coef_, 1e-7)


@pytest.mark.parametrize("features", [0, 1, 6])
@pytest.mark.parametrize("tasks", [1, 7, 70])
def test_tasks_abreast_get_what_each_gets_alone(tasks, features, monkeypatch):
    rng, task = np.random.default_rng(0), np.repeat(np.arange(tasks), np.arange(tasks) % 9 + 3)
    X = np.c_[task, rng.normal(size=(len(task), features))]
    y = rng.normal((X[:, 1:] * rng.normal(size=(tasks, features))[task]).sum(1), 1 + task % 3) * (task != 5)

    def learned():
        model = ELLARegressor(0, auto_refine=False).fit(X, y).partial_fit(X, y[::-1], decay=0.5)
        return np.c_[model.predict(X), model.predict_interval(X)]

    together = learned()
    monkeypatch.setattr("ellafast._mixed.tasks.shards.WIDEST_ABREAST", 0)
    same(together, learned(), 1e-8)
