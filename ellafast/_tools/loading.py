"""`ellafast.load`."""

import os
from typing import Any

from .._ella.learners import Learner, check_learner
from .._facade.persistent import OWN_LEARNER
from .._store.file import read_file
from .._store.values import decode
from ..ella import ELLA

# All that a header which passes its checksum but breaks the format can raise.
_MALFORMED = (TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, SyntaxError)


def _model_class(kind: str) -> Any:
    if kind == "ELLA":
        return ELLA
    if kind not in ("ELLARegressor", "ELLAClassifier"):
        raise ValueError(f"it holds an unknown kind of model, {kind!r}")
    from .. import estimators

    return getattr(estimators, kind)


def load(path: Any, learner: Learner | None = None) -> Any:
    """Open a file written by a model's `save`. No code in the file is run.

    A model that was trained with your own base learner needs it again as `learner`. A file that is
    truncated, altered, foreign or from a newer format raises `ValueError`.
    """
    if learner is not None:
        check_learner(learner)
    with open(os.fspath(path), "rb") as file:
        try:
            version, encoded, arrays = read_file(file)
            description = decode(encoded)
            parameters = description["parameters"]
            if parameters.get("learner") == OWN_LEARNER:
                if learner is None or isinstance(learner, str):
                    raise ValueError("it was trained with your own base learner: pass that as learner=")
                parameters["learner"] = learner
            elif learner not in (None, parameters.get("learner")):
                raise ValueError("it was trained with a built-in learner, so leave out learner=")
            kind = _model_class(description["kind"])
            model = kind.__new__(kind)
            model._restore(version, description, arrays)
        except ValueError as error:
            raise ValueError(f"cannot load {os.fsdecode(path)}: {error}") from None
        except _MALFORMED as error:
            raise ValueError(f"cannot load {os.fsdecode(path)}: its header is invalid ({error!r})") from error
    return model
