"""A binary tree over the poles and roots, and the pairs of its nodes that interact.

Nodes are split by index, so the tree is balanced for any spectrum. The root is node 1, and the
children of node i are 2i and 2i + 1. A node takes part as one of two *groups* of points: group 2i
is its Chebyshev points, and group 2i + 1, for a leaf, is its own poles or roots.
"""

from typing import NamedTuple

from ..._jit.kernel import Integers, Vector, exact_kernel
from ..._jit.workspace import take, take_integers
from .secular import Cauchy

# Interpolation converges as 4.8^-ORDER at this distance, in widths of the node, and faster beyond it.
ORDER = 20
_SEPARATION = 0.75
LEAF = 48  # the most poles in a leaf; with two leaves or more, each has over ORDER
_STACK = 256  # two numbers for each level of two trees


class Tree(NamedTuple):
    first: Integers  # node i has the poles and roots first[i]:last[i]
    last: Integers
    low: Vector  # and they lie between low[i] and low[i] + width[i]
    width: Vector
    head: Integers  # for each target group, the start of a linked list of source groups, or -1
    following: Integers
    source: Integers


@exact_kernel
def _pair_nodes(tree: Tree, work: Vector) -> None:
    """Cover the matrix with blocks, splitting whichever node is too wide for its distance from the other.

    The two sides are judged apart: in a graded spectrum one wide leaf is near to very many narrow
    ones, and meets them all through a few expansions.
    """
    leaves = len(tree.first) // 2
    stack, work = take_integers(work, _STACK)
    stack[0] = stack[1] = 1
    top, count = 2, 0
    while top > 0:
        top -= 2
        target, source = stack[top], stack[top + 1]
        apart = tree.low[source] - tree.low[target]
        gap = max(apart - tree.width[target], -apart - tree.width[source])
        wide_target, wide_source = gap < _SEPARATION * tree.width[target], gap < _SEPARATION * tree.width[source]
        split_target, split_source = wide_target and target < leaves, wide_source and source < leaves
        if split_target and not (split_source and tree.width[source] > tree.width[target]):
            stack[top], stack[top + 2], stack[top + 3] = 2 * target, 2 * target + 1, source
            top += 4
        elif split_source:
            stack[top + 1], stack[top + 2], stack[top + 3] = 2 * source, target, 2 * source + 1
            top += 4
        else:
            group = 2 * target + int(wide_target)
            tree.source[count], tree.following[count] = 2 * source + int(wide_source), tree.head[group]
            tree.head[group] = count
            count += 1


@exact_kernel
def build_tree(cauchy: Cauchy, work: Vector) -> tuple[Tree, Vector]:
    """The tree, and what is left of `work`."""
    n, leaves = len(cauchy.poles), 1
    while leaves * LEAF < n:
        leaves *= 2
    first, work = take_integers(work, 2 * leaves)
    last, work = take_integers(work, 2 * leaves)
    low, work = take(work, 2 * leaves)
    width, work = take(work, 2 * leaves)
    head, work = take_integers(work, 4 * leaves)
    following, work = take_integers(work, leaves * leaves)
    source, work = take_integers(work, leaves * leaves)
    tiles = (n + 3) // 4  # the product works on four rows at a time
    for node in range(2 * leaves - 1, 0, -1):
        if node >= leaves:
            first[node] = 4 * (tiles * (node - leaves) // leaves)
            last[node] = min(4 * (tiles * (node - leaves + 1) // leaves), n)
        else:
            first[node], last[node] = first[2 * node], last[2 * node + 1]
        low[node] = cauchy.poles[first[node]]
        width[node] = (cauchy.origins[last[node] - 1] - low[node]) + cauchy.offsets[last[node] - 1]
        head[2 * node] = head[2 * node + 1] = -1
    tree = Tree(first, last, low, width, head, following, source)
    _pair_nodes(tree, work)
    return tree, work
