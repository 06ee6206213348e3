"""Pictures of a model. Each function draws on the Matplotlib axes that it is given, or on new ones, and returns them.

With more than two classes, `label` says which class's model to draw.
"""

from .._tools.figures import pyplot as _pyplot
from ._coefficients import basis, codes, coefficient
from ._explanation import explanation
from ._forecast import forecast
from ._latency import profile
from ._predictions import effect, task
from ._residuals import residuals

__all__ = ["basis", "codes", "coefficient", "effect", "explanation", "forecast", "profile", "residuals", "task"]

_pyplot()  # to fail now, with the install command, if Matplotlib is missing
