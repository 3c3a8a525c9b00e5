"""A matrix as it is stored, and the four quantizations."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from modelport.graph.dtypes import Array


class Quantization(IntEnum):
    NONE = 0
    UINT8 = 1
    UINT4 = 2
    FLOAT16 = 3
    """The format's name for bfloat16."""

    @property
    def label(self) -> str:
        return ("float32", "uint8", "uint4", "bfloat16")[self]

    @property
    def bits(self) -> int:
        return (32, 8, 4, 16)[self]

    @property
    def is_scaled(self) -> bool:
        return self in (Quantization.UINT8, Quantization.UINT4)


# What Android can compute with. It ignores a FLOAT16 embedding without a word.
FOR_EMBEDDINGS = (Quantization.NONE, Quantization.UINT8, Quantization.UINT4)
FOR_LAYERS = (Quantization.NONE, Quantization.FLOAT16)


@dataclass(frozen=True, eq=False)
class Matrix:
    rows: int
    cols: int
    quantization: Quantization
    stored: Array
    """uint8, one row of bytes for each row. A view of the file, like `scales`."""
    scales: Array | None = None
    """One bfloat16 for each row, as uint16."""

    @property
    def stored_bytes(self) -> int:
        return self.stored.nbytes + (0 if self.scales is None else self.scales.nbytes)

    def levels(self) -> Array:
        """The elements as float32, before their row's scale is applied."""
        match self.quantization:
            case Quantization.NONE:
                return self.stored.view("<f4")
            case Quantization.UINT8:
                return self.stored.astype(np.float32) - 128
            case Quantization.UINT4:
                nibbles = np.stack([self.stored >> 4, self.stored & 15], axis=-1).reshape(self.rows, self.cols)
                return nibbles.astype(np.float32) * 16 - 120
            case Quantization.FLOAT16:
                return _widen(self.stored.view("<u2"))

    def row_scales(self) -> Array:
        return np.ones(self.rows, np.float32) if self.scales is None else _widen(self.scales)

    def decode(self) -> Array:
        if self.scales is None:
            return self.levels()
        with np.errstate(all="ignore"):
            scaled: Array = self.levels() * self.row_scales()[:, None]
        return scaled


def quantize(values: Array, quantization: Quantization) -> Matrix:
    """The nearest that `quantization` has to a float32 matrix, which must be finite unless it is NONE."""
    values = np.ascontiguousarray(values, "<f4")
    rows, cols = values.shape
    if quantization == Quantization.NONE:
        return Matrix(rows, cols, quantization, values.view(np.uint8))
    if quantization == Quantization.FLOAT16:
        from ml_dtypes import bfloat16

        return Matrix(rows, cols, quantization, values.astype(bfloat16).view(np.uint8))
    top_level = np.float32(127 if quantization == Quantization.UINT8 else 120)
    # Rounded up, so that the row's largest element is not clipped.
    scales = (((np.abs(values).max(axis=1) / top_level).view(np.uint32) + 0xFFFF) >> 16).astype("<u2")
    levels = values / np.where(scales, _widen(scales), 1)[:, None]
    if quantization == Quantization.UINT8:
        stored = (np.rint(levels) + 128).clip(0, 255).astype(np.uint8)
    else:
        nibbles = np.rint((levels + 120) / 16).clip(0, 15).astype(np.uint8)
        stored = (nibbles[:, 0::2] << 4 | nibbles[:, 1::2]).astype(np.uint8)
    return Matrix(rows, cols, quantization, stored, scales)


def _widen(halves: Array) -> Array:
    return (halves.astype(np.uint32) << 16).view(np.float32)
