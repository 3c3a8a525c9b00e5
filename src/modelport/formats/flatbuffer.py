"""Reads and writes FlatBuffers. The `flatbuffers` package verifies nothing, so it cannot read files from outside."""

from __future__ import annotations

import struct
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from modelport.errors import FRESH_COPY, FormatError, UnsupportedError

HEADER_BYTES = 8
_MOST_BYTES = 2**31 - 1
_MOST_REUSE = 8
"""Fields may share their contents, so a small file could otherwise describe an enormous one."""
_MOST_SLOTS = 32
"""No table that is read has more fields, so the rest of a longer vtable costs no time."""


class Buffer:
    def __init__(self, data: memoryview, place: str) -> None:
        self.data, self.place = data, place
        self.extent = 0
        """The end of what has been read so far. Other data may follow a FlatBuffer."""
        self._unspent = _MOST_REUSE * len(data)

    def root(self, name: str, identifier: bytes) -> Table:
        found = bytes(self.span(0, HEADER_BYTES, 1, f"the header of {name}")[4:])
        if found != identifier:
            raise self.fault(f"the header of {name}", f"has the identifier {found!r}, not {identifier!r}")
        return Table(self, self.follow(0, name), name)

    def fault(self, path: str, problem: str) -> FormatError:
        remedy = "The file is damaged or cut short: get a fresh copy."
        return FormatError(f"{self.place}: {path} {problem}", place=self.place, remedy=remedy)

    def span(self, start: int, length: int, alignment: int, path: str) -> memoryview:
        if start < 0 or start + length > len(self.data):
            raise self.fault(path, f"takes bytes {start:,} to {start + length:,} of a buffer of {len(self.data):,}")
        if start % alignment:
            raise self.fault(path, f"is at byte {start:,}, which is not a multiple of {alignment}")
        self.extent = max(self.extent, start + length)
        return self.data[start : start + length]

    def number(self, code: str, position: int, path: str) -> int:
        size = struct.calcsize(code)
        value: int = struct.unpack(f"<{code}", self.span(position, size, size, path))[0]
        return value

    def follow(self, position: int, path: str) -> int:
        offset = self.number("I", position, path)
        if not offset:
            raise self.fault(path, "points at itself")
        return position + offset

    def spend(self, length: int, path: str) -> None:
        self._unspent -= length
        if self._unspent < 0:
            raise self.fault(path, f"takes the contents past {_MOST_REUSE} times the buffer's size, by reusing bytes")


class Table:
    """Each accessor verifies what it reads, and gives None for an absent field."""

    def __init__(self, buffer: Buffer, position: int, path: str) -> None:
        self._buffer, self._position, self.path = buffer, position, path
        vtable, vtable_path = position - buffer.number("i", position, path), f"the vtable of {path}"
        length = buffer.number("H", vtable, vtable_path)
        entries = buffer.span(vtable, length, 2, vtable_path)
        if length % 2:
            raise buffer.fault(vtable_path, f"has the odd length {length}")
        self._offsets = struct.unpack_from(f"<{min(length // 2, 2 + _MOST_SLOTS)}H", entries)[2:]
        buffer.spend(HEADER_BYTES, path)

    def fault(self, field: str, problem: str) -> FormatError:
        place = self._buffer.place
        return FormatError(f"{place}: {self.path}.{field} {problem}.", place=place, remedy=FRESH_COPY)

    def slots(self) -> list[int]:
        """The slots of the fields that are present."""
        return [slot for slot, offset in enumerate(self._offsets) if offset]

    def number(self, slot: int, field: str, code: str) -> int | None:
        position = self._find(slot)
        return None if position is None else self._buffer.number(code, position, f"{self.path}.{field}")

    def vector(self, slot: int, field: str, item_bytes: int = 1) -> memoryview | None:
        span = self._items(slot, field, item_bytes)
        return None if span is None else self._buffer.data[span]

    def string(self, slot: int, field: str) -> bytes | None:
        span = self._items(slot, field, 1)
        return None if span is None else self._terminated(span, f"{self.path}.{field}")

    def strings(self, slot: int, field: str) -> list[bytes]:
        pointers = self._pointers(slot, field)
        return [self._terminated(self._items_at(pointer, path, 1), path) for pointer, path in pointers]

    def table(self, slot: int, field: str) -> Table:
        """A table that must be there."""
        position = self._find(slot)
        if position is None:
            raise self.fault(field, "is missing")
        return self._table_at(position, f"{self.path}.{field}")

    def tables(self, slot: int, field: str) -> list[Table]:
        return [self._table_at(pointer, path) for pointer, path in self._pointers(slot, field)]

    def _pointers(self, slot: int, field: str) -> Iterator[tuple[int, str]]:
        span = self._items(slot, field, 4) or slice(0, 0)
        for index, pointer in enumerate(range(span.start, span.stop, 4)):
            yield pointer, f"{self.path}.{field}[{index}]"

    def _terminated(self, span: slice, path: str) -> bytes:
        if self._buffer.number("B", span.stop, path):
            raise self._buffer.fault(path, "does not end in a zero byte")
        return bytes(self._buffer.data[span])

    def _table_at(self, pointer: int, path: str) -> Table:
        return Table(self._buffer, self._buffer.follow(pointer, path), path)

    def _find(self, slot: int) -> int | None:
        offset = self._offsets[slot] if slot < len(self._offsets) else 0
        return self._position + offset if offset else None

    def _items(self, slot: int, field: str, item_bytes: int) -> slice | None:
        pointer = self._find(slot)
        return None if pointer is None else self._items_at(pointer, f"{self.path}.{field}", item_bytes)

    def _items_at(self, pointer: int, path: str, item_bytes: int) -> slice:
        start = self._buffer.follow(pointer, path) + 4
        length = self._buffer.number("I", start - 4, path) * item_bytes
        # Writers align a vector's length, and not always its wider items.
        self._buffer.span(start, length, min(item_bytes, 4), path)
        self._buffer.spend(length, path)
        return slice(start, start + length)


class Vector(NamedTuple):
    data: bytes | memoryview
    item_bytes: int = 1
    alignment: int = 4


@dataclass(frozen=True)
class Fields:
    """A table to write, by slot. An int is a scalar of up to 32 bits, and bytes are a string."""

    slots: Sequence[int | Child | None]


Child: TypeAlias = bytes | Vector | Fields | list[Fields]


def serialize(root: Fields, identifier: bytes) -> bytes:
    """Front to back: offsets are unsigned, so whatever a field points at is written after it."""
    out = bytearray(bytes(4) + identifier)
    waiting: deque[tuple[int, Child]] = deque([(0, root)])

    def align(alignment: int, ahead: int = 0) -> int:
        out.extend(bytes(-(len(out) + ahead) % alignment))
        return len(out)

    def append_words(values: Sequence[int | Child | None]) -> None:
        for value in values:
            if value is not None and not isinstance(value, int):
                waiting.append((len(out), value))
            out.extend(struct.pack("<I", value % 2**32 if isinstance(value, int) else 0))

    while waiting:
        pointer, child = waiting.popleft()
        if isinstance(child, Fields):
            offsets = [0 if value is None else 4 + 4 * slot for slot, value in enumerate(child.slots)]
            vtable = align(2)
            out.extend(struct.pack(f"<{len(offsets) + 2}H", 4 + 2 * len(offsets), 4 + 4 * len(offsets), *offsets))
            position = align(4)
            append_words([position - vtable, *child.slots])
        elif isinstance(child, list):
            position = align(4)
            append_words([len(child), *child])
        else:
            vector = child if isinstance(child, Vector) else Vector(child)
            if len(out) + len(vector.data) > _MOST_BYTES:
                raise UnsupportedError(
                    f"a FlatBuffer holds at most {_MOST_BYTES:,} bytes", remedy="Quantize the weights."
                )
            position = align(vector.alignment, ahead=4)
            append_words([len(vector.data) // vector.item_bytes])
            out.extend(vector.data)
            if vector is not child:
                out.append(0)
        struct.pack_into("<I", out, pointer, position - pointer)
    return bytes(out)
