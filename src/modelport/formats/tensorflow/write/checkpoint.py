"""Writes tensor bundles: a checkpoint on its own, or a SavedModel's variables."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from modelport.errors import InputError, UnsupportedError, listing
from modelport.formats.package import Package
from modelport.formats.tensorflow import messages
from modelport.formats.tensorflow.extras import SavedModelExtras
from modelport.formats.tensorflow.messages import Message
from modelport.formats.tensorflow.names import INDEX_SUFFIX
from modelport.formats.tensorflow.opaque import OpaqueWeight
from modelport.formats.tensorflow.read.bundle import BUNDLE_VERSION, MOST_SHARDS, length_words, shard_name
from modelport.formats.tensorflow.read.checkpoint import STATE_FILE
from modelport.formats.tensorflow.table import UINT32, write_table
from modelport.graph.checksums import checksum
from modelport.graph.dtypes import STRING, tensorflow_number
from modelport.graph.tensor_proto import raw_bytes, varint, write_shape
from modelport.graph.weights import Weight

PREFIX = "variables"


def write(package: Package, path: Path, *, shard_size: int | None = None) -> None:
    """A folder that `tf.train.load_checkpoint` opens. No shard passes `shard_size` bytes unless one tensor does."""
    if shard_size is not None and (type(shard_size) is not int or shard_size < 1):
        raise InputError(f"shard_size must be a positive number of bytes, not {shard_size!r}")
    object_graph = package.native.object_graph if isinstance(package.native, SavedModelExtras) else {}
    write_bundle({**package.weights, **object_graph}, path, shard_size)
    (path / STATE_FILE).write_bytes(f'model_checkpoint_path: "{PREFIX}"\n'.encode())


def write_bundle(weights: Mapping[str, Weight], folder: Path, shard_size: int | None = None) -> None:
    """One tensor is in memory at a time."""
    if reserved := [name for name in weights if not name or name.startswith("\0")]:
        raise UnsupportedError(f"a name in a checkpoint cannot be empty or start with NUL: {listing(reserved)}")
    entries = {name: _entry(name, weight) for name, weight in weights.items()}
    # Wider elements go first, so that every tensor is aligned for mapping without any padding.
    order = sorted(weights, key=lambda name: (weights[name].dtype == STRING, -weights[name].dtype.itemsize, name))
    shards: list[list[str]] = [[]]
    filled = 0
    for name in order:
        size = _stored_size(weights[name]) if shard_size else 0
        if shard_size and filled and filled + size > shard_size:
            shards.append([])
            filled = 0
        shards[-1].append(name)
        filled += size
    if len(shards) >= MOST_SHARDS:
        raise InputError(f"shard_size={shard_size} gives {len(shards):,} shards, too many for a checkpoint")
    folder.mkdir()
    for number, names in enumerate(shards):
        with open(folder / shard_name(PREFIX, number, len(shards)), "wb") as file:
            for name in names:
                entries[name].shard_id = number
                _append(file, weights[name], entries[name])
    header = messages.new("BundleHeader", num_shards=len(shards), version={"producer": BUNDLE_VERSION})
    table = ((name.encode("utf-8", "surrogateescape"), entry) for name, entry in {"": header, **entries}.items())
    (folder / f"{PREFIX}{INDEX_SUFFIX}").write_bytes(write_table((key, e.SerializeToString()) for key, e in table))


def _entry(name: str, weight: Weight) -> Message:
    try:
        code = weight.code if isinstance(weight, OpaqueWeight) else tensorflow_number(weight.dtype.newbyteorder("="))
    except UnsupportedError as error:
        raise UnsupportedError(f"weight {name!r} cannot go in a checkpoint: {error}") from None
    entry = messages.new("BundleEntry", dtype=code)
    write_shape(entry.shape, weight.shape)
    return entry


def _stored_size(weight: Weight) -> int:
    if isinstance(weight, OpaqueWeight):
        return weight.stored_bytes or 0
    if weight.dtype != STRING:
        return weight.nbytes
    return UINT32.size + sum(len(varint(len(string))) + len(string) for string in weight.read().flat)


def _append(file: BinaryIO, weight: Weight, entry: Message) -> None:
    entry.offset = file.tell()
    if isinstance(weight, OpaqueWeight):
        file.write(weight.encoded())
        entry.crc32c = weight.crc
    elif weight.dtype == STRING:
        array = weight.read()
        lengths = length_words(array)
        rest = UINT32.pack(checksum(lengths)) + b"".join(array.flat)
        file.write(b"".join(map(varint, lengths.tolist())))
        file.write(rest)
        entry.crc32c = checksum(lengths, rest)
    else:
        data = raw_bytes(weight.read())
        file.write(data.data)
        entry.crc32c = checksum(data)
    entry.size = file.tell() - entry.offset
