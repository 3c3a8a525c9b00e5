"""Drops what no signature needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from modelport.graph.ir import Graph, Node, Ref, Signature, resource_name
from modelport.graph.traversal import called_functions, ordered, reachable


def is_optional(graph: Graph, node: Node) -> bool:
    """Whether this is an input with a default that depends on no other input."""
    return node.op == "PlaceholderWithDefault" and not any(
        source.op.startswith(("Placeholder", "Queue", "Iterator", "Random"))
        for source in ordered(graph.nodes, [node.inputs[0].node])
    )


def prune(graph: Graph, signatures: Mapping[str, Signature]) -> Graph:
    """The nodes, functions and variables that the signatures and the initializers need.

    An input that is an inner node becomes a Placeholder, unless it is optional or another signature computes it.
    """
    computed = {node.name for node in ordered(graph.nodes, graph.initializers)}
    placeholders: dict[str, Node] = {}
    for signature in signatures.values():
        fed = {Ref.parse(spec.name): spec for spec in signature.inputs.values()}
        fetches = [Ref.parse(spec.name) for spec in signature.outputs.values()]
        computed.update(node.name for node in ordered(graph.nodes, (r.node for r in fetches if r not in fed), fed))
        for ref, spec in fed.items():
            if ref.output or graph.nodes[ref.node].op == "Placeholder" or is_optional(graph, graph.nodes[ref.node]):
                computed.update(node.name for node in ordered(graph.nodes, [ref.node]))
            else:
                placeholders[ref.node] = Node(ref.node, "Placeholder", (), {"dtype": spec.dtype, "shape": spec.shape})
    nodes = {
        name: node if name in computed else placeholders[name]
        for name, node in graph.nodes.items()
        if name in computed or name in placeholders
    }
    used = reachable(replace(graph, nodes=nodes), nodes)
    called = {name for node in used for name in called_functions(node)}
    opened = {resource_name(node) for node in used if node.op in ("VarHandleOp", "VariableV2")}
    functions = {}
    for name, function in graph.functions.items():
        if name in called:
            roots = [*function.inputs, *(ref.node for ref in function.outputs), *function.control_outputs]
            functions[name] = replace(function, nodes={node.name: node for node in ordered(function.nodes, roots)})
    variables = {name: weight for name, weight in graph.variables.items() if name in opened}
    return replace(graph, nodes=nodes, functions=functions, variables=variables)
