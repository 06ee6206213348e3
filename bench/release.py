"""An earlier release beside the checkout, in processes that take turns."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from .measure import ROOT, SMALL

RELEASE = "0277373"
_SERVE = """
import sys, warnings
sys.path += [{root!r}]
warnings.simplefilter("ignore")
import {module} as module
for line in sys.stdin:
    print(eval(line, vars(module)), flush=True)
"""


def unpacked() -> Path:
    """A folder with that commit's package. A smoke run, which may lack the history, gets the checkout."""
    folder = ROOT / "build" / RELEASE
    if not (SMALL or folder.is_dir()):
        archive = subprocess.run(["git", "archive", RELEASE, "ellafast"], cwd=ROOT, stdout=subprocess.PIPE, check=True)
        folder.mkdir(parents=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return ROOT if SMALL else folder


@contextlib.contextmanager
def serving(module: str, package: Path) -> Iterator[Callable[[str], float]]:
    """A function that evaluates an expression in a benchmark's module, with ellafast from that folder."""
    command = [sys.executable, "-P", "-c", _SERVE.format(root=str(ROOT), module=module)]
    environment = os.environ | {"PYTHONPATH": str(package)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment) as child:

        def evaluate(expression: str) -> float:
            print(expression, file=child.stdin, flush=True)
            return float(child.stdout.readline())

        yield evaluate
