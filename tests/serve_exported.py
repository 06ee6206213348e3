"""`python serve_exported.py folder` checks the graphs that `tests.exported` wrote there, with no ellafast."""

import importlib.util
import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime


def session_of(graph):
    onnx.checker.check_model(graph, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(graph.SerializeToString(), options, providers=["CPUExecutionProvider"])


def assert_same(outputs, expected):
    np.testing.assert_allclose(outputs[-1], expected[-1], rtol=1e-10, atol=1e-12 * np.abs(expected[-1]).mean())
    assert [own.tolist() for own in outputs[:-1]] == [list(own) for own in expected[:-1]]


if __name__ == "__main__":
    assert not any(map(importlib.util.find_spec, ("ellafast", "numba", "lightgbm")))
    files = sorted(Path(sys.argv[1]).glob("*.onnx"))
    assert files
    for file in files:
        session, case = session_of(onnx.load(file)), json.loads(file.with_suffix(".json").read_text())
        inputs = {name: np.array(values, dtype) for name, (dtype, values) in case["inputs"].items()}
        assert_same(session.run(None, inputs), case["outputs"])
    print(f"{len(files)} graphs give the same predictions.")
