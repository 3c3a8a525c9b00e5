"""A checkpoint (a tensor bundle) as lazy weights. Opening one reads its index and nothing else."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from modelport.errors import FormatError, UnsupportedError
from modelport.formats.package import ReadOptions
from modelport.formats.tensorflow import messages
from modelport.formats.tensorflow.messages import Message
from modelport.formats.tensorflow.names import INDEX_SUFFIX
from modelport.formats.tensorflow.opaque import OpaqueWeight, entry_dtype, is_opaque, summed_parts_of_variants
from modelport.formats.tensorflow.table import UINT32, read_table
from modelport.graph.checksums import checksum
from modelport.graph.dtypes import STRING, VARIANT, Array, DType, name_of
from modelport.graph.ir import shape_text
from modelport.graph.tensor_proto import split_strings, stored_dtype, stored_shape
from modelport.graph.weights import Weight
from modelport.limits import Limits
from modelport.storage import Span, Store, diagnose

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
BUNDLE_VERSION = 1

_SLICE_MARK = b"\0"
_BIG_ENDIAN = 1
MOST_SHARDS = 100_000  # File names have five digits for them.
_GET_IT_AGAIN = "Copy or download the checkpoint's files again, all from the same save."


def shard_name(prefix: str, shard: int, count: int) -> str:
    return f"{prefix}.data-{shard:05d}-of-{count:05d}"


def length_words(strings: Array, is_big_endian: bool = False) -> Array:
    """The strings' lengths as the checksums see them: in the writer's byte order, and not as the stored varints."""
    return np.fromiter(map(len, strings.flat), ">u4" if is_big_endian else "<u4", strings.size)


@dataclass(frozen=True, slots=True, eq=False)
class _Piece:
    """A whole tensor, or one slice of a partitioned one."""

    file: str
    start: int
    stop: int
    crc: int
    shape: tuple[int, ...]
    region: tuple[slice, ...] = ()


@dataclass(frozen=True, slots=True)
class _BundleEntry:
    code: int
    dtype: DType
    shape: tuple[int, ...]
    pieces: Sequence[_Piece]


class Bundle:
    """A checkpoint's index, read and checked. Its data files are pinned, so they outlive their folder."""

    def __init__(self, store: Store, prefix: str, options: ReadOptions) -> None:
        self._prefix = prefix
        self._limits = options.limits
        index = prefix + INDEX_SUFFIX
        self.place = store.describe(index)
        self._table = read_table(store.read_within(index, self._limits, "protobuf_bytes"), self.place, self._limits)
        self._header = self._read_header()
        self._entries: dict[str, _BundleEntry] = {}
        for key in self._table:
            if key and not key.startswith(_SLICE_MARK):
                self._add_entry(key, options)
        shards = _Shards(store, self._entries, self.place, self._header.endianness == _BIG_ENDIAN, self._limits)
        self.weights = {name: shards.weight(name) for name in self._entries}
        used = {piece.file for entry in self._entries.values() for piece in entry.pieces}
        store.pin(sorted(used), keep=not options.weights_only)
        count = self._header.num_shards
        self.files = [index, *(shard_name(prefix, shard, count) for shard in range(count))]
        del self._table

    def _read_header(self) -> Message:
        if b"" not in self._table:
            raise FormatError(f"{self.place} is a table, but not a checkpoint's index: it has no header")
        header = messages.decode("BundleHeader", self._table[b""], f"the header of {self.place}", self._limits)
        if header.version.min_consumer > BUNDLE_VERSION:
            raise UnsupportedError(f"{self.place} needs a reader of version {header.version.min_consumer}, not 1")
        if not 0 <= header.num_shards < MOST_SHARDS:
            raise FormatError(f"{self.place} is damaged: it claims {header.num_shards:,} shards")
        return header

    def _add_entry(self, key: bytes, options: ReadOptions) -> None:
        name = key.decode("utf-8", "surrogateescape")
        what = f"the variable {name!r} in {self.place}"
        try:
            message = messages.decode("BundleEntry", self._table[key], what, self._limits)
            dtype = entry_dtype(message.dtype)
            if not is_opaque(dtype):
                dtype = stored_dtype(message.dtype, what)
            shape = stored_shape(message.shape, dtype, what)
            pieces = [self._slice(key, part, dtype, shape, what) for part in message.slices]
            self._entries[name] = _BundleEntry(
                message.dtype, dtype, shape, pieces or [self._piece(message, dtype, shape, what)]
            )
        except FormatError as error:
            options.damaged(error)

    def _piece(self, message: Message, dtype: DType, shape: tuple[int, ...], what: str) -> _Piece:
        count = math.prod(shape)
        needed = count + UINT32.size if dtype == STRING else count * dtype.itemsize
        if is_opaque(dtype):
            needed = max(message.size, 0)
        if message.size < needed or (message.size > needed and dtype != STRING):
            raise FormatError(
                f"{what} is {name_of(dtype)} {shape_text(shape)}, which takes {needed:,} bytes, not {message.size:,}"
            )
        if not 0 <= message.shard_id < self._header.num_shards or message.offset < 0:
            raise FormatError(
                f"{what} is said to be at byte {message.offset:,} of shard {message.shard_id}, "
                f"of which there are {self._header.num_shards}"
            )
        file = shard_name(self._prefix, message.shard_id, self._header.num_shards)
        return _Piece(file, message.offset, message.offset + message.size, message.crc32c, shape)

    def _slice(self, key: bytes, part: Message, dtype: DType, shape: tuple[int, ...], what: str) -> _Piece:
        extents = extents_of(part)
        region = region_of(extents, shape, what)
        stored = self._table.get(_slice_key(key, extents))
        if stored is None:
            raise FormatError.at(what, f"lacks its slice at {[axis.start for axis in region]}", _GET_IT_AGAIN)
        message = messages.decode("BundleEntry", stored, what, self._limits)
        return replace(self._piece(message, dtype, region_shape(region), f"a slice of {what}"), region=region)


class _Shards:
    """Reads the data files. Weights refer to this and not to their bundle, so that no cycle keeps a file open."""

    def __init__(
        self, store: Store, entries: dict[str, _BundleEntry], place: str, is_big_endian: bool, limits: Limits
    ) -> None:
        self._store = store
        self._entries = entries
        self._place = place
        self._is_big_endian = is_big_endian
        self._limits = limits

    def weight(self, name: str) -> Weight:
        entry = self._entries[name]
        if is_opaque(entry.dtype):
            size, encoded = _stored_bytes(entry), partial(self._load_encoded, name)
            return OpaqueWeight.encoded_as(name, entry.code, entry.shape, size, entry.pieces[0].crc, encoded)
        stored_bytes = _stored_bytes(entry) if entry.dtype == STRING else None
        fetch = self._fetch_together if self._store.remote else None
        return Weight(name, entry.dtype, entry.shape, partial(self._load, name), stored_bytes, fetch_together=fetch)

    def _fetch_together(self, weights: Sequence[Weight]) -> None:
        pieces = (piece for weight in weights for piece in self._entries[weight.name].pieces)
        self._store.prefetch(
            [Span(piece.file, piece.start, piece.stop) for piece in pieces if piece.start < piece.stop]
        )

    def _load(self, name: str) -> Array:
        entry = self._entries[name]
        size = math.prod(entry.shape)
        self._limits.enforce("tensor_bytes", size * entry.dtype.itemsize, f"the bytes of the variable {name!r}")
        if len(entry.pieces) == 1 and entry.pieces[0].shape == entry.shape:
            return self._read(name, entry.dtype, entry.pieces[0])
        what = f"the variable {name!r} in {self._place}"
        parts = [(piece.region, partial(self._read, name, entry.dtype, piece)) for piece in entry.pieces]
        return assembled(parts, entry.dtype, entry.shape, what)

    def _load_encoded(self, name: str) -> bytes:
        entry = self._entries[name]
        piece = entry.pieces[0]
        if piece.region or self._is_big_endian:
            raise UnsupportedError(f"weight {name!r} is a sliced or big-endian {name_of(entry.dtype)}")
        self._limits.enforce("tensor_bytes", piece.stop - piece.start, f"the bytes of the variable {name!r}")
        data = self._bytes(name, piece)
        self._verify(name, piece, summed_parts_of_variants(data) if entry.dtype == VARIANT else [data])
        return bytes(data)

    def _read(self, name: str, dtype: DType, piece: _Piece) -> Array:
        if piece.start == piece.stop:
            return np.empty(piece.shape, dtype)
        data = self._bytes(name, piece)
        if dtype == STRING:
            values, lengths_end = split_strings(data, math.prod(piece.shape), self._what(name, piece), gap=UINT32.size)
            summed = [length_words(values, self._is_big_endian).data, data[lengths_end:]]
        else:
            values, summed = np.frombuffer(data, dtype), [data]
        self._verify(name, piece, summed)
        if self._is_big_endian and dtype != STRING:
            values = values.byteswap()
        return np.require(values, requirements="A").reshape(piece.shape)

    def _bytes(self, name: str, piece: _Piece) -> memoryview:
        try:
            data = self._store.read(piece.file, piece.start, piece.stop)
        except FormatError as error:
            raise error.within(f"the variable {name!r} cannot be read") from None
        if len(data) < piece.stop - piece.start:
            size = self._store.size(piece.file)
            raise self._damage(name, piece, f"it ends at byte {piece.stop:,}, but the file has only {size:,}")
        return data

    def _verify(self, name: str, piece: _Piece, summed: Sequence[bytes | memoryview]) -> None:
        # On every read, not only the first: the bytes are fetched anew, and the file may have changed.
        if (found := checksum(*summed)) != piece.crc:
            raise self._damage(name, piece, f"its checksum is {found:08x}, but the index says {piece.crc:08x}")

    def _what(self, name: str, piece: _Piece) -> str:
        return f"the variable {name!r} in {self._store.describe(piece.file)}"

    def _damage(self, name: str, piece: _Piece, symptom: str) -> FormatError:
        place = self._store.describe(piece.file)
        if found := diagnose(self._store.read(piece.file, 0, 1024)):
            return found.error(place, "holds no variables").within(f"the variable {name!r} cannot be read")
        return FormatError(f"{self._what(name, piece)} is damaged: {symptom}", place=place, remedy=_GET_IT_AGAIN)


def _stored_bytes(entry: _BundleEntry) -> int:
    return sum(piece.stop - piece.start for piece in entry.pieces)


def assembled(
    parts: Sequence[tuple[tuple[slice, ...], Callable[[], Array]]], dtype: DType, shape: tuple[int, ...], what: str
) -> Array:
    """A partitioned variable, from the region of each slice and the means to read it."""
    held, size = sum(math.prod(region_shape(region)) for region, _ in parts), math.prod(shape)
    if held != size:
        raise FormatError(f"the slices of {what} hold {held:,} of {size:,} values")
    arrays = [read() for _, read in parts]
    whole, covered = np.empty(shape, dtype), np.zeros(shape, bool)
    for (region, _), array in zip(parts, arrays, strict=True):
        whole[region or ...], covered[region] = array, True
    if not covered.all():
        raise FormatError(f"the slices of {what} overlap and leave a gap")
    return whole


def extents_of(message: Message) -> list[tuple[int, int]]:
    return [(extent.start, extent.length if extent.HasField("length") else -1) for extent in message.extent]


def region_of(extents: Sequence[tuple[int, int]], shape: tuple[int, ...], what: str) -> tuple[slice, ...]:
    """From a start and a length for each axis; the length -1 takes the whole axis."""
    region = tuple(
        slice(start, size if length == -1 else start + length)
        for (start, length), size in zip(extents, shape, strict=False)
    )
    if len(extents) != len(shape) or not all(0 <= r.start <= r.stop <= n for r, n in zip(region, shape, strict=True)):
        raise FormatError(f"{what} has shape {shape_text(shape)}, which the slice {list(extents)} does not fit")
    return region


def region_shape(region: Sequence[slice]) -> tuple[int, ...]:
    return tuple(axis.stop - axis.start for axis in region)


def _slice_key(name: bytes, extents: Sequence[tuple[int, int]]) -> bytes:
    """In TensorFlow's OrderedCode: zero, the name, the rank, then each start and length."""
    escaped = b"".join({0: b"\0\xff", 255: b"\xff\0"}.get(byte, bytes([byte])) for byte in name)
    rank = bytes([1, len(extents)]) if extents else b"\0"
    return _SLICE_MARK + escaped + b"\0\1" + rank + b"".join(_signed(n) for extent in extents for n in extent)


def _signed(number: int) -> bytes:
    width = max(number, ~number).bit_length() // 7 + 1
    return (number % (1 << 8 * width) ^ ((1 << width) - 1) << 7 * width).to_bytes(width, "big")
