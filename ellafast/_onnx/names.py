"""What a graph's inputs are called: as their columns are, where ONNX allows it."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

_UNFIT = re.compile("[\0\ud800-\udfff]")  # a runtime's C interface ends a name at NUL, and protobuf needs UTF-8


def input_names(columns: Sequence[Any], outputs: Iterable[str]) -> list[str]:
    """A name that is empty or taken gains underscores. Those that can stay as they are have the first choice."""
    names, taken = [_UNFIT.sub("_", str(column)) for column in columns], {"", *outputs}
    must_change = [
        not isinstance(column, str) or name != column or name in taken for name, column in zip(names, columns)
    ]
    for at in sorted(range(len(names)), key=must_change.__getitem__):
        while names[at] in taken:
            names[at] += "_"
        taken.add(names[at])
    return names
