"""Hands large constants to ONNX Runtime past protobuf, which would copy them twice and stops at 2 GB."""

from __future__ import annotations

import numpy as np
import onnx

from modelport.graph.dtypes import Array
from modelport.steps.serializer import element_type

_LEAST_SHARED_BYTES, _MOST_BYTES_OF_SIZES = 1 << 14, 1 << 24
_LARGE_MODEL_BYTES, _MOST_COPIED_BYTES = 1 << 29, 1 << 27


def shared_tensor(name: str, array: Array, weights: dict[str, Array]) -> onnx.TensorProto | None:
    """Add a large array to a `SessionSpec`'s `weights`, and return the initializer that refers to it."""
    # Shape inference cannot read a shared array, and these may be the sizes of a Split.
    may_be_sizes = array.ndim == 1 and array.dtype == np.int64 and array.nbytes < _MOST_BYTES_OF_SIZES
    if array.nbytes < _LEAST_SHARED_BYTES or array.dtype.kind not in "biuf" or may_be_sizes:
        return None
    weights[name] = np.require(array, requirements=["C", "A"])
    tensor = onnx.TensorProto(name=name, data_type=element_type(array.dtype), dims=array.shape)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="in-memory")
    return tensor


def as_inputs(model: onnx.ModelProto, weights: dict[str, Array]) -> dict[str, Array]:
    """Make inputs of a large model's largest weights, and take those out of `weights`.

    ONNX Runtime copies every initializer, but reads an input where it is. It must then pack a matrix in each run.
    """
    fed: dict[str, Array] = {}
    if (copied := sum(array.nbytes for array in weights.values())) <= _LARGE_MODEL_BYTES:
        return fed
    graph = model.graph
    for tensor in sorted((t for t in graph.initializer if t.name in weights), key=lambda t: -weights[t.name].nbytes):
        if copied > _MOST_COPIED_BYTES:
            fed[tensor.name] = weights.pop(tensor.name)
            copied -= fed[tensor.name].nbytes
            graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, list(tensor.dims)))
            graph.initializer.remove(tensor)
    return fed
