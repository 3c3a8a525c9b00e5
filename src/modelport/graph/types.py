"""Element types of a graph's tensors, worked out from the op schemas alone."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from modelport.errors import FormatError
from modelport.graph.dtypes import DType
from modelport.graph.ir import Graph, Node, Ref
from modelport.graph.schemas import OpSchema, find_schema
from modelport.graph.traversal import ordered


def typed_nodes(nodes: Mapping[str, Node], schemas: Mapping[str, OpSchema]) -> tuple[dict[str, Node], dict[Ref, DType]]:
    """The nodes, inputs first, with the type and count attributes that their inputs imply; and each tensor's type.

    Tensors of unknown ops have no entry.
    """
    typed: dict[str, Node] = {}
    types: dict[Ref, DType] = {}
    for node in ordered(nodes, nodes):
        typed[node.name] = node
        schema = find_schema(node.op) or schemas.get(node.op)
        if schema is None:
            continue
        try:
            implied = schema.attrs_from_inputs([types.get(ref) for ref in node.inputs], node.attrs)
        except FormatError:  # Reported with its place if an output ever needs this node.
            implied = {}
        attrs = {**node.attrs, **implied}
        if node.op == "Const" and "value" in attrs:
            attrs.setdefault("dtype", attrs["value"].dtype)
        typed[node.name] = replace(node, attrs=attrs)
        for index, dtype in enumerate(schema.output_types(attrs)):
            if dtype is not None:
                types[Ref(node.name, index)] = dtype
    return typed, types


def with_types(graph: Graph) -> Graph:
    """`graph` with the attributes, such as `T` and `N`, that TensorFlow insists on."""
    functions = {
        name: replace(function, nodes=typed_nodes(function.nodes, graph.schemas)[0])
        for name, function in graph.functions.items()
    }
    return replace(graph, nodes=typed_nodes(graph.nodes, graph.schemas)[0], functions=functions)
