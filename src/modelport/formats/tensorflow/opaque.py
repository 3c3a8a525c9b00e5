"""Checkpoint entries that only TensorFlow can decode, such as the state of a dataset's iterator."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from modelport.errors import UnsupportedError
from modelport.formats.tensorflow.table import UINT32
from modelport.graph.dtypes import RESOURCE, VARIANT, DType, name_of, storable_from_tensorflow
from modelport.graph.tensor_proto import read_varint
from modelport.graph.weights import Weight


def entry_dtype(code: int) -> DType:
    """The element type with this number, or a stand-in for one that a later TensorFlow added."""
    try:
        return storable_from_tensorflow(code)
    except UnsupportedError:
        return np.dtype([(f"type {code}", "u1")])


def is_opaque(dtype: DType) -> bool:
    return dtype in (VARIANT, RESOURCE) or name_of(dtype).startswith("type ")


@dataclass(frozen=True, eq=False, kw_only=True)
class OpaqueWeight(Weight):
    """An entry that is listed, and copied from one checkpoint to another, but that no array can hold."""

    code: int
    """The number of its element type in TensorFlow."""
    crc: int
    encoded: Callable[[], bytes]
    """Gives its bytes as the checkpoint stores them, verified against `crc`."""

    @classmethod
    def encoded_as(
        cls, name: str, code: int, shape: tuple[int, ...], size: int, crc: int, encoded: Callable[[], bytes]
    ) -> OpaqueWeight:
        dtype = entry_dtype(code)

        def load() -> NoReturn:
            encoded()  # Damage is the graver fault, and whoever reads every weight is looking for it.
            raise UnsupportedError(
                f"weight {name!r} holds a {name_of(dtype)}, which only TensorFlow can decode",
                place=f"weight {name!r}",
                remedy="Name the other weights to read them, or copy all of them to the format 'checkpoint'.",
            )

        return cls(name, dtype, shape, load, size, code=code, crc=crc, encoded=encoded)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.name, self.code, self.shape, self.crc, self.encoded())


def _unpickled(name: str, code: int, shape: tuple[int, ...], crc: int, data: bytes) -> OpaqueWeight:
    return OpaqueWeight.encoded_as(name, code, shape, len(data), crc, lambda: data)


def summed_parts_of_variants(data: memoryview) -> list[bytes | memoryview]:
    """What the checksum covers. Each element is a varint length, which is summed as 64 bits, its bytes and a CRC."""
    parts: list[bytes | memoryview] = []
    position = 0
    while position < len(data):
        try:
            length, start = read_varint(data, position)
            position = start + length + UINT32.size
            parts += [length.to_bytes(8, "little"), data[start:position]]
        except (IndexError, OverflowError):
            return [data]  # Which fails the checksum.
    return parts
