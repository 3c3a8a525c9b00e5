"""Turns the variables that nothing assigns into constants."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from modelport.graph.dtypes import INT32, DType
from modelport.graph.ir import Graph, Node, Ref, resource_name
from modelport.graph.passes.flows import DisjointSets, Place, flows_through
from modelport.graph.schemas import find_schema
from modelport.graph.traversal import called_functions
from modelport.graph.types import with_types

_READERS = {
    "ReadVariableOp": "Identity",
    "ResourceGather": "GatherV2",
    "ResourceGatherNd": "GatherNd",
    "VariableShape": "Shape",
    "DisableCopyOnRead": "NoOp",
}


def freeze_variables(graph: Graph) -> Graph:
    """`graph` with a Const in place of each saved variable that is only read. The others stay in `variables`.

    Prune first, or an assignment that no signature reaches keeps its variable.
    """
    scopes = {"": graph.nodes} | {name: function.nodes for name, function in graph.functions.items()}
    groups = DisjointSets()
    opened: list[tuple[Place, str]] = []
    pinned: list[Place] = []
    for scope, nodes in scopes.items():
        for node in nodes.values():
            if node.op in ("VarHandleOp", "VariableV2"):
                opened.append(((scope, Ref(node.name)), resource_name(node)))
                groups.join((scope, Ref(node.name)), ("variable", Ref(resource_name(node))))
            flows = list(flows_through(scope, node, graph.functions))
            for first, second in flows:
                groups.join(first, second)
            if not flows and node.op not in _READERS:
                pinned += [(scope, ref) for ref in _changeable_inputs(node)]
    pinned += [place for place, name in opened if name not in graph.variables]
    kept = {groups.find(place) for place in pinned}
    frozen = {name: graph.variables[name] for place, name in opened if groups.find(place) not in kept}
    types = {groups.find(place): frozen[name].dtype for place, name in opened if name in frozen}

    def rewritten(scope: str) -> dict[str, Node]:
        def type_of(ref: Ref) -> DType | None:
            return types.get(groups.find((scope, ref)))

        nodes: dict[str, Node] = {}
        for node in scopes[scope].values():
            if node.op in ("VarHandleOp", "VariableV2") and (weight := frozen.get(resource_name(node))):
                node = Node(node.name, "Const", (), {"value": weight, "dtype": weight.dtype}, node.control)
            elif node.op == "Placeholder" and (dtype := type_of(Ref(node.name))) is not None:
                node = replace(node, attrs={"dtype": dtype})
            elif node.op in _READERS and node.inputs and type_of(node.inputs[0]) is not None:
                node = _reading_a_tensor(node, nodes)
            elif "Tout" in node.attrs and any(called_functions(node)):
                own = (type_of(Ref(node.name, index)) for index in range(len(node.attrs["Tout"])))
                changed = (old if new is None else new for old, new in zip(node.attrs["Tout"], own, strict=True))
                node = replace(node, attrs={**node.attrs, "Tout": tuple(changed)})
            if "output_shapes" in node.attrs and any(type_of(ref) is not None for ref in node.inputs):
                node = replace(node, attrs={**node.attrs, "output_shapes": ()})  # A handle's shape was a scalar's.
            nodes[node.name] = node
        return nodes

    functions = {name: replace(function, nodes=rewritten(name)) for name, function in graph.functions.items()}
    variables = {name: weight for name, weight in graph.variables.items() if name not in frozen}
    return with_types(replace(graph, nodes=rewritten(""), functions=functions, variables=variables))


def _reading_a_tensor(node: Node, nodes: dict[str, Node]) -> Node:
    op, inputs = _READERS[node.op], node.inputs
    attrs = {key: value for key, value in node.attrs.items() if key in ("batch_dims", "out_type")}
    if op == "GatherV2":
        axis = np.array(attrs.get("batch_dims", 0), INT32)
        name = f"{node.name}/frozen_axis"
        nodes[name] = Node(name, "Const", (), {"value": axis, "dtype": INT32})
        inputs = (*inputs, Ref(name))
    return Node(node.name, op, () if op == "NoOp" else inputs, attrs, node.control)


def _changeable_inputs(node: Node) -> Iterator[Ref]:
    """The inputs through which `node` could reach a variable itself, and not only its value."""
    schema = find_schema(node.op)
    if schema is None:
        yield from node.inputs
        return
    for argument, group in zip(schema.inputs, schema.group_inputs(node.inputs, node.attrs), strict=True):
        if argument.is_ref or (argument.dtype is not None and argument.dtype.names == ("resource",)):
            yield from group if isinstance(group, list) else [group]
