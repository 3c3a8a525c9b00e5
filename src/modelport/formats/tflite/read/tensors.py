"""A tensor's entry in the file: its type, shape and quantization, and for a constant its stored contents."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from modelport.errors import UnsupportedError
from modelport.formats.tflite.read.sparsity import densify
from modelport.formats.tflite.schema import DTYPES, Record
from modelport.graph.dtypes import BOOL, FLOAT32, INT8, STRING, UINT8, Array, DType
from modelport.graph.ir import Shape
from modelport.graph.quantization import QuantParams
from modelport.limits import Limits

_PACKED = {"INT4": (4, INT8), "UINT4": (4, UINT8), "INT2": (2, INT8)}
"""The bits of each element, lowest first within a byte, and the type that they are unpacked to."""
_IN_ML_DTYPES = {"BFLOAT16": "bfloat16", "FLOAT8_E4M3FN": "float8_e4m3fn", "FLOAT8_E5M2": "float8_e5m2"}
_MOST_AXES = 32


@dataclass(frozen=True, eq=False)
class TensorEntry:
    record: Record
    dtype: DType
    sizes: tuple[int, ...]
    """Only those of a constant, a variable or an input are binding. A free dimension has the size 1."""
    params: QuantParams | None
    data: Array | None
    """A constant's bytes."""

    @property
    def name(self) -> str:
        return self.record["name"] or ""

    @property
    def shape(self) -> Shape:
        marks = self.record["shape_signature"].tolist() or self.sizes
        return tuple(None if mark < 0 else size for size, mark in zip(self.sizes, marks, strict=True))

    @property
    def is_quantized(self) -> bool:
        """Whether its integers stand for real numbers. Wider ones do so only as a bias, whatever their entry says."""
        return self.params is not None and self.dtype.itemsize <= 2

    @property
    def is_narrow_float(self) -> bool:
        return "float" in self.dtype.name and self.dtype.itemsize < FLOAT32.itemsize

    def stored(self) -> Array:
        """Decode a constant to its own dtype."""
        assert self.data is not None
        if self.dtype == STRING:
            return _strings(self.record, self.data, math.prod(self.sizes)).reshape(self.sizes)
        if self.record["type"] in _PACKED:
            flat = _unpacked(self.data, *_PACKED[self.record["type"]])
        else:
            flat = self.data != 0 if self.dtype == BOOL else self.data.view(self.dtype)
        if self.record["sparsity"]:
            return densify(self.record["sparsity"], flat, self.sizes)
        return flat[: math.prod(self.sizes)].reshape(self.sizes)


def read_tensor(record: Record, buffers: Sequence[Array], limits: Limits) -> TensorEntry:
    dtype, sizes = _dtype(record), tuple(record["shape"].tolist())
    if len(sizes) > _MOST_AXES or min(sizes, default=0) < 0:
        raise record.fault("shape", f"is {list(sizes[: _MOST_AXES + 1])}")
    if len(record["shape_signature"]) not in (0, len(sizes)):
        raise record.fault("shape_signature", f"has {len(record['shape_signature'])} sizes, but shape has {len(sizes)}")
    data = record.member("buffer", buffers, "buffers") if record["buffer"] else None
    data = data if data is not None and data.size else None
    if data is not None or record["is_variable"] or 0 in sizes:
        # NumPy holds even an empty array to the product of its other sizes.
        count = math.prod(filter(None, sizes))
        if data is not None:
            _check_length(record, data.size, math.prod(sizes), dtype)
        limits.enforce("tensor_bytes", count * max(dtype.itemsize, FLOAT32.itemsize), f"the bytes of {record.path}")
    params = _params(record["quantization"], dtype, sizes) if record["quantization"] and dtype.kind in "iu" else None
    return TensorEntry(record, dtype, sizes, params, data)


def _dtype(record: Record) -> DType:
    name = record["type"]
    if name in _IN_ML_DTYPES:
        import ml_dtypes

        dtype: DType = np.dtype(getattr(ml_dtypes, _IN_ML_DTYPES[name]))
        return dtype
    if name not in DTYPES and name not in _PACKED:
        raise record.fault("type", f"is {name}, which no known type has")
    return _PACKED[name][1] if name in _PACKED else DTYPES[name]


def _check_length(record: Record, length: int, count: int, dtype: DType) -> None:
    bits = _PACKED[record["type"]][0] if record["type"] in _PACKED else 8 * dtype.itemsize
    if dtype.names:
        raise record.fault("buffer", f"holds data for a tensor of type {record['type']}")
    if dtype == STRING:
        return
    wanted = length - length % dtype.itemsize if record["sparsity"] else -(-count * bits // 8)
    if length != wanted:
        shape = record["shape"].tolist()
        raise record.fault("buffer", f"has {length:,} bytes, but {record['type']} of shape {shape} takes {wanted:,}")


def _params(record: Record, dtype: DType, sizes: tuple[int, ...]) -> QuantParams | None:
    scale, zero_point = record["scale"], record["zero_point"]
    if record["details_type"] != "NONE":
        return None
    if not scale.any():  # Old converters give every tensor an entry.
        return None
    if not (np.isfinite(scale) & (scale >= 0)).all():
        raise record.fault("scale", "holds a number that is negative or not finite")
    if zero_point.size not in (1, scale.size):
        raise record.fault("zero_point", f"has {zero_point.size} numbers, but scale has {scale.size}")
    if not ((np.iinfo(dtype).min <= zero_point) & (zero_point <= np.iinfo(dtype).max)).all():
        raise record.fault("zero_point", f"lies outside {dtype}")
    if scale.size == 1:
        return QuantParams(scale.reshape(()).copy(), zero_point.reshape(()).copy())
    # Some converters give a bias the axis of its kernel.
    axis = 0 if len(sizes) == 1 else record["quantized_dimension"]
    if not 0 <= axis < len(sizes) or sizes[axis] != scale.size:
        raise record.fault("scale", f"has {scale.size} numbers, which do not fit axis {axis} of shape {list(sizes)}")
    return QuantParams(scale.copy(), np.broadcast_to(zero_point, scale.shape).copy(), axis)


def _unpacked(data: Array, bits: int, dtype: DType) -> Array:
    """Each element is shifted to the top of a byte and back, which extends its sign."""
    lifts = np.arange(8 - bits, -1, -bits, dtype=UINT8)
    return np.asarray((data[:, None] << lifts).view(dtype).ravel() >> 8 - bits)


def _strings(record: Record, data: Array, count: int) -> Array:
    """The bytes hold a count, an offset for each string and one for the end, and then the strings."""
    header = data[: 4 * (count + 2)]
    stated, *offsets = header.view("<i4").tolist() if header.size == 4 * (count + 2) else [-1]
    if stated != count or sorted(bounds := [header.size, *offsets, data.size]) != bounds:
        raise record.fault("buffer", f"does not hold {count:,} strings")
    text, strings = data.tobytes(), np.empty(count, STRING)
    strings[:] = [text[start:stop] for start, stop in pairwise(offsets)]
    return strings


def dequantized_in_blocks(tensor: TensorEntry, tensors: Sequence[TensorEntry]) -> Array:
    """Decode a constant whose scales are another tensor, with one for each block along its last axis."""
    quantization = tensor.record["quantization"]
    details = quantization["details"]
    if quantization["details_type"] != "BlockwiseQuantization" or details is None or len(details["block_shape"]):
        raise UnsupportedError.at(f"weight {tensor.name!r}", f"has a {quantization['details_type']} that is not read")
    size, levels = details["block_size"], tensor.stored().astype(FLOAT32)
    if size <= 0 or not levels.ndim or levels.shape[-1] % size:
        raise details.fault("block_size", f"is {size}, which does not divide the shape {list(levels.shape)}")
    blocks = levels.reshape(-1, size)

    def column(field: str) -> Array:
        found = details.member(field, tensors, "tensors")
        if found.data is None or found.dtype.kind not in "iufV" or math.prod(found.sizes) != len(blocks):
            raise details.fault(field, f"does not name a constant of {len(blocks):,} numbers")
        return np.asarray(found.stored().astype(FLOAT32).reshape(-1, 1))

    zero_point = 0 if details["zero_points"] < 0 else column("zero_points")
    with np.errstate(all="ignore"):
        return np.asarray((blocks - zero_point) * column("scales")).reshape(levels.shape)
