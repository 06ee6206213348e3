"""From scores to a graph's outputs: each family's `expected`."""

import numpy as np

from .._mixed.families import Family, LogLink
from .._mixed.families.binomial import Binomial
from .._mixed.families.gaussian import Gaussian
from .._mixed.model import MixedModel
from .graph import Value
from .keys import typed
from .tasks import Scores

_FAR = 1e300  # the thresholds beyond the first class and the last


def output_names(family: Family) -> list[str]:
    return ["label", "probabilities"] if family.of_classes else ["prediction"]


def _log_expit(x: Value) -> Value:
    """Softplus is for single precision."""
    return x.op("Min", 0.0) - ((-x.op("Abs")).op("Exp") + 1.0).op("Log")


def _flattened(family: Family, odds: Value, scores: Scores) -> Value:
    assert scores.variances
    return odds / (scores.variances * family.traits.blur + 1.0).op("Sqrt")


def _mean(family: Family, scores: Scores) -> Value:
    """At an exposure of one."""
    if isinstance(family, Gaussian):
        return scores.means
    if isinstance(family, LogLink):
        return scores.means.clip(-230, 100).op("Exp")
    if isinstance(family, Binomial):
        return _log_expit(_flattened(family, scores.means, scores)).op("Exp")
    raise ValueError(f"to_onnx() cannot export loss={family.name!r}")


def _ordered(family: Family, scores: Scores) -> tuple[Value, Value]:
    edges = np.concatenate([[-_FAR], family.parameters, [_FAR]])
    low, high = (_flattened(family, own - scores.means, scores) for own in (edges[:-1], edges[1:]))
    half = _flattened(family, scores.means.graph.constant(np.diff(edges) / 2), scores).op("Tanh")
    logs = _log_expit(high) + _log_expit(-low) + (half * 2.0 / (half + 1.0)).op("Log")  # ONNX has no expm1
    return logs, logs.op("Exp")


def _unordered(family: Family, scores: Scores, heads: int) -> tuple[Value, Value]:
    odds = _flattened(family, scores.means, scores)
    odds = odds if heads > 1 else odds.graph.beside([-odds, odds])
    return odds, (odds if family.couples_classes else _log_expit(odds)).op("Softmax", axis=1)


def add_outputs(model: MixedModel, scores: Scores, exposures: Value | None) -> None:
    family, graph = model.family, scores.means.graph
    if model.classes is None:
        means = _mean(family, scores).op("Squeeze", [1])
        graph.output("prediction", means * exposures if exposures else means, float)
        return
    ranks, chances = _ordered(family, scores) if family.is_ordered else _unordered(family, scores, len(model.priors))
    classes = model.classes
    labels = typed(
        [own.item() if isinstance(own, np.generic) and own.dtype.kind not in "mM" else own for own in classes], "y"
    )
    graph.output("label", ranks.op("ArgMax", axis=1, keepdims=0).pick(labels.values), labels.values.dtype)
    graph.output("probabilities", chances, float, len(classes))
    graph.note("classes", labels.values.tolist())
