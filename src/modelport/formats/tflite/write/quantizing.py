"""Stores the large weights of a subgraph in fewer bits. A DEQUANTIZE restores each, so the arithmetic stays float32."""

from __future__ import annotations

import numpy as np

from modelport.formats.tflite.write.subgraph import LiteOperator, LiteSubgraph, LiteTensor
from modelport.graph.dtypes import FLOAT32, INT8, INT64
from modelport.graph.quantization import QuantParams

KINDS = ("float16", "int8")
_LEAST_FOR_INT8 = 1024
"""A smaller kernel saves little, and each of its few numbers matters more."""
_WEIGHTS = {
    "BATCH_MATMUL": (1, -1),
    "CONV_2D": (1, 0),
    "CONV_3D": (1, -1),
    "DEPTHWISE_CONV_2D": (1, -1),
    "FULLY_CONNECTED": (1, 0),
    "GATHER": (0, 0),
    "TRANSPOSE_CONV": (1, 0),
}
"""The input of each op that is a kernel or an embedding, and the axis along which each channel gets its own scale."""


def quantize_weights(subgraph: LiteSubgraph, kind: str) -> None:
    restored: dict[tuple[LiteTensor, int], LiteTensor] = {}
    operators = []
    for operator in subgraph.operators:
        place, axis = _WEIGHTS.get(operator.builtin, (None, 0))
        if place is not None and (weight := operator.inputs[place]):
            if (weight, axis) not in restored and (stored := _stored(weight, kind, axis, operator.builtin == "GATHER")):
                restored[weight, axis] = LiteTensor(f"{weight.name}/restored", FLOAT32, weight.shape)
                operators.append(LiteOperator("DEQUANTIZE", [stored], [restored[weight, axis]]))
            operator.inputs[place] = restored.get((weight, axis), weight)
        operators.append(operator)
    subgraph.operators = operators


def _stored(weight: LiteTensor, kind: str, axis: int, is_table: bool) -> LiteTensor | None:
    values = weight.const
    if values is None or values.dtype != FLOAT32 or values.ndim < 2 or not values.size:
        return None
    if values.size < _LEAST_FOR_INT8 and (kind == "int8" or is_table):  # A small table may hold anchors or ids.
        return None
    axis %= values.ndim
    largest = np.abs(values).max(tuple(other for other in range(values.ndim) if other != axis))
    if not largest.max() <= np.finfo(np.float16 if kind == "float16" else FLOAT32).max:
        return None
    if kind == "float16":
        return LiteTensor.of(weight.name, values.astype(np.float16))
    scale = np.maximum(largest / FLOAT32.type(127), np.finfo(FLOAT32).tiny)
    params = QuantParams(scale, np.zeros(scale.shape, INT64), axis)
    return LiteTensor(weight.name, INT8, values.shape, params.quantize(values, INT8), params)
