"""Reads an ONNX file into the form that `graph/onnx_nodes.py` describes."""

from __future__ import annotations

import json
import math
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import helper, numpy_helper

from modelport.errors import FRESH_COPY, FormatError, UnsupportedError, printable
from modelport.formats import labels
from modelport.formats.label_files import names_under, with_labels, with_labels_beside
from modelport.formats.onnx.names import FORMAT, LABELS_KEY, PREPARATION_KEY
from modelport.formats.package import Package
from modelport.formats.preparation import Preparation
from modelport.graph.dtypes import STRING, Array, as_strings
from modelport.graph.ir import DEFAULT_SIGNATURE, Graph, Node, Ref, Signature, TensorSpec
from modelport.graph.onnx_nodes import ONNX_NODE_ATTR, ONNX_OUTPUTS_ATTR, ONNX_PREFIX
from modelport.graph.weights import Weight
from modelport.runtime.ort.as_is import type_of
from modelport.storage import Source
from modelport.storage.names import inside


def read(source: Source, name: str) -> Package:
    place = source.store.describe(name)
    try:
        model = onnx.ModelProto.FromString(bytes(source.contents(name, "protobuf_bytes")))
    except DecodeError:
        raise FormatError.at(place, "is cut short or damaged, so it is no whole ONNX model", FRESH_COPY) from None
    if not (model.graph.output and model.opset_import):
        raise FormatError.at(place, "is cut short, or an ONNX model without outputs", FRESH_COPY)
    source.limits.enforce("nodes", len(model.graph.node), f"the nodes of {place}")
    tensors = _Tensors(source, name)
    try:
        package = _package(model, tensors, place)
    except (KeyError, TypeError, ValueError) as error:  # Protobuf gives bytes for a name that is not UTF-8.
        raise FormatError.at(place, f"is damaged: {printable(str(error))[:200]}", FRESH_COPY) from None
    source.store.pin(tensors.files, keep=True)
    return with_labels_beside(_with_metadata(replace(package, files=list(tensors.files)), model, source, place), source)


def _package(model: onnx.ModelProto, tensors: _Tensors, place: str) -> Package:
    graph = model.graph
    if graph.sparse_initializer or any(node.op_type == "EPContext" for node in graph.node):
        raise UnsupportedError.at(place, "has sparse initializers or is compiled for one device", "Export it plainly.")
    for part in (*graph.node, *model.functions):
        tensors.bring_inside(part)
    weights = {tensor.name: tensors.weight(tensor.name, tensor) for tensor in graph.initializer}
    nodes = {name: _constant(name, weight) for name, weight in weights.items()}
    inputs = {}
    for info in graph.input:
        dtype, shape = type_of(info)
        attrs = {"dtype": dtype, "shape": shape}
        if dtype is None:
            raise UnsupportedError.at(place, f"has the input {info.name!r}, which is not a tensor")
        if info.name not in weights:
            nodes[info.name] = Node(info.name, "Placeholder", (), attrs)
            inputs[info.name] = TensorSpec(str(Ref(info.name)), dtype, shape)
        elif model.ir_version >= 4:  # Before that, every initializer had to be listed as an input.
            default = _constant(f"{info.name}#default", weights[info.name])
            nodes[default.name] = replace(default, attrs={**default.attrs, "_is_default": True})
            nodes[info.name] = Node(info.name, "PlaceholderWithDefault", (Ref(default.name),), attrs)
    for proto in graph.node:
        for node in _nodes_of(proto, tensors):
            if nodes.setdefault(node.name, node) is not node:
                raise ValueError(f"two nodes give the value {node.name!r}")
    outputs = {info.name: TensorSpec(str(Ref(info.name)), *type_of(info)) for info in graph.output}
    names = None
    for proto in graph.node:
        if proto.op_type == "ZipMap" and proto.output[0] in outputs:  # It only pairs scores with their classes.
            outputs[proto.output[0]] = TensorSpec(str(Ref(proto.input[0])), None, None)
            names = [str(x) for a in proto.attribute for x in (*a.ints, *map(bytes.decode, a.strings))]
    header = onnx.ModelProto(
        ir_version=model.ir_version,
        opset_import=model.opset_import,
        functions=model.functions,
        metadata_props=model.metadata_props,
    )
    return Package(
        format=FORMAT,
        weights=weights,
        graph=Graph(nodes, onnx_header=header.SerializeToString()),
        signatures={DEFAULT_SIGNATURE: Signature(inputs, outputs)},
        labels=names,
        origin={"generated_by": f"{model.producer_name} {model.producer_version}".strip()}
        if model.producer_name
        else {},
        details={"opsets": {entry.domain or "ai.onnx": entry.version for entry in model.opset_import}},
    )


def _constant(name: str, weight: Weight) -> Node:
    return Node(name, "Const", (), {"value": weight, "dtype": weight.dtype})


def _nodes_of(proto: onnx.NodeProto, tensors: _Tensors) -> Iterator[Node]:
    results = tuple(filter(None, proto.output))
    if proto.op_type == "Constant" and [a.name for a in proto.attribute] == ["value"] and len(results) == 1:
        yield _constant(results[0], tensors.weight(results[0], proto.attribute[0].t))
    elif results:
        name = results[0] if len(results) == 1 else f"{results[0]}#node"
        inputs = (*filter(None, proto.input), *dict.fromkeys(_captured(proto)))
        attrs = {ONNX_NODE_ATTR: proto.SerializeToString(), ONNX_OUTPUTS_ATTR: results}
        yield Node(name, ONNX_PREFIX + proto.op_type, tuple(map(Ref, inputs)), attrs)
        if len(results) > 1:
            yield from (Node(result, "Identity", (Ref(name, index),)) for index, result in enumerate(results))


def _captured(proto: onnx.NodeProto) -> Iterator[str]:
    """The outer values that a node's branches and loops read. Protobuf limits how deep those nest."""
    for body in (graph for attribute in proto.attribute for graph in (attribute.g, *attribute.graphs)):
        own = {
            "",
            *(x.name for x in body.input),
            *(x.name for x in body.initializer),
            *(x for node in body.node for x in node.output),
        }
        read = [*(x for node in body.node for x in (*node.input, *_captured(node))), *(x.name for x in body.output)]
        yield from (name for name in read if name not in own)


def _with_metadata(package: Package, model: onnx.ModelProto, source: Source, place: str) -> Package:
    entries: Mapping[str, str] = {entry.key: entry.value for entry in model.metadata_props}
    parsed = {key: _json(entries[key]) for key in (LABELS_KEY, PREPARATION_KEY) if key in entries}
    package = replace(package, preparation=Preparation.from_record(parsed.get(PREPARATION_KEY), place))
    found = labels.LabelList(names_under(parsed, LABELS_KEY), about=entries)
    if not found.names and entries.get("author") == "Ultralytics":  # Its names are Python's text of a dict.
        found = found._replace(names=labels.from_yaml(f"names: {entries.get('names', '')}", source.limits).names)
    return with_labels(package, found, place, source.limits)


def _json(text: str) -> object:
    """Other programs may use the same keys for plain text."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


class _Tensors:
    """Reads a model's tensors. ONNX Runtime never gets the name of a file, so it opens none."""

    def __init__(self, source: Source, name: str) -> None:
        self._source, self._folder = source, posixpath.dirname(name)
        self.files = {name: None}

    def weight(self, name: str, tensor: onnx.TensorProto) -> Weight:
        dtype, shape = helper.tensor_dtype_to_np_dtype(tensor.data_type), tuple(tensor.dims)
        if min(shape, default=0) < 0:
            raise ValueError(f"the tensor {name!r} has a negative size")
        self._source.limits.enforce("tensor_bytes", math.prod(shape) * dtype.itemsize, f"the tensor {name!r}")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            self.files[self._span(tensor)[0]] = None
        return Weight(name, dtype, shape, partial(self._array, name, tensor))

    def bring_inside(self, message: Message) -> None:
        """Put the external data of all tensors below `message` into them."""
        if isinstance(message, onnx.TensorProto):
            if message.data_location == onnx.TensorProto.EXTERNAL:
                self.files[self._span(message)[0]] = None
                message.CopyFrom(self._inline(message))
            return
        for field, value in message.ListFields():
            for member in () if field.message_type is None else [value] if isinstance(value, Message) else value:
                self.bring_inside(member)

    def _span(self, tensor: onnx.TensorProto) -> tuple[str, int, int | None]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        start, length = int(entries.get("offset", 0)), int(entries.get("length", 0))
        if min(start, length) < 0:
            raise ValueError(f"the tensor {tensor.name!r} has a negative offset or length")
        return posixpath.join(self._folder, inside(entries["location"])), start, start + length if length else None

    def _inline(self, tensor: onnx.TensorProto) -> onnx.TensorProto:
        data = bytes(self._source.store.read(*self._span(tensor)))
        return onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=data)

    def _array(self, name: str, tensor: onnx.TensorProto) -> Array:
        whole = self._inline(tensor) if tensor.data_location == onnx.TensorProto.EXTERNAL else tensor
        try:
            array = numpy_helper.to_array(whole)
        except (TypeError, ValueError):
            raise FormatError.at(f"weight {name!r}", "has more or less data than its shape needs", FRESH_COPY) from None
        return as_strings(array) if array.dtype == STRING else array
