"""Results on panels, kept in build/, so that ours can be measured again without the rivals' packages or minutes."""

import importlib.util
import json
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import panels
from .measure import ROOT, SMALL
from .panels import Panel
from .report import Page, markdown_table
from .results import chosen

Result = dict[str, Any]  # "loss", and perhaps "seconds" and "setting"; empty if there is none
Results = dict[str, dict[str, Result]]  # by panel and method


class Skipped(Exception):
    """A method cannot be measured here."""


class Method(NamedTuple):
    title: str
    measure: Callable[[Panel], Result]
    module: str = "ellafast"


def best_of(losses: dict[str, float]) -> Result:
    best = list(losses)[np.nanargmin(list(losses.values()))]
    return {"loss": losses[best], "setting": best}


def _measured(method: Method, panel: Panel) -> Result:
    if importlib.util.find_spec(method.module) is None:
        raise Skipped(f"it needs {method.module}, of the extra `rivals`")
    with warnings.catch_warnings():
        if method.module != "ellafast":
            warnings.simplefilter("ignore")
        return method.measure(panel)


def collect(
    figure: str, names: Sequence[str], methods: dict[str, Method], only: Collection[str], reuse: bool
) -> Results:
    """`only` names panels, methods or both, and `ellafast` stands for all of ours. The rest come from earlier runs."""
    wanted = chosen(only, names, methods)[0]
    sets = [panels.synthetic(10, 40, 2)] if SMALL else [panel for name in names if (panel := panels.load(name))]
    if not SMALL and len(sets) < len(names):
        print(f"{figure}: skipped {len(names) - len(sets)} panels that are not in $ELLAFAST_DATA/panels", flush=True)
    keys = [
        key for key, method in methods.items() if key in only or (method.module == "ellafast" and "ellafast" in only)
    ]
    keys = keys or list(methods)
    folder, results = ROOT / "build" / (f"smoke/{figure}" if SMALL else figure), {panel.name: {} for panel in sets}
    folder.mkdir(parents=True, exist_ok=True)
    for panel in sets:
        for key, method in methods.items():
            path = folder / f"{panel.name}.{key}.json"
            if (SMALL or panel.name in wanted) and key in keys and not (reuse and path.is_file()):
                try:
                    path.write_text(text := json.dumps(_measured(method, panel)), encoding="utf-8")
                except Skipped as reason:
                    text = f"skipped: {reason}"
                    if method.module == "ellafast":
                        path.unlink(missing_ok=True)  # an earlier result would be that of other code
                print(panel.name, key, text, flush=True)
            results[panel.name][key] = json.loads(path.read_text(encoding="utf-8")) if path.is_file() else {}
    return results if SMALL else {name: results.get(name, {key: {} for key in methods}) for name in names}


def loss_cells(found: dict[str, Result]) -> list[str]:
    """With the least in bold."""
    best, cells = min((result["loss"] for result in found.values() if result), default=None), []
    for result in found.values():
        loss = f"{result['loss']:#.4g}" if result else "not run"
        cell = f"**{loss}**" if result and result["loss"] == best else loss
        cells.append(f"{cell} ({result['setting']})" if "setting" in result else cell)
    return cells


def show(page: Page, results: Results, name: str, header: list[str], rows: list[list[str]], note: str) -> None:
    """A table with gaps is only printed, so that it never replaces a whole one in the docs."""
    if all(all(found.values()) for found in results.values()):
        page.table("forecasting.md", name, header, rows, note)
    else:
        print(f"{markdown_table(header, rows)}\n\nNot published, since some results are missing.\n", flush=True)
