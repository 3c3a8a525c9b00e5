"""Tensors packed into strings: serialized TensorProtos, and ragged variants, which travel as strings too."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from modelport.errors import FormatError, InputError, UnsupportedError
from modelport.graph.dtypes import STRING, Array, DType, name_of
from modelport.graph.protos import message_classes
from modelport.graph.tensor_proto import DATA_TYPES, TENSOR_MESSAGES, Message, read_tensor, write_tensor
from modelport.limits import Limits
from modelport.lowering.builder import Builder
from modelport.lowering.numpy_kernels.elements import scalar, vector
from modelport.lowering.registry import op
from modelport.steps.values import Complex, TensorType, Value

Ragged = list[Array]
"""The row splits of each ragged axis, outermost first, and then the values."""


@cache
def _classes() -> dict[str, Any]:
    return message_classes("modelport.ops", TENSOR_MESSAGES | {"Tensors": "1:parts:*Tensor"}, {"DataType": DATA_TYPES})


def _parsed(kind: str, data: bytes) -> Message:
    try:
        return _classes()[kind].FromString(data)
    except DecodeError:
        raise InputError(f"its {len(data):,} bytes are not a serialized tensor") from None


def _array(message: Message, limits: Limits) -> Array:
    try:
        return read_tensor(message, "serialized", limits).read()
    except (FormatError, UnsupportedError) as error:  # The data is at fault here, and not the model.
        raise InputError(error.cause) from None


@op("ParseTensor", any_type=True)
def parse_tensor(b: Builder, serialized: Value, *, out_type: DType) -> list[Any]:
    limits = b.limits

    def parse(data: Array) -> Array:
        array = _array(_parsed("Tensor", scalar(data, "the serialized tensor")), limits)
        if array.dtype != out_type:
            raise InputError(f"the serialized tensor is {name_of(array.dtype)}, not {name_of(out_type)}")
        return array

    return b.host(parse, [serialized], [TensorType(out_type, None)])


@op("SerializeTensor", any_type=True)
def serialize_tensor(b: Builder, x: Value | Complex) -> list[Any]:
    def serialize(array: Array) -> Any:
        write_tensor(message := _classes()["Tensor"](), array)
        return message.SerializeToString()

    return b.host(serialize, [x], [TensorType(STRING, ())])


def _packed(ragged: Ragged) -> bytes:
    message = _classes()["Tensors"]()
    for part in ragged:
        write_tensor(message.parts.add(), part)
    return bytes(message.SerializeToString())


def _rows(ragged: Ragged, start: int, stop: int) -> Ragged:
    parts = []
    for splits in ragged[:-1]:
        parts.append(splits[start : stop + 1] - splits[start])
        start, stop = splits[start], splits[stop]
    return [*parts, ragged[-1][start:stop]]


@op("RaggedTensorToVariant", any_type=True)
def to_variant(b: Builder, splits: list[Value], values: Value | Complex, *, batched_input: bool) -> list[Any]:
    def encode(*ragged: Array) -> Any:
        sizes = [*(len(inner) - 1 for inner in ragged[1:-1]), *ragged[-1].shape[:1]]
        for own, size in zip(ragged[:-1], sizes, strict=False):
            if own.ndim != 1 or own[:1].tolist() != [0] or own[-1] > size or (np.diff(own) < 0).any():
                raise InputError("its row splits must rise from 0 to at most the number of rows below them")
        if not batched_input:
            return _packed(list(ragged))
        if len(ragged) == 1:
            return vector([_packed([np.asarray(row, ragged[0].dtype)]) for row in ragged[0]])
        return vector([_packed(_rows(list(ragged[1:]), *span)) for span in pairwise(ragged[0].tolist())])

    return b.host(encode, [*splits, values], [TensorType(STRING, (None,) if batched_input else ())])


def _stacked(members: Sequence[Ragged], shape: tuple[int, ...], inner_rank: int, dtype: DType) -> Ragged:
    """One ragged tensor whose first axes are `shape`."""

    def splits(lengths: Any) -> Array:
        return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])

    uniform = [np.arange(np.prod(shape[:axis], dtype=int) + 1) * shape[axis] for axis in range(1, len(shape))]
    outer = splits([len(member[0]) - bool(inner_rank) for member in members])
    inner = [splits([n for member in members for n in np.diff(member[level]).tolist()]) for level in range(inner_rank)]
    return [*uniform, outer, *inner, np.concatenate([member[-1] for member in members] or [np.zeros(0, dtype)])]


@op("RaggedTensorFromVariant", any_type=True)
def from_variant(
    b: Builder, encoded: Value, *, input_ragged_rank: int, output_ragged_rank: int, Tvalues: DType, Tsplits: DType
) -> list[Any]:
    limits = b.limits

    def decode(variants: Array) -> Any:
        inner_rank = max(output_ragged_rank - variants.ndim, 0) if input_ragged_rank < 0 else input_ragged_rank
        members = [[_array(part, limits) for part in _parsed("Tensors", item).parts] for item in variants.flat]
        if any(len(member) != inner_rank + 1 or member[-1].dtype != Tvalues for member in members):
            raise InputError(f"each variant must hold {name_of(Tvalues)} values with {inner_rank} ragged axes")
        if not variants.ndim:
            return tuple(members[0])
        if variants.ndim == 1 and not output_ragged_rank:
            return np.stack([member[0] for member in members]) if members else np.zeros(0, Tvalues)
        return tuple(_stacked(members, variants.shape, inner_rank, Tvalues))

    facts = [*[TensorType(Tsplits, (None,))] * output_ragged_rank, TensorType(Tvalues, None)]
    return b.host(decode, [encoded], facts)
