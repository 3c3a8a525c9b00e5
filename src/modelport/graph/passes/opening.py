"""Brings the tensors inside called functions to the top of a graph, under the names that people see."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from modelport.graph.building.names import Names
from modelport.graph.ir import CALL_OPS, DEFAULT_SIGNATURE, EQUIVALENT_ATTR, Graph, Node, Ref, Signature
from modelport.graph.passes.inlining import inlined_nodes
from modelport.graph.quantization import is_conversion
from modelport.graph.traversal import enforce_expansion, ordered
from modelport.limits import Limits

_CALL_NAME = re.compile(r"(?<![^/])(?:Stateful)?PartitionedCall(?:_\d+)?_*/")


def short_name(path: str) -> str:
    """Return a path through calls without TensorFlow's own names for those, which say nothing."""
    return _CALL_NAME.sub("", path)


def open_calls(graph: Graph, signatures: Mapping[str, Signature], limits: Limits) -> Graph:
    """Return a graph that computes the same under every name that `graph` has, and has its functions' nodes too.

    Where signatures share a name, the default one has it, and any other has it as `SIGNATURE/NAME`.
    """

    def is_opened(node: Node) -> bool:
        function = graph.functions.get(node.attrs["f"].name) if node.op in CALL_OPS else None
        # These stand for one op each, which is far faster than their parts.
        return function is not None and not is_conversion(function) and EQUIVALENT_ATTR not in node.attrs

    if not any(map(is_opened, graph.nodes.values())):
        return graph
    enforce_expansion(graph, graph.nodes.values(), limits)
    nodes = inlined_nodes(graph.nodes, graph.functions, limits, is_opened)
    owners: dict[str, str] = {}
    for key in sorted(signatures, key=lambda key: key != DEFAULT_SIGNATURE):
        for node in ordered(nodes, (Ref.parse(spec.name).node for spec in signatures[key].outputs.values())):
            owners.setdefault(node.name, key)
    names, renamed, holders = Names(graph.nodes), {name: name for name in graph.nodes}, dict[str, str]()
    contested = {}
    for name in {**owners, **nodes}:
        if name not in renamed:
            wish, owner = short_name(name), owners.get(name, "")
            if holders.setdefault(wish, owner) != owner and owner:
                wish = f"{owner}/{wish}"
            if wish in names:
                contested[name] = wish  # Numbered last, so that it takes no other node's own name.
            else:
                renamed[name] = names.fresh(wish)
    renamed.update((name, names.fresh(wish)) for name, wish in contested.items())

    def moved(node: Node) -> Node:
        inputs = tuple(Ref(renamed.get(ref.node, ref.node), ref.output) for ref in node.inputs)
        return Node(renamed[node.name], node.op, inputs, node.attrs, tuple(renamed.get(x, x) for x in node.control))

    return replace(graph, nodes={renamed[name]: moved(node) for name, node in nodes.items()})
