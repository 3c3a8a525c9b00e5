"""What op functions are handed: `emit` and `host` (see emitter.py), and the idioms that many ops share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from modelport.errors import InputError
from modelport.graph.dtypes import INT64, STRING, Array, DType
from modelport.graph.ir import Node
from modelport.limits import Limits
from modelport.lowering.context import LoweringContext
from modelport.lowering.registry import apply
from modelport.steps.backend import Backend
from modelport.steps.emitter import Emitter, enforce_size
from modelport.steps.values import Complex, Operand, Value

END = np.iinfo(np.int64).max
"""As the end of a slice: through the last element."""

Sizes = Value | Sequence[int | Value]
"""A vector, or its elements, which may be scalar values."""


class Builder(Emitter):
    def __init__(self, limits: Limits, backend: Backend, lowering: LoweringContext) -> None:
        super().__init__(limits, backend)
        self.lowering = lowering
        self.node = Node("", "")
        """The node that is being lowered."""
        self.meanings: dict[Value, tuple[str, Value]] = {}
        """For a result of many steps that a later op may want to recognise: its TensorFlow op and argument."""

    def release(self) -> None:
        super().release()
        self.meanings.clear()

    def op(self, op: str, *inputs: Any, **attrs: Any) -> Any:
        """Another TensorFlow op, given as its function takes it, with default attributes filled in."""
        return apply(self, op, inputs, attrs)

    def tensor(self, array: Array) -> Value | Complex:
        """A constant of any dtype."""
        if array.dtype.kind == "c":
            return Complex(self.const(array.real), self.const(array.imag))
        return self.const(array)

    def shape(self, x: Value) -> Value:
        """As int64."""
        if x.static_shape is not None:
            return self.const(x.static_shape, INT64)
        shape = self.emit("Shape", x)
        return shape if x.shape is None else self.partly_known(shape, x.shape)

    def dim(self, x: Value, axis: int) -> Value:
        """One dimension, as an int64 scalar."""
        size = None if x.shape is None else x.shape[self.axis(axis, x.rank)]
        return self.emit("Gather", self.shape(x), axis) if size is None else self.const(size, INT64)

    def size(self, x: Value) -> Value:
        return self.emit("Size", x) if x.size is None else self.const(x.size, INT64)

    @staticmethod
    def axis(axis: int, rank: int) -> int:
        """`axis` counted from the front."""
        if not -rank <= axis < rank:
            raise InputError(f"axis {axis} is outside a tensor of rank {rank}")
        return int(axis) % rank

    def vector(self, elements: Sizes) -> Value:
        """An int64 vector, from numbers, scalars and shorter vectors."""
        if not isinstance(elements, Value) and not any(isinstance(element, Value) for element in elements):
            return self.const(elements, INT64)
        parts = [self.const(e, INT64) for e in ([elements] if isinstance(elements, Value) else elements)]
        flat = [part if part.shape is not None and part.rank == 1 else self.flatten(part) for part in parts]
        return self.concat([self.cast(part, INT64) for part in flat], 0)

    def reshape(self, x: Value, shape: Sizes) -> Value:
        """As in TensorFlow: -1 is inferred, and 0 is an empty dimension."""
        target = self.vector(shape)
        if target.const is not None and x.shape is not None and target.const.shape == (x.rank,):
            # Where all other sizes stay as they are, so does the one that is inferred.
            changed = [new for old, new in zip(x.shape, target.const.tolist(), strict=True) if old != new]
            if not changed or (changed == [-1] and 0 not in x.shape):
                return x
        return self.emit("Reshape", x, target, allowzero=1)

    def flatten(self, x: Value) -> Value:
        return self.emit("Reshape", x, self.const([-1]), allowzero=1)

    def transpose(self, x: Value, permutation: Sequence[int]) -> Value:
        order = [int(axis) for axis in permutation]
        return x if order == list(range(len(order))) else self.emit("Transpose", x, perm=order)

    def unsqueeze(self, x: Value, *axes: int) -> Value:
        return self.emit("Unsqueeze", x, self.const(axes, INT64)) if axes else x

    def squeeze(self, x: Value, *axes: int) -> Value:
        return self.emit("Squeeze", x, self.const(axes, INT64)) if axes else x

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return parts[0] if len(parts) == 1 else self.emit("Concat", *parts, axis=axis)

    def slice(self, x: Value, axis: int, start: int | Value, stop: int | Value = END, stride: int = 1) -> Value:
        bounds = self.vector([start]), self.vector([stop]), self.vector([axis])
        return self.emit("Slice", x, *bounds, None if stride == 1 else self.vector([stride]))

    def expand(self, x: Value, shape: Sizes) -> Value:
        return self.emit("Expand", x, self.vector(shape))

    def full(self, shape: Sizes, fill: Operand, dtype: DType) -> Value:
        return self.expand(self.const(fill, dtype), shape)

    def zeros(self, shape: Sizes, dtype: DType) -> Value:
        return self.full(shape, b"" if dtype == STRING else 0, dtype)

    def arange(self, count: int | Value) -> Value:
        """0, 1, ... below `count`, as int64."""
        if isinstance(count, int):
            enforce_size(self.limits, count, INT64)
        stop = self.cast(self.const(count, INT64), INT64)
        if isinstance(count, int) and self.folding_budget.take(count * INT64.itemsize):
            return self.const(np.arange(count, dtype=INT64))
        return self.emit("Range", 0, stop, 1)

    def where(self, condition: Value, x: Operand, y: Operand) -> Value:
        return self.emit("Where", condition, x, y)

    def equal(self, x: Operand, y: Operand) -> Value:
        return self.emit("Equal", x, y)

    def minimum(self, x: Operand, y: Operand) -> Value:
        return self.emit("Min", x, y)

    def maximum(self, x: Operand, y: Operand) -> Value:
        return self.emit("Max", x, y)
