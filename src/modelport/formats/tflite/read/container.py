"""A TFLite file as verified Python objects: every index in it leads somewhere."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from modelport.errors import UnsupportedError
from modelport.formats.flatbuffer import Buffer
from modelport.formats.tflite.names import MODEL_IDENTIFIER
from modelport.formats.tflite.read.tensors import TensorEntry, read_tensor
from modelport.formats.tflite.schema import VERSION, Record, model_schema
from modelport.graph.dtypes import Array
from modelport.limits import Limits

CUSTOM = "CUSTOM"
_OMITTED = -1


@dataclass(frozen=True, eq=False)
class OperatorEntry:
    record: Record
    name: str
    """A builtin op's name in the schema, or a custom op's own."""
    is_custom: bool
    inputs: Sequence[TensorEntry | None]
    outputs: Sequence[TensorEntry]
    options: Record | None
    custom_options: Array


@dataclass(frozen=True, eq=False)
class SubgraphEntry:
    record: Record
    tensors: Sequence[TensorEntry]
    inputs: Sequence[TensorEntry]
    outputs: Sequence[TensorEntry]
    operators: Sequence[OperatorEntry]


@dataclass(frozen=True, eq=False)
class ModelEntry:
    record: Record
    subgraphs: Sequence[SubgraphEntry]
    metadata: Mapping[str, Array]
    """The bytes of each entry, by its name."""
    appendix: memoryview
    """What follows the model in its file."""


def read_container(data: memoryview, place: str, limits: Limits) -> ModelEntry:
    buffer = Buffer(data, place)
    model = model_schema().unpack("Model", buffer.root("Model", MODEL_IDENTIFIER))
    if model["version"] != VERSION:
        raise model.fault("version", f"is {model['version']}, not {VERSION}")
    if not model["subgraphs"]:
        raise model.fault("subgraphs", "is empty")
    count = sum(len(subgraph["tensors"]) + len(subgraph["operators"]) for subgraph in model["subgraphs"])
    limits.enforce("nodes", count, f"the tensors and operators of {place}")
    if model["external_buffers"]:
        raise UnsupportedError.at(place, "keeps its weights in other files (Model.external_buffers)")
    buffers = [_bytes(buffer, entry, "data", "offset", "size") for entry in model["buffers"]]
    subgraphs = [_subgraph(subgraph, model, buffer, buffers, limits) for subgraph in model["subgraphs"]]
    metadata = {entry["name"] or "": entry.member("buffer", buffers, "buffers") for entry in model["metadata"]}
    return ModelEntry(model, subgraphs, metadata, data[buffer.extent :])


def _bytes(buffer: Buffer, record: Record, inside: str, offset: str, size: str) -> Array:
    """A model of over 2 GB keeps its bytes after the FlatBuffer. The offset 1 is a stand-in for none."""
    if record[offset] <= 1:
        return np.asarray(record[inside])
    return np.frombuffer(buffer.span(record[offset], record[size], 1, f"{record.path}.{offset}"), np.uint8)


def _subgraph(record: Record, model: Record, buffer: Buffer, buffers: Sequence[Array], limits: Limits) -> SubgraphEntry:
    tensors = [read_tensor(tensor, buffers, limits) for tensor in record["tensors"]]
    operators = []
    for operator in record["operators"]:
        name, is_custom = _op_name(operator.member("opcode_index", model["operator_codes"], "operator codes"))
        inputs = _chosen(operator, "inputs", tensors, may_omit=True)
        options = (
            operator["builtin_options"] if operator["builtin_options_2"] is None else operator["builtin_options_2"]
        )
        custom = _bytes(buffer, operator, "custom_options", "large_custom_options_offset", "large_custom_options_size")
        outputs = _chosen(operator, "outputs", tensors)
        operators.append(OperatorEntry(operator, name, is_custom, inputs, outputs, options, custom))
    inputs, outputs = _chosen(record, "inputs", tensors), _chosen(record, "outputs", tensors)
    return SubgraphEntry(record, tensors, inputs, outputs, operators)


def _op_name(code: Record) -> tuple[str, bool]:
    names, newer = model_schema().enums["BuiltinOperator"], code["builtin_code"]
    # Old files have only the narrow field, and new ones put a stand-in there for the later ops.
    number = max(code["deprecated_builtin_code"], names.index(newer) if isinstance(newer, str) else newer)
    if number < 0:
        raise code.fault("builtin_code", f"is {number}")
    name = names[number] if number < len(names) else f"BUILTIN_{number}"
    if name == CUSTOM and not code["custom_code"]:
        raise code.fault("custom_code", "is missing")
    return (code["custom_code"], True) if name == CUSTOM else (name, False)


def _chosen(record: Record, field: str, tensors: Sequence[TensorEntry], *, may_omit: bool = False) -> list[Any]:
    indices = record[field].tolist()
    for index in indices:
        if not (0 <= index < len(tensors) or (may_omit and index == _OMITTED)):
            raise record.fault(field, f"names tensor {index}, but there are {len(tensors)}")
    return [None if index == _OMITTED else tensors[index] for index in indices]
