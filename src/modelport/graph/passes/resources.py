"""Turns TF1's reference variables into resource variables."""

from __future__ import annotations

from dataclasses import replace

from modelport.graph.building.names import Names
from modelport.graph.ir import Graph, Node, Ref, resource_name
from modelport.graph.schemas import find_schema
from modelport.graph.traits import VARIABLE_OPS, writes_state
from modelport.graph.traversal import ordered
from modelport.graph.weights import Weight

_RESOURCE_TWINS = {
    "Assign": "AssignVariableOp",
    "AssignAdd": "AssignAddVariableOp",
    "AssignSub": "AssignSubVariableOp",
    "IsVariableInitialized": "VarIsInitializedOp",
}
"""The other ops on reference variables only gain the prefix `Resource`."""


def without_reference_variables(graph: Graph) -> Graph:
    """`graph` with resource variables at its top level. A node that was a reference variable becomes its handle.

    A reference that enters a branch or a loop becomes its value there, which an op that assigns it cannot take.
    """
    if not any(node.op == "VariableV2" for node in graph.nodes.values()):
        return graph
    rewrite = ResourceRewrite(graph, shares_node_names=False)
    for node in ordered(graph.nodes, graph.nodes):
        (rewrite.variable if node.op in VARIABLE_OPS else rewrite.other)(node)
    return replace(graph, nodes=rewrite.nodes)


class ResourceRewrite:
    """Is given each top-level node after its inputs. With `shares_node_names`, a variable is renamed after its node."""

    def __init__(self, graph: Graph, *, shares_node_names: bool) -> None:
        self._shares_node_names = shares_node_names
        self.nodes: dict[str, Node] = {}
        self.variables: dict[str, Weight] = {}
        self._graph = graph
        self._names = Names(graph.nodes)
        self._handles: dict[str | Weight, str] = {}
        """By resource name, or by the constant that became the variable."""
        self._references: dict[Ref, str] = {}
        """The handle behind each tensor that was a reference to a variable."""
        self._reads: dict[tuple[str, tuple[str, ...]], Ref] = {}
        self._moved: dict[Ref, Ref] = {}
        setup = {node.name for node in ordered(graph.nodes, graph.initializers)}
        writers = (node for node in graph.nodes.values() if writes_state(node.op) and node.name not in setup)
        self._changing = {
            ref for node in writers for ref in node.inputs[:1] if graph.nodes[ref.node].op == "VariableV2"
        }
        """The references to variables that a run assigns, and the identities of those."""

    def variable(self, node: Node) -> None:
        resource = resource_name(node)
        if resource in self._handles:
            self._add(Node(node.name, "Identity", (Ref(self._handles[resource]),)))
        else:
            self._handles[resource] = node.name
            self._open(node.name, node, node.attrs.get("shape"), self._graph.variables.get(resource))
        if node.op == "VariableV2":
            self._references[Ref(node.name)] = self._handles[resource]

    def constant(self, node: Node, wish: str) -> None:
        """Make a variable of a weight."""
        weight: Weight = node.attrs["value"]
        if weight not in self._handles:
            name = node.name if wish == node.name else self._names.fresh(wish)
            self._handles[weight] = name
            self._open(name, node, weight.shape, weight)
        if self._handles[weight] == node.name:
            self._moved[Ref(node.name)] = self._read(node.name, node.control)
        else:
            self._add(
                Node(node.name, "ReadVariableOp", (Ref(self._handles[weight]),), {"dtype": weight.dtype}, node.control)
            )

    def other(self, node: Node) -> None:
        twin = find_schema(_RESOURCE_TWINS.get(node.op, f"Resource{node.op}"))
        schema = find_schema(node.op)
        changed = [index for index, argument in enumerate(schema.inputs if schema else ()) if argument.is_ref]
        if not (twin and changed and all(node.inputs[index] in self._references for index in changed)):
            if node.op == "Identity" and self._changing.issuperset(node.inputs):
                self._changing.add(Ref(node.name))
            # A reference is read only once the reader's other inputs are there.
            others = tuple(ref.node for ref in node.inputs if ref not in self._changing) if self._changing else ()
            inputs = tuple(self.value(ref, node.control + others * (ref in self._changing)) for ref in node.inputs)
            self._add(replace(node, inputs=inputs))
            return
        inputs = tuple(
            Ref(self._references[ref]) if index in changed else self.value(ref, node.control)
            for index, ref in enumerate(node.inputs)
        )
        handle = inputs[0].node
        attrs = {**node.attrs, "dtype": self.nodes[handle].attrs["dtype"]}
        attrs = {key: value for key, value in attrs.items() if key in twin.attr_types and key != "validate_shape"}
        control = (*node.control, *(node.inputs[index].node for index in changed))
        if twin.outputs:
            self._add(Node(node.name, twin.name, inputs, attrs, control))
            return
        update = self._add(Node(self._names.fresh(f"{node.name}/update"), twin.name, inputs, attrs, control))
        self._add(
            Node(node.name, "ReadVariableOp", inputs[:1], {"dtype": self.nodes[handle].attrs["dtype"]}, (update.node,))
        )
        self._references[Ref(node.name)] = handle

    def value(self, ref: Ref, after: tuple[str, ...]) -> Ref:
        """The tensor for a reader of `ref` with these control inputs. A reference is read when its reader runs."""
        source, waits = self._graph.nodes[ref.node], after
        # An Identity shares the variable's memory, so its readers see what has been assigned since.
        while source.op == "Identity" and ref in self._changing:
            source, waits = self._graph.nodes[source.inputs[0].node], (*waits, *source.control)
        if source.op == "VariableV2" and Ref(source.name) in self._references:
            return self._read(self._references[Ref(source.name)], waits)
        return self._moved.get(ref, ref)

    def _open(self, name: str, like: Node, shape: object, value: Weight | None) -> None:
        resource = name if self._shares_node_names else resource_name(like)
        self._add(
            Node(name, "VarHandleOp", (), {"dtype": like.attrs["dtype"], "shape": shape, "shared_name": resource})
        )
        if value is not None:
            self.variables[resource] = value

    def _read(self, handle: str, after: tuple[str, ...]) -> Ref:
        if (handle, after) not in self._reads:
            attrs = {"dtype": self.nodes[handle].attrs["dtype"]}
            name = self._names.fresh(f"{handle}/value")
            self._reads[handle, after] = self._add(Node(name, "ReadVariableOp", (Ref(handle),), attrs, after))
        return self._reads[handle, after]

    def _add(self, node: Node) -> Ref:
        self.nodes[node.name] = node
        return Ref(node.name)
