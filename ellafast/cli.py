"""The `ellafast` command."""

import argparse
import json
import sys
from collections.abc import Sequence
from typing import Any

from . import __version__, datasets
from ._jit.events import announce, on_first_compile
from ._tools import demo, workloads
from .ella import ELLA
from .profiling import profile

_SHAPE = {"tasks": 1000, "rows": 50, "features": 12}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("ellafast", description="Lifelong learning in microseconds per task.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    showing = commands.add_parser("demo", help="learn a stream of tasks, and show accuracy and time per task")
    showing.add_argument("--data", choices=demo.DATA_SETS, default="synthetic")
    timing = commands.add_parser("profile", help="show where the time of each task or event goes")
    timing.add_argument("--data", choices=demo.DATA_SETS, help="a built-in set, in place of a shape")
    for name, default in _SHAPE.items():
        timing.add_argument(f"--{name}", type=int, help=f"of the shape (default {default})")
    timing.add_argument("--learner", choices=("linear", "logistic"), help="of the shape (default linear)")
    timing.add_argument("--model", choices=("ella", "estimator"), default="ella")
    own = timing.add_argument_group("for an estimator, which each of these implies")
    own.add_argument("--events", action="store_true", help="fit the earlier rows, and time the later ones singly")
    own.add_argument("--groupings", type=int, default=0, metavar="N", help="add so many groupings to the data")
    own.add_argument("--trees", action="store_true", help="add a bend to the data, and set nonlinear=True")
    own.add_argument("--time", action="store_true", help="take each task's rows as steps in time")
    timing.add_argument("--k", type=int, help="components; for an estimator, the most")
    timing.add_argument("--solver", choices=("auto", "cholesky", "cg", "eigen"), default="auto", help="for ELLA")
    timing.add_argument(
        "--json", nargs="?", const="-", metavar="FILE", help="write JSON, by default to standard output"
    )
    timing.add_argument("--plot", nargs="?", const="profile.png", metavar="FILE", help="draw it (default profile.png)")
    commands.add_parser("compile", help="fill the kernel cache, so that no later call compiles")
    return parser


def _profile(options: argparse.Namespace) -> None:
    if options.plot:
        from . import plot
        from ._tools import figures
    given = {name: value for name in (*_SHAPE, "learner") if (value := getattr(options, name)) is not None}
    settings = {"solver": options.solver} | ({} if options.k is None else {"k": options.k})
    model: Any
    if options.data:
        if given:
            raise ValueError(f"--{next(iter(given))} describes a shape, so it cannot go with --data")
        data, model = demo.load_standardised(options.data), demo.tuned_ella(options.data, **settings)
    else:
        model = ELLA(settings.pop("k", 6), mu=1e-3, learner=options.learner or "linear", **settings)
        kind = "classification" if model.learner == "logistic" else "regression"
        tasks, rows, features = (given.get(name, default) for name, default in _SHAPE.items())
        data = datasets.make_synthetic(tasks, rows, features, model.k, kind=kind, random_state=0)
    if options.model == "estimator" or options.events or options.groupings or options.trees or options.time:
        from .estimators import ELLAClassifier, ELLARegressor

        model = (ELLAClassifier if model.learner == "logistic" else ELLARegressor)(max_components=options.k or 10)
        data = workloads.with_terms(model, data, options.groupings, options.trees, options.time)
        data = workloads.later_events(model, data) if options.events else data
    report = profile(model, *data, events=options.events)
    print(json.dumps(report.to_dict()) if options.json == "-" else report)
    if options.json not in (None, "-"):
        with open(options.json, "w", encoding="utf-8") as file:
            json.dump(report.to_dict(), file)
    if options.plot:
        figures.save_figure(plot.profile(report).figure, options.plot)
        print(f"Wrote {options.plot}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        with on_first_compile(announce):
            if options.command == "demo":
                demo.run(options.data)
            elif options.command == "compile":
                from ._tools import compiling

                compiling.run()
            else:
                _profile(options)
    except (ImportError, MemoryError, OSError, ValueError) as error:
        print(f"ellafast: {error}", file=sys.stderr)
        return 1
    return 0
