"""Writing an ONNX graph as arithmetic on arrays. Python's floats become doubles and its integers int64."""

import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._runtime.imports import of_extra

ML = "ai.onnx.ml"
_OPSETS, _IR_VERSION = {"": 18, ML: 4}, 9  # the oldest that can look up a double
_ROWS = "rows"


def library() -> Any:
    return of_extra("onnx", "onnx", "to_onnx()")


def _passes_for(neutral: float, constant: Any) -> bool:
    """onnxruntime drops x + c and x * c if c is neutral once it is rounded to single precision."""
    if isinstance(constant, Value) or np.size(constant) != 1:
        return False
    number = np.asarray(constant).item()
    return number != neutral and abs(number) < 2 and bool(np.float32(number) == neutral)


class Value:
    """A tensor in a graph. Its first axis is the rows."""

    __array_ufunc__ = None  # so that NumPy leaves `array - value` to us

    def __init__(self, graph: "Graph", name: str) -> None:
        self.graph, self.name = graph, name

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.op(kind, self, *others, **attributes)

    def __add__(self, other: Any) -> "Value":
        return self.op("Sum" if _passes_for(0.0, other) else "Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self + -other if _passes_for(0.0, other) else self.op("Sub", other)

    def __rsub__(self, other: Any) -> "Value":
        return self.graph.op("Sub", other, self)

    def __mul__(self, other: Any) -> "Value":
        return self * (2 * other) * 0.5 if _passes_for(1.0, other) else self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.op("Div", other)

    def __neg__(self) -> "Value":
        return self.op("Neg")

    def __lt__(self, other: Any) -> "Value":
        return self.op("Less", other)

    def __gt__(self, other: Any) -> "Value":
        return self.op("Greater", other)

    def __ge__(self, other: Any) -> "Value":
        return self.op("GreaterOrEqual", other)

    def __and__(self, other: "Value") -> "Value":
        return self.op("And", other)

    def __invert__(self) -> "Value":
        return self.op("Not")

    def equals(self, other: Any) -> "Value":
        return self.op("Equal", other)

    def where(self, if_true: Any, if_false: Any) -> "Value":
        return self.op("Where", if_true, if_false)

    def cast(self, dtype: Any) -> "Value":
        return self.op("Cast", to=self.graph.type_of(dtype))

    def clip(self, low: float, high: float) -> "Value":
        return self.op("Clip", float(low), float(high))

    def expand(self, *axes: int) -> "Value":
        """With new axes of length one."""
        return self.op("Unsqueeze", axes)

    def sum(self, axis: int) -> "Value":
        """Counted from the front: with no rows, older releases of onnxruntime misread a negative axis."""
        return self.op("ReduceSum", [axis], keepdims=0)

    def part(self, start: int, stop: int) -> "Value":
        """Of the last axis."""
        return self.op("Slice", [start], [stop], [-1])

    def pick(self, table: Any) -> "Value":
        """The rows of a table at these positions. As in NumPy, -1 is the last."""
        return self.graph.op("Gather", table, self)


class Graph:
    def __init__(self, input_names: Iterable[str]) -> None:
        self._onnx, self._checks = library(), list[Value]()
        self._model = self._onnx.ModelProto(ir_version=_IR_VERSION, producer_name="ellafast")
        self._graph, self._small = self._model.graph, dict[tuple[Any, ...], Value]()
        self._graph.name = "ellafast"
        for domain, version in _OPSETS.items():
            self._model.opset_import.add(domain=domain, version=version)
        taken = set(input_names)
        self._names = (name for count in itertools.count() if (name := f"_{count}") not in taken)

    def type_of(self, dtype: Any) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def _fill(self, tensor: Any, array: np.ndarray) -> None:
        """In place, since tables may be large. Text is an array of objects, which keeps its trailing NULs."""
        tensor.data_type = self.type_of(array.dtype)
        tensor.dims.extend(array.shape)
        if array.dtype == object:
            tensor.string_data.extend(text.encode() for text in array.flat)
        else:
            tensor.raw_data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()

    def constant(self, given: Any) -> Value:
        array = np.asarray(given)
        array = array.astype(np.int64, copy=False) if array.dtype.kind == "i" else array
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= 2 and array.dtype != object else None
        if key in self._small:
            return self._small[key]
        value = Value(self, next(self._names))
        self._fill(self._graph.initializer.add(name=value.name), array)
        return self._small.setdefault(key, value) if key else value

    def op(self, kind: str, *inputs: Any, domain: str = "", title: str = "", **attributes: Any) -> Value:
        names = [(given if isinstance(given, Value) else self.constant(given)).name for given in inputs]
        node = self._graph.node.add(op_type=kind, domain=domain, input=names, output=[next(self._names)], name=title)
        kinds = self._onnx.AttributeProto
        for name, given in attributes.items():
            if name.endswith("_tensor"):
                self._fill(node.attribute.add(name=name, type=kinds.TENSOR).t, given)
            elif not isinstance(given, np.ndarray):
                node.attribute.append(self._onnx.helper.make_attribute(name, given))
            else:
                field = {"i": "ints", "f": "floats", "S": "strings"}[given.dtype.kind]
                getattr(node.attribute.add(name=name, type=getattr(kinds, field.upper())), field).extend(given.tolist())
        return Value(self, node.output[0])

    def beside(self, blocks: Sequence[Value]) -> Value:
        return self.op("Concat", *blocks, axis=1)

    def each_row(self, constant: Any) -> Value:
        return self.op("Expand", constant, self.op("Shape", Value(self, self._graph.input[0].name)))

    def input(self, name: str, dtype: Any) -> Value:
        self._graph.input.append(self._onnx.helper.make_tensor_value_info(name, self.type_of(dtype), [_ROWS]))
        return Value(self, name)

    def require(self, holds: Value, otherwise: str) -> None:
        """A graph cannot raise. But a look-up out of bounds fails the run, with the name of its node in the error."""
        self._checks.append(self.op("Gather", [0.0], (~holds).cast(np.int64), title=otherwise))

    def checked(self, scores: Value) -> Value:
        """The same (rows, linear models), which now depend on all that is required."""
        return scores + self.op("Sum", *self._checks).expand(1) if self._checks else scores

    def output(self, name: str, value: Value, dtype: Any, *shape: int) -> None:
        self._graph.node.add(op_type="Identity", input=[value.name], output=[name])
        self._graph.output.append(self._onnx.helper.make_tensor_value_info(name, self.type_of(dtype), [_ROWS, *shape]))

    def note(self, key: str, value: Any) -> None:
        self._model.metadata_props.add(key=key, value=json.dumps(value))

    def finished(self) -> Any:
        """The `ModelProto`, less what no output needs, of which runtimes would warn."""
        needed = {output.name for output in self._graph.output}
        for at in reversed(range(len(nodes := self._graph.node))):
            if nodes[at].output[0] in needed:
                needed.update(nodes[at].input)
            else:
                del nodes[at]
        for at in reversed(range(len(constants := self._graph.initializer))):
            if constants[at].name not in needed:
                del constants[at]
        return self._model
