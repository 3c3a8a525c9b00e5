"""The IR as a GraphDef message that TensorFlow accepts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from modelport.errors import FormatError, UnsupportedError, listing, printable
from modelport.formats.tensorflow.attributes import write_attr
from modelport.formats.tensorflow.messages import Message
from modelport.graph.dtypes import DType, tensorflow_number
from modelport.graph.ir import UNSUPPORTED_OP, Function, Graph, Node, Ref
from modelport.graph.schemas import OpSchema, find_schema
from modelport.graph.traversal import all_nodes
from modelport.graph.types import typed_nodes
from modelport.graph.weights import Weight

GRAPH_VERSION = 1395  # TensorFlow 2.12's. Any later or somewhat earlier release reads it.
MOST_MESSAGE_BYTES = 2**31 - 1

_OLDEST_READER = 12  # The first to know function libraries.
_NEED_THEIR_PROCESS = ("EagerPyFunc", "PyFunc", "PyFuncStateless")


def refuse(target: str, obstacles: Mapping[str, Iterable[str]]) -> None:
    """Raise one error for all that `target` cannot hold, given the nodes at which each obstacle is."""
    if obstacles:
        found = "; ".join(f"{printable(what)} at {listing(nodes, 3)}" for what, nodes in sorted(obstacles.items()))
        raise UnsupportedError(f"the model cannot be written as {target}, which cannot express: {found}")


def refuse_foreign_ops(graph: Graph, target: str) -> None:
    obstacles = defaultdict(list)
    for node in all_nodes(graph):
        if node.op == UNSUPPORTED_OP:
            obstacles[str(node.attrs.get("what"))].append(node.name)
        elif find_schema(node.op) is None or node.op in _NEED_THEIR_PROCESS:
            obstacles[f"op {node.op}"].append(node.name)
        else:
            try:
                schema_of(node).group_inputs(node.inputs, node.attrs)
            except FormatError as error:
                raise FormatError(f"node {node.name!r}: {error}") from None
    refuse(target, obstacles)


def encode_graph(message: Message, graph: Graph, target: str) -> None:
    """Fill `message`. The graph's names must be valid already."""
    values = (node.attrs.get("value") for node in all_nodes(graph))
    _refuse_size(sum(value.nbytes for value in values if isinstance(value, Weight | np.ndarray)), target)
    encoder = _Encoder()
    for node in typed_nodes(graph.nodes, {})[0].values():
        encoder.node(message.node.add(), node, (str(ref) if ref.output else ref.node for ref in node.inputs))
    for name in sorted(graph.functions):
        encoder.function(message.library.function.add(), graph.functions[name])
    refuse(target, encoder.obstacles)
    message.versions.producer = GRAPH_VERSION
    message.versions.min_consumer = _OLDEST_READER if graph.functions else 0


def serialized(message: Message, target: str) -> bytes:
    data: bytes = message.SerializeToString()
    _refuse_size(len(data), target)
    return data


def _refuse_size(size: int, target: str) -> None:
    if size > MOST_MESSAGE_BYTES:
        raise UnsupportedError(
            f"the model cannot be written as {target}: its graph and constants take {size:,} bytes, and a protobuf "
            f"message holds {MOST_MESSAGE_BYTES:,}. Only a SavedModel's variables are stored outside the graph."
        )


def schema_of(node: Node) -> OpSchema:
    schema = find_schema(node.op)
    assert schema is not None, "foreign ops have been refused"
    return schema


class _Encoder:
    def __init__(self) -> None:
        self.obstacles: dict[str, list[str]] = defaultdict(list)

    def node(self, message: Message, node: Node, inputs: Iterable[str]) -> None:
        schema = schema_of(node)
        message.name, message.op = node.name, node.op
        message.input.extend([*inputs, *(f"^{name}" for name in dict.fromkeys(node.control))])
        attrs = {key: value for key, value in node.attrs.items() if not key.startswith("_")}
        if node.op == "Const" and "value" in attrs:
            attrs["value"] = _contents(attrs["value"], attrs["dtype"])
        for key in sorted(attrs.keys() | schema.attr_types.keys()):
            if key not in schema.attr_types:
                self.obstacles[f"op {node.op} with the attribute {key!r}"].append(node.name)
            elif key in attrs:
                try:
                    write_attr(message.attr.add(key=key).value, schema.attr_types[key], attrs[key])
                except (AttributeError, TypeError, ValueError):
                    self.obstacles[f"op {node.op} whose {key!r} is no {schema.attr_types[key]}"].append(node.name)
            elif key not in schema.defaults:
                self.obstacles[f"op {node.op} without the attribute {key!r}"].append(node.name)
        if any(argument.is_ref for argument in schema.inputs):
            self.obstacles[f"op {node.op} on this kind of reference"].append(node.name)

    def function(self, message: Message, function: Function) -> None:
        nodes, types = typed_nodes(function.nodes, {})
        arguments = set(function.inputs)

        def spelled(ref: Ref) -> str:
            return ref.node if ref.node in arguments else _output_name(nodes[ref.node], ref.output)

        def declare(definitions: Message, name: str, ref: Ref) -> None:
            if ref in types:
                definitions.add(name=name, type=tensorflow_number(types[ref]))
            else:
                self.obstacles["a function's argument or result of unknown type"].append(f"{function.name}/{ref}")

        signature = message.signature
        signature.name = function.name
        signature.is_stateful = any(schema_of(node).stateful for node in nodes.values())
        for name in function.inputs:
            declare(signature.input_arg, name, Ref(name))
        for index, ref in enumerate(function.outputs):
            declare(signature.output_arg, f"result_{index}", ref)
            message.ret.add(key=f"result_{index}", value=spelled(ref))
        for name in dict.fromkeys(function.control_outputs):
            signature.control_output.append(name)
            message.control_ret.add(key=name, value=name)
        for node in nodes.values():
            if node.name not in arguments:
                self.node(message.node_def.add(), node, map(spelled, node.inputs))


def _contents(value: Any, dtype: DType) -> Any:
    array = value.read() if isinstance(value, Weight) else np.asarray(value)
    return array.astype(dtype, copy=False)


def _output_name(node: Node, index: int) -> str:
    """As a function's body spells it: `node:output:position`."""
    schema = schema_of(node)
    attrs, position = {**schema.defaults, **node.attrs}, index
    for argument in schema.outputs:
        length = argument.length(attrs) or 0
        if position < length:
            return f"{node.name}:{argument.name}:{position}"
        position -= length
    raise UnsupportedError(f"output {index} of node {node.name!r} is read, but this {node.op} has no such output")
