"""Writes a frozen GraphDef: one file, with the weights as constants."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

from modelport.errors import InputError
from modelport.formats.package import Package
from modelport.formats.tensorflow import messages, names
from modelport.formats.tensorflow.names import TABLE_INIT_NODE
from modelport.formats.tensorflow.read.frozen import describe_model
from modelport.formats.tensorflow.write.draft import Draft, flat_draft, group_initializers, valid_name
from modelport.formats.tensorflow.write.graphdef import encode_graph, refuse, schema_of, serialized
from modelport.graph.building.names import Names
from modelport.graph.dtypes import as_strings
from modelport.graph.ir import DEFAULT_SIGNATURE, Graph, Node, Ref, constant_node, resource_name
from modelport.graph.passes.freezing import freeze_variables
from modelport.graph.passes.pruning import prune
from modelport.graph.traits import ASSIGN_OPS, VARIABLE_OPS
from modelport.graph.traversal import all_nodes, called_functions, ordered, reachable
from modelport.runtime.options import EngineOptions

_TARGET = "a frozen GraphDef"


def write(package: Package, path: Path, *, engine_options: EngineOptions) -> None:
    assert package.graph is not None
    if not package.signatures:
        raise InputError(f"the model has no signature, so nothing says which part of it to write as {_TARGET}")
    draft = flat_draft(package.graph, package.signatures, _TARGET, engine_options.limits)
    draft = flat_draft(
        freeze_variables(_without_idle_initializers(draft)), draft.signatures, _TARGET, engine_options.limits
    )
    obstacles = {
        "a variable that changes or was never saved": [n.name for n in all_nodes(draft.graph) if n.op in VARIABLE_OPS],
        "a table that is filled from a file": [
            node.name for node in all_nodes(draft.graph) if node.op == "InitializeTableFromTextFileV2"
        ],
    }
    refuse(_TARGET, {what: nodes for what, nodes in obstacles.items() if nodes})
    draft = _named_by_keys(draft)
    nodes = group_initializers(draft, TABLE_INIT_NODE) if draft.graph.initializers else dict(draft.graph.nodes)
    metadata = as_strings(json.dumps(describe_model(draft.signatures, package)))
    nodes[names.METADATA_NODE] = constant_node(names.METADATA_NODE, metadata)
    message = messages.new("GraphDef")
    encode_graph(message, replace(draft.graph, nodes=nodes), _TARGET)
    path.write_bytes(serialized(message, _TARGET))


def _without_idle_initializers(draft: Draft) -> Graph:
    """An init op often sets a variable that nothing reads, such as an asset's path, which must not prevent freezing."""
    graph = draft.graph
    used = reachable(graph, (ref.node for ref in draft.outputs()), set(draft.inputs()))
    steps = ordered(graph.nodes, graph.initializers)
    assigned = {
        node.name: resource_name(graph.nodes[node.inputs[0].node])
        for node in steps
        if node.op in ASSIGN_OPS and graph.nodes[node.inputs[0].node].op in VARIABLE_OPS
    }
    read = {resource_name(node) for node in used if node.op in VARIABLE_OPS}
    fillers = [node.name for node in steps if node.op != "NoOp" and not schema_of(node).outputs]
    fillers = [name for name in fillers if name not in assigned]
    read.update(resource_name(node) for node in ordered(graph.nodes, fillers) if node.op in VARIABLE_OPS)
    if not assigned or not read.isdisjoint(assigned.values()) or any(any(called_functions(node)) for node in steps):
        return graph
    return prune(replace(graph, initializers=tuple(fillers)), draft.signatures)


def _named_by_keys(draft: Draft) -> Draft:
    """Other readers of a GraphDef know only node names, so each input and output gets a node named by its key."""
    reserved = [TABLE_INIT_NODE, names.METADATA_NODE]
    wishes, spare = Names(reserved), Names([*draft.graph.nodes, *reserved])
    nodes, signatures = dict(draft.graph.nodes), dict(draft.signatures)
    new_names: dict[str, str] = {}
    for name in sorted(signatures, key=lambda name: name != DEFAULT_SIGNATURE):
        for key, spec in signatures[name].inputs.items():
            if (node := Ref.parse(spec.name).node) not in new_names:
                new_names[node] = wishes.fresh(valid_name(key))
        outputs = dict(signatures[name].outputs)
        for key, spec in outputs.items():
            ref = Ref.parse(spec.name)
            if ref != Ref(key) or key in new_names:
                result = Node(spare.fresh("result"), "Identity", (ref,))
                nodes[result.name], ref = result, Ref(result.name)
            new_names[ref.node] = wishes.fresh(valid_name(key))
            outputs[key] = replace(spec, name=str(ref))
        signatures[name] = replace(signatures[name], outputs=outputs)
    claimed = {*new_names.values(), *reserved}
    spare = Names([*nodes, *claimed])
    new_names |= {name: spare.fresh(name) for name in nodes if name in claimed and name not in new_names}
    return Draft(replace(draft.graph, nodes=nodes), signatures).renamed(new_names)
