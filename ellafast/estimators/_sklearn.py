"""scikit-learn's base classes, without the import, which takes longer than loading a model and predicting.

The three classes here derive from scikit-learn's from the moment that `sklearn.base` is imported, by anyone. So no
program can hold `BaseEstimator` and find that an estimator is none. Until then, asking an estimator for anything that
it would inherit makes that import.
"""

from types import ModuleType
from typing import TYPE_CHECKING, Any

from .._runtime.imports import imported, when_imported

_ROUTED = "fit", "partial_fit", "predict", "predict_proba", "decision_function", "score"
_INHERITED = (
    *("get_params", "set_params", "get_metadata_routing", *(f"set_{method}_request" for method in _ROUTED)),
    *("__repr__", "__dir__", "__sklearn_clone__", "_repr_html_", "_repr_mimebundle_"),
)


def sklearn(module: str = "") -> Any:
    """The package, or one of its modules. After this call the estimators have their bases."""
    if _Waiting in Estimator.__bases__:
        _derive(imported("sklearn.base"))
    return imported(f"sklearn.{module}" if module else "sklearn")


class _Inherited:
    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, model: Any, kind: type) -> Any:
        sklearn()
        owner = kind if model is None else model
        # Requests are made for each class. The rest may be asked for by an override, through `super()`.
        return getattr(owner if self.name.endswith("_request") else super(Estimator, owner), self.name)


class _Waiting:
    if TYPE_CHECKING:
        get_params: Any
        set_params: Any
        get_metadata_routing: Any
        __sklearn_tags__: Any

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if not cls.__module__.startswith(f"{__package__}."):  # a user's class may call on private methods too
            sklearn()


for _name in _INHERITED:
    setattr(_Waiting, _name, _Inherited(_name))


class _WaitingMixin:
    def __sklearn_tags__(self: Any) -> Any:
        sklearn()
        mixin: Any = Regressor if isinstance(self, Regressor) else Classifier
        return super(mixin, self).__sklearn_tags__()  # type: ignore[misc]


class Estimator(_Waiting):
    """`BaseEstimator`."""


class Regressor(_WaitingMixin):
    """`RegressorMixin`."""


class Classifier(_WaitingMixin):
    """`ClassifierMixin`."""


def _derive(base: ModuleType) -> None:
    Regressor.__bases__, Classifier.__bases__ = (base.RegressorMixin,), (base.ClassifierMixin,)
    Estimator.__bases__ = (base.BaseEstimator,)
    kinds: list[Any] = [Estimator]
    for kind in kinds:  # as if each were defined now, which is when scikit-learn adds `set_fit_request` and the like
        super(kind, kind).__init_subclass__()
        kinds += kind.__subclasses__()


when_imported("sklearn.base", _derive)
