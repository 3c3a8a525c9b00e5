"""The names in and around an ONNX file."""

from collections.abc import Collection

FORMAT, SUFFIX = "onnx", ".onnx"
LABELS_KEY, PREPARATION_KEY = "labels", "preparation"


def output_name(key: str, inputs: Collection[str]) -> str:
    """ONNX has one set of names for inputs and outputs."""
    return f"{key}_output" if key in inputs else key
