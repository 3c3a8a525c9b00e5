"""The sorted table, in LevelDB's format, that a checkpoint's index is."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable, Iterator, Sequence

from modelport.errors import FRESH_COPY, FormatError
from modelport.formats.tensorflow.names import INDEX_MAGIC
from modelport.graph.checksums import checksum
from modelport.graph.tensor_proto import read_varint, varint
from modelport.limits import Limits
from modelport.storage import Diagnosis, diagnose

FOOTER_BYTES = 48
UINT32 = struct.Struct("<I")

_PLAIN, _SNAPPY = 0, 1
_TRAILER_BYTES = 5
_MOST_SNAPPY_RATIO = 32
_BLOCK_BYTES = 2**18
_RESTART_INTERVAL = 16


def read_table(data: memoryview, place: str, limits: Limits) -> dict[bytes, bytes]:
    if len(data) < FOOTER_BYTES or data[-len(INDEX_MAGIC) :] != INDEX_MAGIC:
        found = diagnose(data) or Diagnosis(f"its {len(data):,} bytes do not end as one does", FRESH_COPY)
        raise found.error(place, "is not a whole checkpoint index")
    table: dict[bytes, bytes] = {}
    key_bytes = end = 0
    try:
        footer = data[-FOOTER_BYTES:]
        for _, handle in _records(_block(data, *_handle(footer, _handle(footer, 0)[2])[:2])):
            start, size, _ = _handle(handle, 0)
            if start < end:
                raise ValueError("its blocks overlap")
            end = start + size + _TRAILER_BYTES
            for key, value in _records(_block(data, start, size)):
                key_bytes += len(key)  # Keys share prefixes, so a small file can spell very long ones.
                limits.enforce("json_bytes", key_bytes, f"the bytes of the names in {place}")
                table[bytes(key)] = value
    except (IndexError, struct.error):
        raise FormatError.at(place, "is damaged: a block ends inside an entry", "Copy or download it again.") from None
    except ValueError as error:
        raise FormatError.at(place, f"is damaged: {error}", "Copy or download it again.") from None
    return table


def _handle(data: bytes | memoryview, position: int) -> tuple[int, int, int]:
    """A block's start and size, and the position after them."""
    start, position = read_varint(data, position)
    size, position = read_varint(data, position)
    return start, size, position


def _block(data: memoryview, start: int, size: int) -> bytes:
    stop = start + size
    if stop + _TRAILER_BYTES > len(data):
        raise ValueError(f"a block ends at byte {stop + _TRAILER_BYTES:,} of {len(data):,}")
    if checksum(data[start : stop + 1]) != UINT32.unpack_from(data, stop + 1)[0]:
        raise ValueError(f"the block at byte {start:,} fails its checksum")
    block = bytes(data[start:stop])
    if data[stop] == _PLAIN:
        return block
    if data[stop] != _SNAPPY or read_varint(block, 0)[0] > _MOST_SNAPPY_RATIO * size:
        raise ValueError(f"the block at byte {start:,} is neither plain nor Snappy")
    import cramjam

    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError:
        raise ValueError(f"the block at byte {start:,} does not decompress") from None


def _records(block: bytes) -> Iterator[tuple[bytearray, bytes]]:
    """Each key, valid until the next is asked for, and its value."""
    restarts = UINT32.unpack(block[-UINT32.size :])[0]
    end = len(block) - UINT32.size * (restarts + 1)
    key, position = bytearray(), 0
    while position < end:
        shared, position = read_varint(block, position)
        own, position = read_varint(block, position)
        size, position = read_varint(block, position)
        if shared > len(key) or position + own + size > end:
            raise IndexError("an entry overruns its block")
        key[shared:] = block[position : position + own]
        position += own + size
        yield key, block[position - size : position]


def write_table(table: Iterable[tuple[bytes, bytes]]) -> bytes:
    output = bytearray()

    def append_block(records: Sequence[tuple[bytes, bytes]]) -> bytes:
        block = _encode_block(records)
        handle = varint(len(output)) + varint(len(block))
        stored = block + bytes([_PLAIN])
        output.extend(stored + UINT32.pack(checksum(stored)))
        return handle

    groups: list[list[tuple[bytes, bytes]]] = []
    room = 0
    for key, value in sorted(table):
        if room <= 0:
            groups.append([])
            room = _BLOCK_BYTES
        groups[-1].append((key, value))
        room -= len(key) + len(value)
    index = [(group[-1][0], append_block(group)) for group in groups]
    handles = append_block([]) + append_block(index)
    return bytes(output) + handles.ljust(FOOTER_BYTES - len(INDEX_MAGIC), b"\0") + INDEX_MAGIC


def _encode_block(records: Sequence[tuple[bytes, bytes]]) -> bytes:
    block, restarts, previous = bytearray(), [0], b""
    for number, (key, value) in enumerate(records):
        if number and number % _RESTART_INTERVAL == 0:
            restarts.append(len(block))
            previous = b""
        shared = len(os.path.commonprefix([previous, key]))  # noqa: RUF071 - these are not paths
        block += varint(shared) + varint(len(key) - shared) + varint(len(value)) + key[shared:] + value
        previous = key
    return bytes(block) + b"".join(map(UINT32.pack, [*restarts, len(restarts)]))
