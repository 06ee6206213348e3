"""A `Forest` as a TreeEnsembleRegressor.

Its successor, TreeEnsemble, has splits on sets, but needs a newer runtime. Here such a split is a chain of tests for
equality. The operator compares doubles but gives single precision, so leaves are cut into parts that it sums exactly.
"""

import math
from collections.abc import Sequence

import numpy as np

from .._forest.forest import Forest, _child_numbers, _members, _starts
from .._forest.walk import CATEGORY, GAPS_LEFT
from .graph import ML, Value

PARTS = 3
_WHOLE_BITS = 22  # of a part's sum: single precision holds it, with what rounding each leaf adds
_MODES = np.array([b"BRANCH_LEQ", b"BRANCH_EQ", b"LEAF"])


def _in_parts(leaves: np.ndarray, firsts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(leaves, PARTS), and the unit of each part. All but the last are whole numbers. Trees start at `firsts`."""
    parts, units = np.empty((len(leaves), PARTS)), np.empty(PARTS)
    for p in range(PARTS):
        reach = max(np.maximum.reduceat(np.abs(leaves), firsts).sum(), 1e-280)
        units[p] = math.ldexp(1.0, math.frexp(reach)[1] - _WHOLE_BITS)
        parts[:, p] = leaves / units[p] if p == PARTS - 1 else np.rint(leaves / units[p])
        leaves = leaves - parts[:, p] * units[p]
    return parts, units


def forest_scores(forest: Forest, inputs: Sequence[Value]) -> Value:
    """`Forest.score`, for a forest that has trees. There is an input for each of its columns."""
    sizes, splits, is_category = forest.sizes.ravel(), len(forest.columns), forest.rules == CATEGORY
    probes, probe = np.unique(2 * forest.columns + is_category, return_inverse=True)
    read = [-1.0 - inputs[kind // 2] if kind % 2 else inputs[kind // 2] for kind in probes.tolist() or [0]]

    # Splits and leaves are numbered as by `_child_numbers`. A tree has the nodes of its splits, and then its leaves.
    trees = np.concatenate([_members(sizes)[0], _members(sizes + 1)[0]])
    lengths = np.concatenate([np.maximum(forest.category_counts, 1), np.ones(len(forest.leaves), np.int64)])
    order, first_node = np.argsort(trees, kind="stable"), np.empty(len(trees), np.int64)
    first_node[order] = _starts(lengths[order])
    first_node -= first_node[order[_starts(2 * sizes + 1)]][trees]
    run, link = _members(lengths[order])
    owners = order[run]
    nodes, is_split = first_node[owners] + link, owners < splits

    def by_node(of_splits: np.ndarray, of_leaves: int = 0) -> np.ndarray:
        return np.append(of_splits, of_leaves)[np.minimum(owners, splits)]

    left, right = (by_node(first_node[children]) for children in _child_numbers(forest).T)
    modes, values = by_node(is_category, 2), by_node(forest.thresholds)
    values[modes == 1] = -1.0 - forest.categories  # below zero, or onnxruntime would try to pack a chain into bits
    parts, units = _in_parts(forest.leaves, _starts(sizes + 1))
    graph = inputs[0].graph
    sums = graph.op(
        "TreeEnsembleRegressor",
        graph.beside([column.expand(1) for column in read]),
        domain=ML,
        n_targets=forest.outputs * PARTS,
        nodes_treeids=trees[owners],
        nodes_nodeids=nodes,
        nodes_featureids=by_node(probe),
        nodes_modes=_MODES[modes],
        nodes_values_as_tensor=values,
        nodes_truenodeids=left,
        nodes_falsenodeids=np.where(is_split & (link < lengths[owners] - 1), nodes + 1, right),
        nodes_missing_value_tracks_true=by_node(forest.rules == GAPS_LEFT),
        target_treeids=trees[splits:].repeat(PARTS),
        target_nodeids=first_node[splits:].repeat(PARTS),
        target_ids=(trees[splits:, None] % forest.outputs * PARTS + np.arange(PARTS)).ravel(),
        target_weights_as_tensor=parts.ravel(),
    )
    return (sums.cast(float).op("Reshape", [-1, forest.outputs, PARTS]) * units).sum(2)
