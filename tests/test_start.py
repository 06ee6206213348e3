"""What a new process imports, and that an estimator is scikit-learn's although that is imported late."""

import pickle

import pytest

import ellafast
from tests.test_package import python


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    X, y, task = ellafast.datasets.make_synthetic(12, 10, 2, 1, random_state=0)
    for name, model in {"numbers": ellafast.ELLARegressor(), "classes": ellafast.ELLAClassifier()}.items():
        model.fit(X, y > 0, task).save(folder / name).predict(X, task), model.predict_one(X[0], 0)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
    return folder


def test_loading_and_predicting_import_only_what_they_need(folder):
    code = f"""
import pickle, sys, ellafast
for name in ("numbers", "classes"):
    path = {str(folder)!r} + "/" + name
    for model in (ellafast.load(path), pickle.load(open(path + ".pickle", "rb"))):
        model.predict([[0.5, 0.5]], 0), model.predict_one([0.5, 0.5], 0)
heavy = "sklearn pandas polars narwhals matplotlib dask pooch tqdm lightgbm joblib scipy.stats scipy.optimize"
print([name for name in heavy.split() if name in sys.modules])
"""
    assert python(code) == "[]"


IS_SCIKIT_LEARNS = """
import sklearn, sklearn.base as base
from sklearn.exceptions import NotFittedError
for model, kind, mixin in zip(models, kinds, (base.RegressorMixin, base.ClassifierMixin)):
    assert issubclass(kind, base.BaseEstimator) and isinstance(model, mixin)
    assert base.is_regressor(model) != base.is_classifier(model)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = base.clone(model.set_fit_request(task=True))
    assert routed.get_metadata_routing().fit.requests["task"] is True
    try:
        routed.predict([[0.5, 0.5]])
    except NotFittedError:
        print(repr(model))
    assert {name for name in dir(model) if name[0] != "_"} <= public[kind], "list it in _sklearn.py"
assert kinds == [ellafast.ELLARegressor, ellafast.ELLAClassifier]
assert type(base.__loader__) is type(ellafast.__loader__)
"""
FIRST_STEPS = {
    "an import": "",
    "tags": "assert models[1].__sklearn_tags__().estimator_type == 'classifier'",
    "repr": "assert repr(models[0]).startswith('ELLARegressor()')",
    "settings": "assert models[0].get_params()['loss'] == 'squared_error'",
    "a request": "assert not hasattr(kinds[0], 'set_predict_proba_request') and kinds[1].set_predict_proba_request",
    "a notebook": "assert 'ELLARegressor' in kinds[0]()._repr_html_()",
    "a subclass": "class Own(kinds[0]): pass\nassert Own._get_param_names() and Own.set_fit_request",
    "threads": "from concurrent.futures import ThreadPoolExecutor as Pool\nlist(Pool(2).map(repr, models))",
}


@pytest.mark.parametrize(
    "first", [pytest.param(name, marks=[pytest.mark.slow] * (n > 1)) for n, name in enumerate(FIRST_STEPS)]
)
def test_a_loaded_estimator_is_scikit_learns_whatever_comes_first(folder, first):
    code = f"""
import sys, ellafast
models = [ellafast.load({str(folder)!r} + name) for name in ("/numbers", "/classes")]
kinds = [type(model) for model in models]
public = {{type(model): {{name for name in object.__dir__(model) if name[0] != "_"}} for model in models}}
assert "sklearn" not in sys.modules
{FIRST_STEPS[first]}
"""
    shown = python(code + IS_SCIKIT_LEARNS).splitlines()
    assert shown == [f"{name}() <tasks: 12, features: 2>" for name in ("ELLARegressor", "ELLAClassifier")]
