"""Walking trees, eight walks side by side and with no branch on the data.

A row is first turned into integer keys, one for each probe: a column, and a rule for reading it. That settles gaps
and categories once a row, and leaves one comparison or one bit to look up at each node.
A row's trees are always summed in order, so its score does not depend on the rows around it.
"""

import math
from typing import NamedTuple

import numpy as np

from .._jit.interrupt import CHECK_EVERY, check_interrupt
from .._jit.kernel import Integers, IntegersIn, Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from .._jit.workspace import take_integers

GAPS_RIGHT, GAPS_LEFT, CATEGORY = RULES = 0, 1, 4  # of a split
LOWEST_KEY, HIGHEST_KEY = -(2**63), 2**63 - 1
ABREAST = 8
WALK_EFFORT = 50  # a walk takes about as long as this many multiply-adds

_Walks = tuple[int, int, int, int, int, int, int, int]


class Nodes(NamedTuple):
    """A forest laid out for walking. A node's two children are neighbours, and a leaf is its own first child."""

    links: IntegersIn  # the sign marks a split on categories, the rest of the top half is the first child, then a probe
    bounds: IntegersIn  # a greater key goes to the second child; for categories, where the node's bits start
    values: VectorIn
    bits: IntegersIn  # set for the categories that go to the second child; the first is clear
    trees: IntegersIn  # two numbers each: its root, and whether it splits on categories
    probes: IntegersIn  # three numbers each: its column, its rule, and how many categories have a bit


@kernel
def _read_keys(row: VectorIn, probes: IntegersIn, keys: Integers, at: int, step: int) -> None:
    """A number's key sorts as it does, with gaps at one end. A category's is minus its bit, so never above a bound."""
    for p in range(0, len(probes), 3):
        value, rule = row[probes[p]], probes[p + 1]
        if rule == CATEGORY:
            keys[at] = -1 - int(value) if -1.0 < value < probes[p + 2] else 0
        else:
            pattern, gap = np.float64(value).view(np.int64), LOWEST_KEY if rule == GAPS_LEFT else HIGHEST_KEY
            keys[at] = gap if math.isnan(value) else pattern ^ ((pattern >> 63) & HIGHEST_KEY)
        at += step


@inline_kernel
def _descend(node: int, lane: int, nodes: Nodes, keys: IntegersIn, rows: int, has_categories: bool) -> int:
    link, bound = nodes.links[np.uint64(node)], nodes.bounds[np.uint64(node)]
    key = keys[(link & 0xFFFFFFFF) * rows + lane % rows]
    if not has_categories:
        return ((link >> 32) & 0xFFFFFFFF) + (key > bound)
    bit = (np.uint64(bound) - np.uint64(key)) & np.uint64(link >> 63)
    is_set = (nodes.bits[bit >> np.uint64(6)] >> np.int64(bit & np.uint64(63))) & 1
    return ((link >> 32) & 0x7FFFFFFF) + (key > bound) + is_set


@inline_kernel
def _walk(roots: _Walks, nodes: Nodes, keys: IntegersIn, rows: int, has_categories: bool) -> _Walks:
    """The leaves under these roots. `keys` interleaves a row for each, or is one row for all.

    The last two arguments must be constants, for which the loop is then specialised.
    """
    a, b, c, d, e, f, g, h = roots
    before = -1
    for _ in range(len(nodes.links)):
        a = _descend(a, 0, nodes, keys, rows, has_categories)
        b = _descend(b, 1, nodes, keys, rows, has_categories)
        c = _descend(c, 2, nodes, keys, rows, has_categories)
        d = _descend(d, 3, nodes, keys, rows, has_categories)
        e = _descend(e, 4, nodes, keys, rows, has_categories)
        f = _descend(f, 5, nodes, keys, rows, has_categories)
        g = _descend(g, 6, nodes, keys, rows, has_categories)
        h = _descend(h, 7, nodes, keys, rows, has_categories)
        progress = a + b + c + d + e + f + g + h  # children come after their parents
        if progress == before:
            break
        before = progress
    return a, b, c, d, e, f, g, h


@kernel
def _add_row_scores(row: VectorIn, nodes: Nodes, scores: Vector, work: Vector) -> None:
    """Add one row's trees to `scores`, which has an entry for each output. `row` must reach every column in use."""
    trees, count, output = nodes.trees, len(nodes.trees) // 2, 0
    keys, work = take_integers(work, len(nodes.probes) // 3)
    at, work = take_integers(work, ABREAST)
    _read_keys(row, nodes.probes, keys, 0, 1)
    for first in range(0, count, ABREAST):
        has_categories = 0
        for lane in range(ABREAST):
            t = 2 * min(first + lane, count - 1)
            at[lane], has_categories = trees[t], has_categories | trees[t + 1]
        roots = at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7]
        leaves = _walk(roots, nodes, keys, 1, True) if has_categories else _walk(roots, nodes, keys, 1, False)
        at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7] = leaves
        for lane in range(min(ABREAST, count - first)):
            scores[output] += nodes.values[at[lane]]
            output = output + 1 if output + 1 < len(scores) else 0


@kernel
def add_scores(inputs: MatrixIn, nodes: Nodes, block: int, scores: Matrix, work: Vector) -> None:
    """Add the trees to `scores`. Each tree serves `block` rows in turn, a multiple of ABREAST, while it is in cache."""
    trees, values, probes = nodes.trees, nodes.values, len(nodes.probes) // 3
    whole, effort = len(inputs) - len(inputs) % ABREAST, 0
    for i in range(whole, len(inputs)):
        _add_row_scores(inputs[i], nodes, scores[i], work)
    keys, work = take_integers(work, min(block, whole) * probes)
    for start in range(0, whole, block):
        rows = min(block, whole - start)
        for i in range(rows):
            lane = i % ABREAST
            _read_keys(inputs[start + i], nodes.probes, keys, (i - lane) * probes + lane, ABREAST)
        for t in range(len(trees) // 2):
            root, has_categories, output = trees[2 * t], trees[2 * t + 1], np.uint64(t % scores.shape[1])
            roots = root, root, root, root, root, root, root, root
            for i in range(0, rows, ABREAST):
                own = keys[i * probes :]
                if has_categories:
                    leaves = _walk(roots, nodes, own, ABREAST, True)
                else:
                    leaves = _walk(roots, nodes, own, ABREAST, False)
                for lane in range(ABREAST):
                    scores[np.uint64(start + i + lane), output] += values[np.uint64(leaves[lane])]
            effort += rows * WALK_EFFORT
            if effort > CHECK_EVERY:
                check_interrupt()
                effort = 0
