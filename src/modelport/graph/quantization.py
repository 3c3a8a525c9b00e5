"""Affine quantization, in which the integer `q` stands for `scale * (q - zero_point)`.

TensorFlow has no usable ops for it. So a graph spells it in plain arithmetic, which every writer can store, and names
the op that does the same on integer kernels as its `EQUIVALENT_ATTR`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from modelport.graph.building.builder import GraphBuilder, Tensor
from modelport.graph.dtypes import FLOAT32, INT32, Array, DType
from modelport.graph.ir import EQUIVALENT_ATTR, Function, FunctionRef, Graph

QUANTIZE_OP, DEQUANTIZE_OP, STORED_OP = "_Quantize", "_Dequantize", "_StoredLevels"
_QUANTIZER, _DEQUANTIZER = "quantize_to_", "dequantize_from_"


@dataclass(frozen=True, eq=False)
class QuantParams:
    """A float32 scale and an integer zero point: scalars, or with `axis`, vectors that lie along it."""

    scale: Array
    zero_point: Array
    axis: int | None = None

    def along(self, rank: int) -> tuple[Array, Array]:
        """Return the scale and the zero point, shaped to broadcast against a tensor of this rank."""
        shape = () if self.axis is None else (-1, *[1] * (rank - self.axis - 1))
        return self.scale.reshape(shape), self.zero_point.reshape(shape)

    def dequantize(self, levels: Array) -> Array:
        scale, zero_point = self.along(levels.ndim)
        with np.errstate(over="ignore"):
            return np.asarray((levels.astype(FLOAT32) - zero_point.astype(FLOAT32)) * scale)

    def quantize(self, values: Array, dtype: DType) -> Array:
        scale, zero_point = self.along(values.ndim)
        with np.errstate(all="ignore"):
            levels = np.rint(np.nan_to_num(values / scale)) + zero_point.astype(FLOAT32)
            return np.asarray(np.clip(levels, np.iinfo(dtype).min, np.iinfo(dtype).max)).astype(dtype)


class Quantizer:
    """Adds the conversions between real numbers and levels to a graph. Each kind is one function, called many times."""

    def __init__(self, builder: GraphBuilder) -> None:
        self._builder = builder
        self._functions: dict[str, FunctionRef] = {}

    def quantize(self, x: Tensor, params: QuantParams, dtype: DType, rank: int) -> Tensor:
        def body(x: Tensor, scale: Tensor, zero_point: Tensor) -> list[Tensor]:
            levels = self._builder.one("Round", x / scale) + zero_point.cast(FLOAT32)
            low, high = float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)
            return [self._builder.one("Minimum", self._builder.one("Maximum", levels, low), high).cast(dtype)]

        return self._call(
            f"{_QUANTIZER}{dtype}", body, FunctionRef(QUANTIZE_OP, {"dtype": dtype}), x, params, dtype, rank
        )

    def dequantize(self, x: Tensor, params: QuantParams, rank: int) -> Tensor:
        def body(x: Tensor, scale: Tensor, zero_point: Tensor) -> list[Tensor]:
            return [(x.cast(FLOAT32) - zero_point.cast(FLOAT32)) * scale]

        return self._call(f"{_DEQUANTIZER}{x.dtype}", body, FunctionRef(DEQUANTIZE_OP), x, params, FLOAT32, rank)

    def stored(self, constant: Tensor, params: QuantParams, dtype: DType) -> Tensor:
        """Return a float32 constant, marked as having been dequantized from 8-bit levels."""
        marks: dict[str, Any] = {EQUIVALENT_ATTR: FunctionRef(STORED_OP, {"params": params, "dtype": dtype})}
        return self._builder.with_shape(self._builder.one("Identity", constant, **marks), constant.shape)

    def _call(
        self, name: str, body: Any, equivalent: FunctionRef, x: Tensor, params: QuantParams, result: DType, rank: int
    ) -> Tensor:
        builder = self._builder
        scale, zero_point = params.along(rank)
        arguments = [x, builder.constant(scale), builder.constant(zero_point.astype(INT32))]
        if name not in self._functions:
            self._functions[name] = builder.function(name, arguments, body)
        has_kernel = params.axis is None and 1 in (x.dtype.itemsize, result.itemsize)
        marks: dict[str, Any] = {EQUIVALENT_ATTR: equivalent} if has_kernel else {}
        return builder.one("PartitionedCall", arguments, Tout=[result], f=self._functions[name], **marks)


def is_conversion(function: Function) -> bool:
    """Whether a `Quantizer` made it."""
    return function.name.startswith((_QUANTIZER, _DEQUANTIZER))


def rounds_activations(graph: Graph) -> bool:
    """Whether the graph quantizes what it computes. A last bit then decides a whole step, so runtimes differ."""
    return any(name.startswith(_QUANTIZER) for name in graph.functions)
