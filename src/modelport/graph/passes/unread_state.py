"""Drops the assignments that cannot change any result, such as a batch norm's moving averages in training mode."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from modelport.graph.ir import Graph, Node, Ref, resource_name
from modelport.graph.traits import VARIABLE_OPS, writes_state
from modelport.graph.traversal import called_functions, ordered


def without_unread_state(graph: Graph, outputs: Iterable[str], kept: Collection[str]) -> Graph:
    """`graph`, which has no calls, without assignments to a variable on which neither an output nor `kept` depends."""
    order = ordered(graph.nodes, outputs := list(outputs))
    variables: dict[Ref, str] = {}
    writers: dict[str, list[Node]] = {}
    pending = list(map(Ref, outputs))
    for node in order:
        if node.op in VARIABLE_OPS:
            variables[Ref(node.name)] = resource_name(node)
        elif node.op in ("Identity", "IdentityN"):
            passed = enumerate(node.inputs)
            variables.update((Ref(node.name, index), variables[ref]) for index, ref in passed if ref in variables)
        elif writes_state(node.op) and node.inputs[0] in variables:
            writers.setdefault(variables[node.inputs[0]], []).append(node)
        elif writes_state(node.op) or any(called_functions(node)):  # What these do with their inputs is not followed.
            pending += node.inputs
    pending += [ref for ref, name in variables.items() if name in kept]
    seen = set(pending)
    while pending and writers:
        ref = pending.pop()
        sources = [*_needed_inputs(graph.nodes[ref.node], ref.output)]
        sources += [source for writer in writers.pop(variables.get(ref, ""), ()) for source in writer.inputs]
        pending += set(sources) - seen
        seen.update(sources)
    # An assignment's own result is read only by nodes that are now idle too.
    idle = {n.name: Node(n.name, "Identity", n.inputs[:1], {}, n.control) for group in writers.values() for n in group}
    return replace(graph, nodes={**graph.nodes, **idle})


def _needed_inputs(node: Node, output: int) -> tuple[Ref, ...]:
    if node.op == "IdentityN":
        return node.inputs[output : output + 1]
    is_training = node.op in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3") and node.attrs.get(
        "is_training", True
    )
    return node.inputs[:3] if is_training and not output else node.inputs
