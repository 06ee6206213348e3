"""A row's way through the graph: its columns, its features, its task's score, the terms, and the link."""

from typing import Any

from .._mixed.model import MixedModel
from .average import add_lifts
from .columns import Columns
from .features import features_of, standardised
from .graph import library
from .levels import add_levels
from .monotone import add_bound, anchors_of
from .outputs import add_outputs, output_names
from .size import check_size
from .tasks import task_scores
from .trees import add_trees


def to_graph(model: MixedModel, unknown_task: str) -> Any:
    """The model has no vacant slot, and nobody writes to it meanwhile."""
    library()
    if model.schema.time is not None:
        raise ValueError(
            f"to_onnx() cannot export a model with time_column={model.schema.name(model.schema.time)!r}: its forecasts "
            "run filters over each task's history. Serve the file that save() writes, or fit without a time_column"
        )
    check_size(model)
    columns = Columns(model, output_names(model.family), unknown_task == "error")
    features = features_of(model, columns, anchors := anchors_of(model, columns))
    z = standardised(model, features)
    scores = task_scores(model, columns.tasks, z)
    if "levels" in model.terms:
        add_levels(model, columns, features, z, scores)
    if "trees" in model.terms:
        add_trees(model, columns, scores)
    if model.constraint:
        add_bound(model, model.constraint, columns, anchors, z, scores)
        z = standardised(model, features := features_of(model, columns, anchors_of(model, columns, are_new=True)))
    if unknown_task == "average":
        add_lifts(model, columns, features, z, scores)
    scores.means = columns.graph.checked(scores.means)
    add_outputs(model, scores, columns.exposures)
    return columns.graph.finished()
