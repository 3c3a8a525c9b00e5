"""TensorFlow's own quantized tensors, whose range of real numbers travels beside them as two scalars.

While lowering they are plain integers. TensorFlow converts them in two ways, with float32 for whole tensors and with
float64 for single numbers. A last bit decides a whole level, so each op uses the same as its kernel does.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from modelport.graph.dtypes import FLOAT32, FLOAT64, INT64, DType
from modelport.lowering.builder import Builder
from modelport.lowering.helpers.numerics import rounded
from modelport.steps.values import Value

_HIGHEST_INT32_FLOAT = 2147483520.0


def plain_type(dtype: DType) -> DType:
    """uint8 for quint8, and so on."""
    return dtype[0] if dtype.names else dtype


def plain(b: Builder, x: Value) -> Value:
    return b.const(x.known("quantized input").view(plain_type(x.dtype))) if x.dtype.names else x


def round_away(b: Builder, x: Value) -> Value:
    """C's `round`, in the type of `x`."""
    wide = b.cast(x, FLOAT64)
    return b.cast(b.emit("Sign", wide) * b.emit("Floor", b.emit("Abs", wide) + 0.5), x.dtype)


class LevelRange(NamedTuple):
    """The real numbers from `low` to `high`, on the levels of an integer type."""

    b: Builder
    dtype: DType
    low: Value
    high: Value

    @property
    def lowest(self) -> int:
        return int(np.iinfo(self.dtype).min)

    @property
    def steps(self) -> float:
        return float(2 ** (8 * self.dtype.itemsize) - 1)

    @property
    def is_empty(self) -> Value:
        return self.b.equal(self.low, self.high)

    @property
    def span(self) -> Value:
        return self.b.cast(self.high - self.low, FLOAT64)

    @property
    def step(self) -> Value:
        return self.b.cast(self.span / self.steps, FLOAT32)

    def with_bounds(self, levels: Value) -> list[Value]:
        """The three outputs of a quantized op."""
        return [self.b.cast(levels, self.dtype), self.low, self.high]

    def _rounded_low(self) -> Value:
        """The range moves until zero is one of its levels."""
        return self.b.where(self.is_empty, self.low, round_away(self.b, self.low / self.step) * self.step)

    def reals(self, levels: Value) -> Value:
        return (self._rounded_low() - self.step * self.lowest) + self.b.cast(levels, FLOAT32) * self.step

    def levels(self, reals: Value) -> Value:
        b = self.b
        scale = b.where(self.is_empty, 0, b.cast(self.steps / self.span, FLOAT32))
        levels = round_away(b, reals * scale) - (round_away(b, self.low * scale) - self.lowest)
        return b.cast(
            b.emit("Clip", levels, self.lowest, min(np.iinfo(self.dtype).max, _HIGHEST_INT32_FLOAT)), self.dtype
        )

    def real(self, level: Value) -> Value:
        b = self.b
        offset = (b.cast(level, FLOAT64) - self.lowest) * (self.span / self.steps)
        return b.cast(b.cast(self._rounded_low(), FLOAT64) + offset, FLOAT32)

    def unclamped_level(self, real: Value | float) -> Value:
        """As int64."""
        b, scale = self.b, self.steps / self.span
        level, first = (rounded(b, b.cast(b.const(x, FLOAT32), FLOAT64) * scale) for x in (real, self.low))
        return b.where(self.is_empty, 0, level - first) + self.lowest

    def level(self, real: Value | float) -> Value:
        return self.clamped(self.unclamped_level(real))

    def clamped(self, levels: Value) -> Value:
        bounds = (self.b.const(bound, INT64) for bound in (self.lowest, np.iinfo(self.dtype).max))
        return self.b.emit("Clip", levels, *bounds)
