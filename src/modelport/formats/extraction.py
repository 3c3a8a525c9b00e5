"""Cuts a model down to what lies between some of its tensors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from modelport.errors import InputError, listing
from modelport.formats.package import Package
from modelport.formats.preparation import Preparation
from modelport.graph.building.names import Names
from modelport.graph.ir import DEFAULT_SIGNATURE, Graph, Node, Ref, Signature, TensorSpec
from modelport.graph.passes.pruning import is_optional, prune
from modelport.graph.traits import writes_state
from modelport.graph.traversal import all_nodes, ordered
from modelport.graph.weights import WeightPart


def cut(
    package: Package, whole: Signature, inputs: Mapping[str, TensorSpec] | None, outputs: Mapping[str, TensorSpec]
) -> Package:
    """Return the model between these tensors. Without `inputs`, it starts at those of `whole` that it needs."""
    assert package.graph is not None
    graph, fed = _with_placeholders(package.graph, inputs or {})
    ends, own_ends = _refs(outputs), _refs(whole.outputs)
    graph, parted = _with_results_apart(graph)
    moved = parted | fed
    outputs = {
        key: replace(spec, name=str(moved.get(ref := Ref.parse(spec.name), ref))) for key, spec in outputs.items()
    }
    roots = [Ref.parse(spec.name).node for spec in outputs.values()]
    if inputs is None:
        needed = {ref for node in ordered(graph.nodes, roots, _refs(whole.inputs)) for ref in node.inputs} | _refs(
            outputs
        )
        starts = {key: spec for key, spec in whole.inputs.items() if Ref.parse(spec.name) in needed}
    else:
        starts = {key: replace(spec, name=str(fed[Ref.parse(spec.name)])) for key, spec in inputs.items()}
    graph = _without_starved_effects(graph, _refs(starts))
    _require_whole(graph, package.graph, whole, starts, outputs)
    signatures = {DEFAULT_SIGNATURE: Signature(starts, outputs)}
    graph = prune(graph, signatures)
    held = [*(node.attrs.get("value") for node in all_nodes(graph)), *graph.variables.values()]
    used = {id(value.whole if isinstance(value, WeightPart) else value) for value in held}
    ends_alike = ends == own_ends
    stated = (
        package.preparation if _refs(starts) & _refs(whole.inputs) else Preparation(decode=package.preparation.decode)
    )
    return Package(
        format=package.format,
        weights={name: weight for name, weight in package.weights.items() if id(weight) in used},
        graph=graph,
        signatures=signatures,
        # Features may happen to be as many as the classes.
        labels=package.labels if ends & own_ends else None,
        preparation=replace(
            stated,
            fit=stated.chosen_fit if stated.decode else stated.fit,
            decode=stated.decode if ends_alike else None,
            scales=(),
        ),
        origin=package.origin,
    )


def _refs(specs: Mapping[str, TensorSpec]) -> set[Ref]:
    return {Ref.parse(spec.name) for spec in specs.values()}


def _with_placeholders(graph: Graph, inputs: Mapping[str, TensorSpec]) -> tuple[Graph, dict[Ref, Ref]]:
    """Return the graph with a placeholder for each input, and which that is. It takes its node's name if it can."""
    names, nodes, fed = Names(graph.nodes), dict(graph.nodes), {}
    split = {ref.node for node in nodes.values() for ref in node.inputs if ref.output}
    split |= {ref.node for ref in _refs(inputs) if ref.output}
    for spec in inputs.values():
        ref = Ref.parse(spec.name)
        name = names.fresh(f"{ref.node}_{ref.output}") if ref.node in split else ref.node
        fed[ref] = Ref(name)
        if not is_optional(graph, nodes[ref.node]):
            nodes[name] = Node(name, "Placeholder", (), {"dtype": spec.dtype, "shape": spec.shape})
    return _rewired(replace(graph, nodes=nodes), fed), fed


def _with_results_apart(graph: Graph) -> tuple[Graph, dict[Ref, Ref]]:
    """Give each result of an opened call a node of its own, so that one does not need the inputs of the others."""
    names, nodes, parted = Names(graph.nodes), dict(graph.nodes), {}
    for node in graph.nodes.values():
        for index, ref in enumerate(node.inputs if node.op == "IdentityN" and len(node.inputs) > 1 else ()):
            name = names.fresh(f"{node.name}_{index}")
            nodes[name], parted[Ref(node.name, index)] = Node(name, "Identity", (ref,), control=node.control), Ref(name)
    return _rewired(replace(graph, nodes=nodes), parted), parted


def _rewired(graph: Graph, moved: Mapping[Ref, Ref]) -> Graph:
    nodes = {
        name: replace(node, inputs=tuple(moved.get(ref, ref) for ref in node.inputs))
        for name, node in graph.nodes.items()
    }
    return replace(graph, nodes=nodes)


def _without_starved_effects(graph: Graph, fed: set[Ref]) -> Graph:
    """Drop the waits for checks and assignments that belong to the part that was cut off."""
    starved = set()
    for node in ordered(graph.nodes, graph.nodes):
        is_unfed = node.op == "Placeholder" and Ref(node.name) not in fed
        if is_unfed or any(ref.node in starved and ref not in fed for ref in node.inputs):
            starved.add(node.name)
    if not any(writes_state(node.op) for node in all_nodes(graph)):  # A call waits for every read of a weight.
        starved.update(name for name, node in graph.nodes.items() if node.op == "ReadVariableOp")
    nodes = {
        name: replace(node, control=tuple(x for x in node.control if x not in starved))
        for name, node in graph.nodes.items()
    }
    return replace(graph, nodes=nodes)


def _require_whole(
    graph: Graph, source: Graph, whole: Signature, inputs: Mapping[str, TensorSpec], outputs: Mapping[str, TensorSpec]
) -> None:
    fed, keys = _refs(inputs), {Ref.parse(spec.name).node: key for key, spec in whole.inputs.items()}
    read, gaps = _refs(outputs), []
    for key, spec in outputs.items():
        needed = ordered(graph.nodes, [ref.node] if (ref := Ref.parse(spec.name)) not in fed else [], fed)
        read.update(ref for node in needed for ref in node.inputs)
        if missing := [keys.get(node.name, node.name) for node in needed if node.op == "Placeholder"]:
            gaps.append(f"{key!r} also needs {listing(missing)}")
    if gaps:
        raise InputError(
            f"the cut leaves inputs out: {'; '.join(gaps)}", remedy="Add them to the inputs, or cut elsewhere."
        )
    for key, spec in inputs.items():
        node = source.nodes.get((ref := Ref.parse(spec.name)).node)
        if ref not in read and not (node and node.op.startswith("Placeholder")):
            raise InputError(f"no output is computed from {key!r}", remedy="Choose inputs that lie before the outputs.")
