"""A checkpoint of format version 1, in which the table holds the values themselves and there is no index."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from modelport.errors import FormatError
from modelport.formats.package import ReadOptions
from modelport.formats.tensorflow import messages
from modelport.formats.tensorflow.messages import Message
from modelport.formats.tensorflow.read.bundle import assembled, extents_of, region_of, region_shape
from modelport.formats.tensorflow.table import read_table
from modelport.graph.dtypes import Array, DType
from modelport.graph.tensor_proto import listed_values, stored_dtype, stored_shape
from modelport.graph.weights import Weight
from modelport.storage import Store

_EVERY_FILE = "Copy or download every file of the checkpoint."


class OneFileCheckpoint:
    """The variables in such files, one for each shard. Opening reads them whole, since nothing says where one is."""

    def __init__(self, store: Store, files: Sequence[str], options: ReadOptions) -> None:
        self.place = store.describe(files[0])
        self.files = list(files)
        self.weights: dict[str, Weight] = {}
        declared: dict[str, Message] = {}
        slices: dict[str, list[Message]] = defaultdict(list)
        for file in files:
            place = store.describe(file)
            if not store.exists(file):
                raise FormatError.at(place, "is missing", _EVERY_FILE)
            table = read_table(store.read_within(file, options.limits, "protobuf_bytes"), place, options.limits)
            header = messages.decode("SavedTensorSlices", table.pop(b"", b""), place, options.limits)
            if not header.HasField("meta"):
                raise FormatError.at(place, "is a checkpoint's index, without its data files", _EVERY_FILE)
            declared |= {tensor.name: tensor for tensor in header.meta.tensor}
            while table:
                part = messages.decode("SavedTensorSlices", table.popitem()[1], place, options.limits).data
                slices[part.name].append(part)
        for name, tensor in sorted(declared.items()):
            what = f"the variable {name!r} in {self.place}"
            try:
                dtype = stored_dtype(tensor.type, what)
                shape = stored_shape(tensor.shape, dtype, what)
                self.weights[name] = Weight(name, dtype, shape, partial(_load, slices[name], dtype, shape, what))
            except FormatError as error:
                options.damaged(error)


def _load(slices: Sequence[Message], dtype: DType, shape: tuple[int, ...], what: str) -> Array:
    regions = [region_of(extents_of(part.slice), shape, what) for part in slices]
    parts = [
        (region, partial(_values, part.data, dtype, region_shape(region), what))
        for region, part in zip(regions, slices, strict=True)
    ]
    return assembled(parts, dtype, shape, what)


def _values(tensor: Message, dtype: DType, shape: tuple[int, ...], what: str) -> Array:
    values = listed_values(tensor, dtype, what)
    if values.size != math.prod(shape):
        raise FormatError(f"a slice of {what} holds {values.size:,} of its {math.prod(shape):,} values")
    return values.reshape(shape)
