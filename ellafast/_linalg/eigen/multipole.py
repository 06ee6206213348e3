"""Factor the Cauchy matrix into a short program of small dense products: a fast multipole method.

The program works on a buffer of rows: the n old eigenvectors, then ORDER rows of far field for each
node, then ORDER rows of local field for each level. Going up the tree, sources are moved to
Chebyshev points. Going down, each node interpolates its parent's field and adds its own sources.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._jit.kernel import Integers, Vector, Window, exact_kernel
from ..._jit.workspace import cut_matrix, take, take_integers
from .secular import Cauchy
from .tree import LEAF, ORDER, Tree, build_tree

# A step copies eigenvectors into the buffer, or combines rows of the buffer into a field or into new eigenvectors.
GATHER, FIELD, OUTPUT = range(3)

_CHEBYSHEV = np.array([math.sin(math.pi * (2 * a + 1) / (4 * ORDER)) ** 2 for a in range(ORDER)])  # on (0, 1)
_BARYCENTRIC = np.array([1.0 / math.prod(x - y for y in _CHEBYSHEV if y != x) for x in _CHEBYSHEV])
_STEPS, _SOURCES, _COEFFICIENTS = range(3)


class Plan(NamedTuple):
    steps: Integers  # four numbers each: kind, first row written, rows written, rows read
    sources: Integers  # the rows that each step reads, one step after another
    coefficients: Vector  # likewise its matrix


class _Points(NamedTuple):
    """The poles, each node's Chebyshev points, then the roots. Each is at origin + offset, and has a factor."""

    origins: Vector
    offsets: Vector
    factors: Vector


def plan_size(n: int) -> tuple[int, int]:
    """Bounds on the scratch that `make_plan` takes and on the rows of the buffer."""
    leaves = 1 + 2 * n // LEAF
    coefficients = n * (n + 6 * ORDER)
    points = 2 * n + 2 * leaves * ORDER
    scratch = coefficients + coefficients // ORDER + n + 3 * points + 2 * leaves * (leaves + 24) + 512
    return scratch, n + (2 * leaves + leaves.bit_length()) * ORDER


@exact_kernel
def _place_points(cauchy: Cauchy, tree: Tree, points: _Points) -> None:
    n = len(cauchy.poles)
    origins, offsets, factors = points
    for j in range(n):
        at = len(origins) - n + j
        origins[j], offsets[j], factors[j] = cauchy.poles[j], 0.0, cauchy.z[j]
        origins[at], offsets[at], factors[at] = cauchy.origins[j], cauchy.offsets[j], cauchy.scales[j]
    for node in range(1, len(tree.low)):
        for a in range(ORDER):
            at = n + node * ORDER + a
            origins[at], offsets[at], factors[at] = tree.low[node], tree.width[node] * _CHEBYSHEV[a], 1.0


@exact_kernel
def _interpolate(points: _Points, start: int, low: float, width: float, out: Window) -> None:
    """out[i, a] = an interval's Lagrange polynomial a at point start + i, times the point's factor."""
    for i in range(len(out)):
        x = ((points.origins[start + i] - low) + points.offsets[start + i]) / width
        # Products from both ends need no special case for an x on a Chebyshev point.
        before, after, whole = 1.0, 1.0, 0.0
        for a in range(ORDER):
            out[i, a] = before * _BARYCENTRIC[a]
            before *= x - _CHEBYSHEV[a]
        for a in range(ORDER - 1, -1, -1):
            out[i, a] *= after
            after *= x - _CHEBYSHEV[a]
            whole += out[i, a]
        factor = points.factors[start + i] / whole
        for a in range(ORDER):
            out[i, a] *= factor


@exact_kernel
def _interact(points: _Points, target: int, source: int, out: Vector) -> None:
    """One target's coefficients for a run of sources."""
    origin, offset, factor = points.origins[target], points.offsets[target], points.factors[target]
    origins, offsets, factors = points.origins[source:], points.offsets[source:], points.factors[source:]
    for j in range(len(out)):
        out[j] = factor * factors[j] / ((origins[j] - origin) + (offsets[j] - offset))


@exact_kernel
def _span(tree: Tree, group: int) -> tuple[int, int]:
    """Where a group of sources starts, among the points and in the buffer alike, and its size."""
    node = group >> 1
    if group & 1:
        return tree.first[node], tree.last[node] - tree.first[node]
    return tree.last[1] + node * ORDER, ORDER


@exact_kernel
def _add_step(plan: Plan, used: Integers, kind: int, row: int, height: int, depth: int) -> tuple[np.ndarray, Integers]:
    """Append a step, and return its matrix and its list of sources for the caller to fill."""
    at = used[_STEPS]
    plan.steps[at], plan.steps[at + 1], plan.steps[at + 2], plan.steps[at + 3] = kind, row, height, depth
    matrix, _ = cut_matrix(plan.coefficients[used[_COEFFICIENTS] :], height, depth)
    sources = plan.sources[used[_SOURCES] :]
    used[_STEPS] += 4
    used[_SOURCES] += depth
    used[_COEFFICIENTS] += height * depth
    return matrix, sources


@exact_kernel
def _plan_upward(tree: Tree, points: _Points, plan: Plan, used: Integers, needed: Integers) -> None:
    """Children come just before their parent, while their rows are still in the cache."""
    leaves = len(tree.low) // 2
    for node in range(2 * leaves):
        needed[node] = 0
    for group in range(2, 4 * leaves):
        link = tree.head[group]
        while link >= 0:
            if not tree.source[link] & 1:
                needed[tree.source[link] >> 1] = 1
            link = tree.following[link]
    for node in range(2, 2 * leaves):
        needed[node] |= needed[node >> 1]

    for leaf in range(leaves, 2 * leaves):
        node = leaf
        start, count = _span(tree, 2 * leaf + 1)
        _add_step(plan, used, GATHER, start, count, 0)
        while needed[node]:
            row = _span(tree, 2 * node)[0]
            matrix, sources = _add_step(plan, used, FIELD, row, ORDER, count)
            _interpolate(points, start, tree.low[node], tree.width[node], matrix.T)
            for j in range(count):
                sources[j] = start + j
            if not node & 1:
                break
            start, count, node = row - ORDER, 2 * ORDER, node >> 1


@exact_kernel
def _plan_target(tree: Tree, points: _Points, plan: Plan, used: Integers, group: int, inherited: int, row: int) -> bool:
    """Add the step that writes a group's field at `row`, unless nothing reaches it.

    `inherited` is the row of the enclosing local field, or -1.
    """
    target, height = _span(tree, group)
    depth = column = ORDER if inherited >= 0 else 0
    link = tree.head[group]
    while link >= 0:
        depth += _span(tree, tree.source[link])[1]
        link = tree.following[link]
    if depth == 0:
        return False
    matrix, sources = _add_step(plan, used, OUTPUT if group & 1 else FIELD, row, height, depth)
    enclosing = group >> 2
    if group & 1:
        enclosing = group >> 1
        target += len(points.origins) - tree.last[1]
    if inherited >= 0:
        _interpolate(points, target, tree.low[enclosing], tree.width[enclosing], matrix)
        for a in range(ORDER):
            sources[a] = inherited + a
    link = tree.head[group]
    while link >= 0:
        start, count = _span(tree, tree.source[link])
        for i in range(height):
            _interact(points, target + i, start, matrix[i][column : column + count])
        for j in range(count):
            sources[column + j] = start + j
        column += count
        link = tree.following[link]
    return True


@exact_kernel
def make_plan(cauchy: Cauchy, work: Vector) -> tuple[Plan, int, Vector]:
    """The plan, the number of rows in its buffer, and what is left of `work`."""
    tree, work = build_tree(cauchy, work)
    n, leaves, levels = len(cauchy.poles), len(tree.low) // 2, 0
    while 1 << levels < leaves:
        levels += 1
    first_local = n + 2 * leaves * ORDER
    origins, work = take(work, first_local + n)
    offsets, work = take(work, first_local + n)
    factors, work = take(work, first_local + n)
    points = _Points(origins, offsets, factors)
    _place_points(cauchy, tree, points)

    # No group is larger than its node, so the interactions have at most n² coefficients.
    capacity = n * (n + 6 * ORDER)
    steps, work = take_integers(work, 4 * 6 * leaves)
    sources, work = take_integers(work, capacity // ORDER + n)
    coefficients, work = take(work, capacity)
    plan = Plan(steps, sources, coefficients)
    used, work = take_integers(work, 3)
    used[_STEPS] = used[_SOURCES] = used[_COEFFICIENTS] = 0
    _plan_upward(tree, points, plan, used, take_integers(work, 2 * leaves)[0])

    # Depth first, so that one local field a level is alive at a time.
    local_row, _ = take_integers(work, 2 * leaves)
    local_row[1] = -1
    for leaf in range(leaves, 2 * leaves):
        for height in range(levels - 1, -1, -1):
            node, row = leaf >> height, first_local + height * ORDER
            if node << height == leaf:
                reached = _plan_target(tree, points, plan, used, 2 * node, local_row[node >> 1], row)
                local_row[node] = row if reached else -1
        _plan_target(tree, points, plan, used, 2 * leaf + 1, local_row[leaf], tree.first[leaf])
    plan = Plan(steps[: used[_STEPS]], sources[: used[_SOURCES]], coefficients[: used[_COEFFICIENTS]])
    return plan, first_local + levels * ORDER, work
