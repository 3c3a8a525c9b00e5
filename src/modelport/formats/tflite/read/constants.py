"""Turns constant tensors into weights, which are decoded when they are used."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from modelport.formats.tflite.read.container import OperatorEntry, SubgraphEntry
from modelport.formats.tflite.read.tensors import TensorEntry, dequantized_in_blocks
from modelport.graph.building.names import Names
from modelport.graph.dtypes import FLOAT32, INT8, UINT8, Array, is_float
from modelport.graph.quantization import QuantParams
from modelport.graph.weights import Weight

_MOST_INLINE_ELEMENTS = 64
_DATA_KERNEL_BIAS = {
    "CONV_2D": (0, 1, 2),
    "DEPTHWISE_CONV_2D": (0, 1, 2),
    "FULLY_CONNECTED": (0, 1, 2),
    "TRANSPOSE_CONV": (2, 1, 3),
}
_HYBRID_SUFFIXES = ("CONV_2D", "EMBEDDING_LOOKUP", "FULLY_CONNECTED", "LSTM", "RNN", "SVDF")


def inputs_as_read(operator: OperatorEntry) -> list[TensorEntry | None]:
    """Return the operator's inputs as LiteRT's kernels take them, where that is not what their entries say."""
    inputs = list(operator.inputs)
    if operator.is_custom:
        return inputs
    if operator.name.endswith(_HYBRID_SUFFIXES) and operator.outputs and operator.outputs[0].dtype == FLOAT32:
        inputs = [tensor and _as_signed(tensor) for tensor in inputs]
    places = _DATA_KERNEL_BIAS.get(operator.name)
    if places and len(inputs) > places[2]:
        data, kernel, bias = (inputs[place] for place in places)
        if data and kernel and bias and data.params and kernel.params and bias.dtype.kind == "i":
            # A bias is added to integer sums, so it has their scale.
            scale = np.asarray(data.params.scale.reshape(-1)[0] * kernel.params.scale)
            if scale.shape in ((), bias.sizes):
                params = QuantParams(scale, np.zeros(scale.shape, bias.dtype), 0 if scale.ndim else None)
                inputs[places[2]] = replace(bias, params=params)
    return inputs


def _as_signed(tensor: TensorEntry) -> TensorEntry:
    """Before the format had int8, the signed weights of a float op were labelled uint8."""
    if tensor.record["type"] != "UINT8" or tensor.dtype != UINT8 or tensor.params is None or tensor.data is None:
        return tensor
    return replace(tensor, dtype=INT8, params=replace(tensor.params, zero_point=0 * tensor.params.zero_point))


class Constants:
    """The weights of one model. Small integer tensors, such as shapes and axes, stay plain arrays."""

    def __init__(self, subgraphs: Sequence[SubgraphEntry]) -> None:
        self.weights: dict[str, Weight] = {}
        self._siblings = {id(t.record): subgraph.tensors for subgraph in subgraphs for t in subgraph.tensors}
        self._names = Names()
        self._known: dict[tuple[object, ...], Weight | Array] = {}

    def stored(self, tensor: TensorEntry) -> Weight | Array:
        """Return the contents in the tensor's own dtype."""
        is_small = math.prod(tensor.sizes) <= _MOST_INLINE_ELEMENTS and not (is_float(tensor.dtype) and tensor.sizes)
        return tensor.stored() if is_small else self.as_weight(tensor)

    def as_weight(self, tensor: TensorEntry) -> Weight:
        return self._weight(tensor, tensor.dtype, tensor.stored, None)

    def real(self, tensor: TensorEntry, *, with_wide: bool) -> Weight | Array:
        """Return the numbers that the contents stand for. `with_wide` takes a scale on int32 or int64 at its word."""
        quantization, kind = tensor.record["quantization"], tensor.record["type"].lower()
        if quantization and quantization["details_type"] != "NONE":
            load = partial(dequantized_in_blocks, tensor, self._siblings[id(tensor.record)])
            return self._weight(tensor, FLOAT32, load, kind)
        if (params := tensor.params) and (tensor.is_quantized or with_wide):
            return self._weight(tensor, FLOAT32, lambda: params.dequantize(tensor.stored()), kind)
        if tensor.is_narrow_float:
            return self._weight(tensor, FLOAT32, lambda: tensor.stored().astype(FLOAT32), kind)
        return self.stored(tensor)

    def _weight(self, tensor: TensorEntry, dtype: np.dtype, load: Callable[[], Array], kind: str | None) -> Weight:
        assert tensor.data is not None
        key = (id(tensor.record), tensor.dtype, dtype, tensor.params and tensor.params.scale.tobytes())
        if not isinstance(weight := self._known.get(key), Weight):
            kind = f"sparse {kind or tensor.dtype}" if tensor.record["sparsity"] else kind
            name = self._names.fresh(tensor.name or "weight")
            weight = Weight(name, dtype, tensor.sizes, load, tensor.data.size, kind)
            self._known[key] = self.weights[name] = weight
        return weight
