"""From a graph to results: lower, tune, split around NumPy ops, and run on ONNX Runtime."""
