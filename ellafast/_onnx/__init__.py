"""An estimator as an ONNX graph. `export.py` puts the parts together, and only `graph.py` knows the library."""
