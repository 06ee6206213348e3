"""Pickles of the baselines from the release of format 1, which name private classes that have since moved."""

import sys
import types
from typing import Any

from .._ella.settings import Settings
from .._input.schema import Schema
from .._store.index import TaskIndex


class OldObject:
    """Takes the fields of any old class."""


def upgrade_fit(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of a `Fit`, from those of an old one."""
    columns, kept = (
        fields["columns"],
        {name: value for name, value in fields.items() if name not in ("columns", "store")},
    )
    return kept | {"schema": Schema(columns.count, columns.names), "index": TaskIndex(fields["index"].ids)}


# Pickle imports this package for the model's own class before it looks for any of these.
_MOVED: dict[str, dict[str, type]] = {
    "_engine": {},
    "_engine.settings": {"Settings": Settings},
    "_columns": {"Columns": OldObject},
    "_index": {"TaskIndex": OldObject},
    "_tasks": {"TaskStore": OldObject},
    "_table": {"Table": OldObject},
}
for _name, _classes in _MOVED.items():
    vars(sys.modules.setdefault(f"ellafast.{_name}", types.ModuleType(f"ellafast.{_name}"))).update(_classes)
