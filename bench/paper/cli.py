"""Rerun the ELLA paper, and rewrite the tables and pictures of docs/paper.md."""

import argparse
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from . import accuracy, convergence, dictionary, scaling, shortfall, speed, transfer
from .run import Run

PARTS = {
    "accuracy": accuracy.measure,
    "shortfall": shortfall.measure,
    "speed": speed.measure,
    "transfer": transfer.measure,
    "convergence": convergence.measure,
    "dictionary": dictionary.measure,
    "scaling": scaling.measure,
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m bench.paper", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, no downloads; leaves the docs alone")
    parser.add_argument("--out", type=Path, metavar="DIR", help="write the page, pictures and results here")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help=", ".join(PARTS))
    options = parser.parse_args(arguments)
    if options.quick and options.out is None:
        options.out = Path(tempfile.mkdtemp(prefix="ellafast-paper-"))
    run = Run(options.quick, options.out)
    for name, measure in PARTS.items():
        if name in options.only:
            run.part, start = name, time.perf_counter()
            run.save(measure(run))
            print(f"{name} took {time.perf_counter() - start:.0f} s\n", flush=True)
    print(f"Wrote {run.page} and {run.results_file}")
