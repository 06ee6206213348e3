"""Shapley's split of a forest's score among its inputs. An input that is left out follows the training rows.

Along the way to a leaf, let z be the share of the rows that an input's splits let pass, and o be 1 if they let this row
pass, or else 0. The input gets the leaf times (o - z) ∫ Π f dt over [0, 1], where f = z(1 - t) + ot and the product is
over the other inputs. Gauss's rule is exact for that polynomial, with one of its points in each lane. The product is
carried down the tree and the sum over leaves back up, so a row costs the same at each split, whatever the depth.

Split s has the edges 2s and 2s + 1. Within a tree they count from 1, and 0 stands for none.
"""

import math
from typing import NamedTuple

import numpy as np

from .._jit.interrupt import CHECK_EVERY, check_interrupt
from .._jit.kernel import IntegerMatrix, IntegersIn, Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from .._jit.simd import LANES, load, splat, store, total
from .._jit.workspace import take_integers, take_matrix
from .._runtime.memory import scratch
from .._runtime.threads import run_all
from .forest import Forest
from .walk import CATEGORY, GAPS_LEFT

# A split's links: the edge that leads to it, the latest edge above it on the same input, and the inputs down to it.
PARENT, EARLIER, DEPTH = range(LINKS := 3)
LEFT_EARLIER, LEAVES_HERE, PASSES = range(STATES := 3)  # of a row at an edge, on that edge's input
_BLOCK = 256  # rows that a tree serves in turn
_CHUNK_SPLITS = 1 << 21  # times rows, for a thread
_SPLIT_EFFORT = 40  # multiply-adds


class Splits(NamedTuple):
    """As `Forest` has them. Tree t has the splits from starts[t] on, and split s the categories from runs[s] on."""

    starts: IntegersIn
    columns: IntegersIn
    rules: IntegersIn
    thresholds: VectorIn
    children: IntegersIn  # by edge
    runs: IntegersIn
    categories: IntegersIn
    leaves: VectorIn


@inline_kernel
def _side(splits: Splits, s: int, value: float) -> int:
    if splits.rules[s] != CATEGORY:
        return int(splits.rules[s] != GAPS_LEFT if math.isnan(value) else value > splits.thresholds[s])
    side, category = 1, int(value) if -1.0 < value < 2.0**31 else -1
    for at in range(splits.runs[s], splits.runs[s + 1]):
        side &= splits.categories[at] != category
    return side


@kernel
def _count_rows(inputs: MatrixIn, splits: Splits, counts: Vector) -> None:
    for t in range(len(splits.starts) - 1):
        first = splits.starts[t]
        for r in range(len(inputs)):
            node = 0 if splits.starts[t + 1] > first else -1
            while node >= 0:
                s = first + node
                node = splits.children[2 * s + _side(splits, s, inputs[r, splits.columns[s]])]
            counts[first + t - 1 - node] += 1.0
        check_interrupt()


@kernel
def _link(splits: Splits, counts: VectorIn, links: IntegerMatrix, shares: Vector) -> None:
    """`shares` gets each edge's z. `links` starts at zero."""
    for t in range(len(splits.starts) - 1):
        first, end = splits.starts[t], splits.starts[t + 1]
        for edge in range(2 * end - 1, 2 * first - 1, -1):  # at first, the rows along it
            child = splits.children[edge]
            if child < 0:
                shares[edge] = counts[first + t - 1 - child]
            else:
                shares[edge] = shares[2 * (first + child)] + shares[2 * (first + child) + 1]
                links[first + child, PARENT] = edge - 2 * first + 1
        for s in range(first, end):
            above = parent = links[s, PARENT]
            while above and splits.columns[first + (above - 1) // 2] != splits.columns[s]:
                above = links[first + (above - 1) // 2, PARENT]
            links[s, EARLIER] = above
            links[s, DEPTH] = (links[first + (parent - 1) // 2, DEPTH] if parent else 0) + (above == 0)
            over = (shares[2 * first + above - 1] if above else 1.0) / (shares[2 * s] + shares[2 * s + 1])
            shares[2 * s], shares[2 * s + 1] = over * shares[2 * s], over * shares[2 * s + 1]


@kernel
def _tabulate(splits: Splits, links: IntegerMatrix, shares: VectorIn, t: int, points: MatrixIn, out: Matrix) -> None:
    """By edge and state: the factor on the product, with any leaf; and the weight of the leaves below in the integral.

    Both replace those of the earlier edge on the same input. `points` has Gauss's points, and then their weights.
    """
    first, at, weight = splits.starts[t], load(points, (0, 0)), load(points, (1, 0))
    rest = 1.0 - at
    for edge in range(2 * first, 2 * splits.starts[t + 1]):
        earlier, child, row = links[edge // 2, EARLIER], splits.children[edge], STATES * (edge - 2 * first + 1)
        z, before = shares[edge], shares[2 * first + earlier - 1] if earlier else 1.0
        leaf = splits.leaves[first + t - 1 - child] if child < 0 else 1.0
        passed, over = z * rest + at, 1.0 / (before * rest + at)
        store(out, (row + LEFT_EARLIER, 0), splat(leaf * z / before))
        store(out, (row + LEFT_EARLIER, LANES), splat(0.0))
        store(out, (row + LEAVES_HERE, 0), (leaf * z) * rest * over)
        store(out, (row + LEAVES_HERE, LANES), weight * ((before - 1.0) * over - 1.0 / rest))
        store(out, (row + PASSES, 0), leaf * passed * over)
        store(out, (row + PASSES, LANES), weight * ((before - 1.0) * over + (1.0 - z) / passed))


@kernel
def _add_parts(
    inputs: MatrixIn,
    splits: Splits,
    plan: tuple[IntegerMatrix, VectorIn, MatrixIn, int],
    trees: IntegersIn,
    places: IntegersIn,
    out: Matrix,
    work: Vector,
) -> None:
    """`plan` has the links, the shares, one register of points, and the most splits of a tree."""
    (links, shares, points, most), effort = plan, 0
    tables, work = take_matrix(work, STATES * (2 * most + 1), 2 * LANES)
    products, work = take_matrix(work, 2 * most + 1, LANES)
    states, work = take_integers(work, 2 * most + 1)
    for start in range(0, len(inputs), _BLOCK):
        for t in trees:
            first, size = splits.starts[t], splits.starts[t + 1] - splits.starts[t]
            _tabulate(splits, links, shares, t, points, tables)
            for r in range(start, min(start + _BLOCK, len(inputs))):
                states[0] = PASSES
                store(products, (0, 0), splat(1.0))
                for s in range(first, first + size):
                    side, left = _side(splits, s, inputs[r, splits.columns[s]]), 2 * (s - first) + 1
                    above, is_in = load(products, (links[s, PARENT], 0)), states[links[s, EARLIER]] >> 1
                    states[left], states[left + 1] = is_in * (2 - side), is_in * (1 + side)
                    store(products, (left, 0), above * load(tables, (STATES * left + states[left], 0)))
                    store(products, (left + 1, 0), above * load(tables, (STATES * (left + 1) + states[left + 1], 0)))
                for s in range(first + size - 1, first - 1, -1):
                    left = 2 * (s - first) + 1
                    one, other = load(products, (left, 0)), load(products, (left + 1, 0))
                    store(products, (links[s, PARENT], 0), one + other)
                    one *= load(tables, (STATES * left + states[left], LANES))
                    other *= load(tables, (STATES * (left + 1) + states[left + 1], LANES))
                    out[r, places[splits.columns[s]]] += total(one + other)
            effort += _SPLIT_EFFORT * _BLOCK * size
            if effort > CHECK_EVERY:
                check_interrupt()
                effort = 0


def _splits_of(forest: Forest) -> Splits:
    starts, runs = (np.append(0, np.cumsum(own)) for own in (forest.sizes, forest.category_counts))
    given = forest.columns, forest.rules, forest.thresholds, forest.children.ravel()
    return Splits(starts, *given, runs, forest.categories, forest.leaves)


def counted(forest: Forest, inputs: np.ndarray) -> np.ndarray:
    """In place of a forest's `counts`, from rows like those that it was grown on. No leaf is left empty."""
    _count_rows(inputs, _splits_of(forest), counts := np.full(len(forest.leaves), 0.5))
    return counts


class Shapley:
    def __init__(self, forest: Forest, counts: np.ndarray) -> None:
        sizes, self.outputs, self.splits = forest.sizes.ravel(), forest.outputs, _splits_of(forest)
        links, shares = np.zeros((len(forest.columns), LINKS), np.int64), np.empty(2 * len(forest.columns))
        _link(self.splits, counts, links, shares)
        registers = -(-links[:, DEPTH].max(initial=0) // (2 * LANES))
        points, weights = np.polynomial.legendre.leggauss(max(registers, 1) * LANES)
        rule, self.most = np.array([(points + 1) / 2, weights / 2]), int(sizes.max(initial=0))
        self.plans = [(links, shares, rule[:, j * LANES : (j + 1) * LANES].copy(), self.most) for j in range(registers)]
        owners = np.repeat(np.arange(len(sizes)), sizes + 1)
        means = np.bincount(owners, counts * forest.leaves, len(sizes)) / np.bincount(owners, counts, len(sizes))
        self.means = means.reshape(forest.sizes.shape).sum(axis=0)  # of each output, over the training rows

    def add_to(self, out: np.ndarray, inputs: np.ndarray, output: int, places: np.ndarray, threads: int = 1) -> None:
        """Each input's part goes to its place in a row of `out`. With the mean, the parts add up to the score."""
        trees = np.arange(output, len(self.splits.starts) - 1, self.outputs, dtype=np.int64)
        size = _BLOCK * (1 + _CHUNK_SPLITS // (_BLOCK * len(self.splits.columns) + 1))

        def add(start: int, work: np.ndarray) -> None:
            for plan in self.plans:
                _add_parts(
                    inputs[start : start + size], self.splits, plan, trees, places, out[start : start + size], work
                )

        run_all(add, range(0, len(inputs), size), threads, scratch((2 * self.most + 9) * (2 * STATES + 2) * LANES))
