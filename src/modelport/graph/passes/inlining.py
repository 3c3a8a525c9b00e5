"""Replaces calls by the nodes of their functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from modelport.errors import FormatError
from modelport.graph.building.names import Names
from modelport.graph.ir import CALL_OPS, Function, Graph, Node, Ref, resource_name
from modelport.graph.schemas import find_schema
from modelport.graph.traversal import called_functions, enforce_expansion
from modelport.limits import Limits


def inline_calls(graph: Graph, limits: Limits) -> Graph:
    """`graph` without call nodes, in the bodies of branches and loops too. Unused functions are dropped.

    A call's name lives on as an IdentityN (or NoOp) of its results, but users read those directly.
    """
    enforce_expansion(graph, graph.nodes.values(), limits)
    nodes = inlined_nodes(graph.nodes, graph.functions, limits)
    functions: dict[str, Function] = {}
    pending = list(nodes.values())
    for node in pending:
        for name in called_functions(node):
            if name not in functions and name in graph.functions:
                function = graph.functions[name]
                functions[name] = replace(function, nodes=inlined_nodes(function.nodes, graph.functions, limits))
                pending += functions[name].nodes.values()
    return replace(graph, nodes=nodes, functions=functions)


def inlined_nodes(
    nodes: Mapping[str, Node],
    functions: Mapping[str, Function],
    limits: Limits,
    chosen: Callable[[Node], bool] | None = None,
) -> dict[str, Node]:
    """`nodes` with the `chosen` calls replaced. Branches and loops keep theirs.

    With a choice, users go on reading a call's name, so that feeding it still means the same.
    """
    result, names = dict(nodes), Names(nodes)
    forwarded: dict[Ref, Ref] = {}
    calls = [(node.name, 1) for node in nodes.values() if node.op in CALL_OPS and (chosen is None or chosen(node))]
    for name, depth in calls:
        limits.enforce("nesting", depth, "the depth of calls")
        call = result[name]
        function = functions.get(call.attrs["f"].name)
        if function is None or len(function.inputs) != len(call.inputs):
            raise FormatError(f"node {name!r} calls {call.attrs['f'].name!r}, which is missing or takes other inputs")
        copies, outputs, effects = _copy(call, function, result)
        result.update((node.name, node) for node in copies)
        names.reserve(node.name for node in copies)
        limits.enforce("expanded_nodes", len(result), "the nodes after expanding every call")
        calls += [(node.name, depth + 1) for node in copies if node.op in CALL_OPS and (chosen is None or chosen(node))]
        result[name] = Node(name, "IdentityN" if outputs else "NoOp", outputs, {}, (*call.control, *effects))
        if chosen:
            continue
        if not result[name].control:
            forwarded.update((Ref(name, index), ref) for index, ref in enumerate(outputs))
        else:  # One Identity each, so that a user of one result does not need the others' types.
            for index, ref in enumerate(outputs):
                output = Node(names.fresh(f"{name}/output_{index}"), "Identity", (ref,), {}, result[name].control)
                result[output.name] = output
                forwarded[Ref(name, index)] = Ref(output.name)

    def source(ref: Ref) -> Ref:
        for _ in range(len(forwarded)):
            if ref not in forwarded:
                break
            ref = forwarded[ref]
        return ref

    return {name: replace(node, inputs=tuple(map(source, node.inputs))) for name, node in result.items()}


def _copy(call: Node, function: Function, taken: Mapping[str, Node]) -> tuple[list[Node], tuple[Ref, ...], list[str]]:
    arguments = dict(zip(function.inputs, call.inputs, strict=True))
    prefix = call.name
    while any(f"{prefix}/{name}" in taken for name in function.nodes):
        prefix += "_"

    def moved(ref: Ref) -> Ref:
        return arguments.get(ref.node) or Ref(f"{prefix}/{ref.node}", ref.output)

    copies = []
    for node in function.nodes.values():
        if node.name in arguments:
            continue
        schema, attrs = find_schema(node.op), dict(node.attrs)
        control = [moved(Ref(name)).node for name in node.control]
        if schema is None or schema.stateful:  # Only these can tell whether they ran after the call's control inputs.
            control += call.control
        if schema and "shared_name" in schema.attr_types and not attrs.get("shared_name"):
            attrs["shared_name"] = resource_name(replace(node, attrs={}))
        if "frame_name" in attrs:
            attrs["frame_name"] = f"{prefix}/{attrs['frame_name']}"
        inputs = tuple(map(moved, node.inputs))
        copies.append(Node(f"{prefix}/{node.name}", node.op, inputs, attrs, tuple(dict.fromkeys(control))))
    return copies, tuple(map(moved, function.outputs)), [moved(Ref(name)).node for name in function.control_outputs]
