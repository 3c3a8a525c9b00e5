"""Hands large constants to ONNX Runtime past protobuf, which would copy them twice and stops at 2 GB."""

from __future__ import annotations

import numpy as np
import onnx

from modelport.graph.dtypes import Array
from modelport.steps.serializer import element_type

_LEAST_SHARED_BYTES, _MOST_BYTES_OF_SIZES = 1 << 14, 1 << 24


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
