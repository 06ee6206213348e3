"""Boosted trees as plain arrays. LightGBM grows them, and is needed for nothing after that."""

import dataclasses
import functools
from typing import Any

import numpy as np

from .._runtime.limits import check_memory
from .._runtime.threads import run_all
from .._store.layout import SavedArrays
from .walk import ABREAST, CATEGORY, GAPS_LEFT, HIGHEST_KEY, LOWEST_KEY, RULES, Nodes, add_scores

_BLOCK_KEYS = 1 << 14  # a block's keys stay in the second-level cache
_MOST_BLOCK_ROWS = 256
_CHUNK_WALKS = 1 << 19  # for a thread: a few milliseconds
_DUMPED_INFINITY = 1e300  # as a threshold, which splits off the gaps
_CATEGORY_LIMIT = 1 << 20  # more than the tasks that trees are grown on


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Forest:
    """Trees lie one after another, iteration by iteration. One with s splits has s + 1 leaves."""

    sizes: np.ndarray  # (iterations, outputs): each tree's number of splits
    columns: np.ndarray  # (splits,)
    rules: np.ndarray  # (splits,): one of RULES
    thresholds: np.ndarray  # (splits,): a number up to this goes left
    children: np.ndarray  # (splits, 2): left and right, within the tree: a later split, or -1 - a leaf
    category_counts: np.ndarray  # (splits,): the length of each split's run in `categories`
    categories: np.ndarray  # those that go left
    leaves: np.ndarray  # (splits + trees,)
    counts: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))  # the rows in each leaf, if known

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(self.arrays().values())

    @classmethod
    def empty(cls, outputs: int) -> "Forest":
        integers, numbers = np.empty(0, np.int64), np.empty(0)
        sizes, children = np.empty((0, outputs), np.int64), np.empty((0, 2), np.int64)
        return cls(sizes, integers, integers, numbers, children, integers, integers, numbers)

    @classmethod
    def of_dump(cls, dump: dict[str, Any], unit: float) -> "Forest":
        """From `lightgbm.Booster.dump_model`, with the leaves times `unit`."""
        sizes, splits, leaves = [], [], []
        for tree in dump["tree_info"]:
            nodes = [tree["tree_structure"]]
            for node in nodes:
                nodes += [node["left_child"], node["right_child"]] if "split_index" in node else []
            nodes.sort(key=_number)
            sizes.append(size := len(nodes) // 2)
            splits += nodes[size + 1 :]
            leaves += nodes[size::-1]
        rules = np.array([_rule(split) for split in splits], np.int64)
        runs = [str(split["threshold"]).split("||") if rule == CATEGORY else () for split, rule in zip(splits, rules)]
        thresholds = np.array([0.0 if run else split["threshold"] for split, run in zip(splits, runs)], float)
        children = [_number(split[side]) for split in splits for side in ("left_child", "right_child")]
        return cls(
            sizes=np.array(sizes, np.int64).reshape(-1, dump["num_tree_per_iteration"]),
            columns=np.array([split["split_feature"] for split in splits], np.int64),
            rules=rules,
            thresholds=np.where(thresholds < _DUMPED_INFINITY, thresholds, np.finfo(float).max),
            children=np.array(children, np.int64).reshape(-1, 2),
            category_counts=np.array([len(run) for run in runs], np.int64),
            categories=np.array([int(category) for run in runs for category in run], np.int64),
            leaves=unit * np.array([leaf["leaf_value"] for leaf in leaves], float),
            counts=np.array([max(leaf.get("leaf_count", 1), 1) for leaf in leaves], float),
        )._checked(dump["max_feature_idx"] + 1)

    def __len__(self) -> int:
        return self.sizes.size

    @property
    def outputs(self) -> int:
        return self.sizes.shape[1]

    @functools.cached_property
    def _plan(self) -> tuple[Any, int, int]:
        """The `Nodes` as a plain tuple, which is quicker to pass; the number of probes; and the rows of a block."""
        probes = len((nodes := _laid_out(self)).probes) // 3
        return tuple(nodes), probes, min(_MOST_BLOCK_ROWS, ABREAST * max(4, _BLOCK_KEYS // (ABREAST * probes + 1)))

    def score(self, inputs: np.ndarray, threads: int = 1) -> np.ndarray:
        """(rows, outputs), from a C-ordered float64 matrix in which NaN is a gap and all else is finite."""
        (nodes, probes, block), rows, trees = self._plan, len(inputs), self.sizes.size
        scores = np.zeros((rows, self.sizes.shape[1]))
        work = np.empty(min(rows, block) * probes + 2 * ABREAST)
        if threads == 1 or rows * trees <= _CHUNK_WALKS:
            add_scores(inputs, nodes, block, scores, work)
            return scores
        size = block * max(1, _CHUNK_WALKS // (block * trees))

        def score(start: int, work: np.ndarray) -> None:
            add_scores(inputs[start : start + size], nodes, block, scores[start : start + size], work)

        run_all(score, range(0, rows, size), threads, work)
        return scores

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def restored(cls, saved: SavedArrays, prefix: str, inputs: int, outputs: int) -> "Forest":
        """From the arrays named `prefix + name`, for rows of `inputs` columns."""
        sizes = saved.take(f"{prefix}sizes", (None, outputs), np.int64)
        columns = saved.take(f"{prefix}columns", (None,), np.int64)
        splits = len(columns)
        return cls(
            sizes,
            columns,
            saved.take(f"{prefix}rules", (splits,), np.int64),
            saved.take(f"{prefix}thresholds", (splits,)),
            saved.take(f"{prefix}children", (splits, 2), np.int64),
            saved.take(f"{prefix}category_counts", (splits,), np.int64),
            saved.take(f"{prefix}categories", (None,), np.int64),
            saved.take(f"{prefix}leaves", (splits + sizes.size,)),
            saved.take(f"{prefix}counts", (None,)) if f"{prefix}counts" in saved else np.zeros(0),
        )._checked(inputs)

    def _checked(self, inputs: int) -> "Forest":
        def require(holds: Any, part: str) -> None:
            if not holds:
                raise ValueError(f"its trees have invalid {part}")

        sizes, counts = self.sizes.ravel(), self.category_counts
        require(_are_shares(sizes, len(self.columns)), "sizes")
        require(_are_below(self.columns, inputs), "columns")
        require(np.isin(self.rules, RULES).all(), "rules")
        require(np.isfinite(self.thresholds).all(), "thresholds")
        require(np.isfinite(self.leaves).all(), "leaves")
        require(len(self.counts) in (0, len(self.leaves)) and _are_below(self.counts - 1, 2**53), "counts")
        require(_are_shares(counts, len(self.categories)), "category counts")
        require(np.array_equal(counts > 0, self.rules == CATEGORY), "category counts")
        require(_are_below(self.categories, _CATEGORY_LIMIT), "categories")
        # If children come after their parents and none has two, each tree is a tree.
        tree, own = (array[:, None] for array in _members(sizes))
        size, children = sizes[tree], self.children
        require(np.where(children < 0, ~children <= size, (own < children) & (children < size)).all(), "children")
        require(np.bincount(_child_numbers(self).ravel()).max(initial=0) <= 1, "children")
        return self


def _are_below(array: np.ndarray, limit: int) -> bool:
    return bool(((array >= 0) & (array < limit)).all())


def _are_shares(counts: np.ndarray, total: int) -> bool:
    return _are_below(counts, total + 1) and counts.sum() == total  # the bound keeps the sum from wrapping round


def _starts(counts: np.ndarray) -> np.ndarray:
    return np.cumsum(counts) - counts


def _members(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For runs of these lengths, each member's run and its place there."""
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) - _starts(counts)[run]


def _child_numbers(forest: Forest) -> np.ndarray:
    """`children`, in one numbering of the whole forest: all splits, then all leaves."""
    sizes, children = forest.sizes.ravel(), forest.children
    first_split, first_leaf = (np.repeat(_starts(counts), sizes)[:, None] for counts in (sizes, sizes + 1))
    return np.where(children < 0, len(children) + first_leaf + ~children, first_split + children)


def _number(node: dict[str, Any]) -> int:
    """As in `Forest.children`. A tree's only leaf has no index."""
    return node["split_index"] if "split_index" in node else ~node.get("leaf_index", 0)


def _rule(split: dict[str, Any]) -> int:
    if split["decision_type"] == "==":
        return CATEGORY
    # In a column that had no gaps, LightGBM reads one as zero.
    return GAPS_LEFT * (split["threshold"] >= 0 if split["missing_type"] == "None" else split["default_left"])


def _laid_out(forest: Forest) -> Nodes:
    sizes, splits, is_category = forest.sizes.ravel(), len(forest.columns), forest.rules == CATEGORY
    tree, own = _members(sizes)
    roots, children = _starts(2 * sizes + 1), _child_numbers(forest)
    first_child = roots[tree] + 1 + 2 * own

    # Where each split and leaf goes. The categories that are listed, and go left, take the second place.
    place = np.concatenate([roots[tree], np.repeat(roots, sizes + 1)])
    place[children[:, 0]], place[children[:, 1]] = first_child + is_category, first_child + ~is_category

    kinds, probe = np.unique(8 * forest.columns + forest.rules, return_inverse=True)
    kinds = kinds if splits else np.zeros(1, np.int64)  # a leaf reads the first probe's key, and ignores it
    reaches, bit_starts, bits = _bitsets(forest, probe, len(kinds))
    patterns = (forest.thresholds + 0.0).view(np.int64)  # the sum turns -0 into 0

    links = np.arange(len(place), dtype=np.int64) << 32
    bounds, values = np.full(len(place), HIGHEST_KEY, np.int64), np.zeros(len(place))
    links[place[:splits]] = (is_category * np.int64(LOWEST_KEY)) | (first_child << 32) | probe
    bounds[place[:splits]] = np.where(is_category, bit_starts, patterns ^ ((patterns >> 63) & HIGHEST_KEY))
    values[place[splits:]] = forest.leaves

    trees = np.column_stack([roots, np.bincount(tree[is_category], minlength=len(sizes)) > 0])
    probes = np.column_stack([kinds // 8, kinds % 8, reaches])
    return Nodes(links, bounds, values, bits, trees.ravel(), probes.ravel())


def _bitsets(forest: Forest, probe: np.ndarray, probes: int) -> tuple[np.ndarray, ...]:
    """How many categories each probe tells apart; each split's first bit, which is for all others; the bits."""
    split, reaches = np.repeat(np.arange(len(probe)), forest.category_counts), np.zeros(probes, np.int64)
    np.maximum.at(reaches, probe[split], forest.categories + 1)
    lengths = (forest.rules == CATEGORY) * (reaches[probe] + 1)
    starts, words = _starts(lengths), int(lengths.sum()) // 64 + 1
    check_memory(words, "the trees' splits on categories", "use fewer categories")
    bits, at = np.zeros(words, np.int64), starts[split] + 1 + forest.categories
    np.bitwise_or.at(bits, at >> 6, np.int64(1) << (at & 63))
    return reaches, starts, bits
