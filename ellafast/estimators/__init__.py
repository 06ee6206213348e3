"""scikit-learn estimators that set their own k, penalties and scaling."""

from .classifier import ELLAClassifier
from .regressor import ELLARegressor

__all__ = ["ELLAClassifier", "ELLARegressor"]
