"""`python -m bench NAME ...` measures and rewrites that part of the docs."""

import argparse
import importlib
import os
from pathlib import Path

FIGURES = (
    "step",
    "startup",
    "solvers",
    "eigen",
    "scale",
    "groupings",
    "threads",
    "cluster",
    "compare",
    "tables",
    "lifelong",
    "serving",
    "pauses",
    "backtests",
    "young",
    "clock",
    "losses",
    "decisions",
    "monotone",
    "explain",
    "selection",
    "tune",
    "concepts",
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*FIGURES, "all"])
    parser.add_argument("--out", type=Path, help="write here, in place of docs/")
    parser.add_argument(
        "--events", type=int, help="for `serving` and `pauses`: the length of a run (default a million)"
    )
    own = parser.add_argument_group("for `compare`, `tables`, `backtests` and `young`, which keep results in build/")
    own.add_argument("--only", nargs="+", default=(), metavar="NAME", help="measure only these sets or methods")
    own.add_argument("--reuse", action="store_true", help="measure only what has no result yet")
    own.add_argument("--limit", type=float, default=300.0, help="for the first two: the seconds that a fit may take")
    options = parser.parse_args()
    # Before NumPy loads: one thread for all, and OpenBLAS's own choice of kernels.
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", RAYON_NUM_THREADS="1")
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    from .report import DOCS, Page

    parts = options.only, options.reuse
    settings = dict.fromkeys(["compare", "tables"], (*parts, options.limit))
    settings |= dict.fromkeys(["backtests", "young"], parts)
    settings |= dict.fromkeys(["serving", "pauses"], (options.events,))
    for name in FIGURES if "all" in options.names else options.names:
        page = Page(options.out or DOCS, f"python -m bench {name}")
        importlib.import_module(f"bench.figures.{name}").write(page, *settings.get(name, ()))


if __name__ == "__main__":
    main()
