"""The `.meta` file beside a TensorFlow 1 checkpoint: the whole graph that trained the model."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from modelport.errors import FormatError
from modelport.formats.package import Finding, Package, ReadOptions
from modelport.formats.tensorflow import messages, metagraph
from modelport.formats.tensorflow.read.graphdef import GraphReader
from modelport.formats.tensorflow.read.restore import (
    Checkpoint,
    Restorer,
    restore_by_name,
    table_initializers,
    without_saver,
)
from modelport.graph.dtypes import is_float
from modelport.graph.ir import DEFAULT_SIGNATURE, Graph, Node, Ref, Signature
from modelport.graph.signatures import infer_signature
from modelport.graph.traits import FILE_OPS, VARIABLE_OPS, writes_state
from modelport.graph.traversal import descendants, ordered
from modelport.storage import Source

_GRADIENT_SCOPE = re.compile(r"(^|/)gradients(_\d+)?/")
_VARIABLE_READS = ("Identity", "ReadVariableOp", "Enter", "Switch")


def with_training_graph(
    package: Package, source: Source, name: str, checkpoint: Checkpoint, options: ReadOptions
) -> Package:
    """`package`, which holds the variables, with the graph in the file `name`. The variables outlast a bad graph."""
    try:
        return _read(package, source, name, checkpoint, replace(options, on_damage=None))
    except FormatError as error:
        if source.name == name:
            options.damaged(error)
        warning = Finding("warning", source.store.describe(name), error.cause, error.remedy or "")
        return replace(package, why_not_runnable=error.cause, warnings=() if source.name == name else (warning,))


def _read(package: Package, source: Source, name: str, checkpoint: Checkpoint, options: ReadOptions) -> Package:
    place = source.store.describe(name)
    meta_graph = messages.decode("MetaGraphDef", source.contents(name, "protobuf_bytes"), place, options.limits)
    if not meta_graph.graph_def.node:
        raise FormatError.at(place, "holds no graph", "Copy or download it again.")
    info, saver = meta_graph.meta_info_def, meta_graph.saver_def
    reader = GraphReader(meta_graph.graph_def, place, options.limits, info.stripped_op_list.op)
    nodes = reader.nodes
    signatures = metagraph.read_signatures(meta_graph, nodes, place, options)
    if saver.restore_op_name:
        filename = Ref.parse(saver.filename_tensor_name)
        restorer = Restorer(nodes, reader.function, checkpoint, options)
        restored = restorer.run([Ref.parse(saver.restore_op_name).node], filename)
        nodes = without_saver(nodes, filename.node, set())
    else:
        restored = restore_by_name(nodes, reader.function, checkpoint, options)
    initializers = (*restored.initializers, *(metagraph.init_nodes(meta_graph) or table_initializers(nodes)))
    graph = replace(reader.graph(nodes | restored.nodes), variables=restored.variables, initializers=initializers)
    if not signatures and (inferred := _inference_signature(graph)):
        signatures = {DEFAULT_SIGNATURE: inferred}
    return replace(
        package,
        graph=graph,
        signatures=signatures,
        origin={"generated_by": f"TensorFlow {info.tensorflow_version}"} if info.tensorflow_version else {},
        details={"collections": metagraph.read_collections(meta_graph, options.limits)},
    )


def _inference_signature(graph: Graph) -> Signature | None:
    """From the placeholders that reach a layer to the last tensors that need no other, such as the true labels."""
    nodes = graph.nodes
    gradients = descendants(nodes, filter(_GRADIENT_SCOPE.search, nodes))
    forward = {name: node for name, node in nodes.items() if name not in gradients and _computes(node)}
    layers = (name for name, node in forward.items() if any(_is_variable(nodes, ref) for ref in node.inputs))
    inputs = {node.name for node in ordered(nodes, layers) if node.op == "Placeholder"}
    labels = descendants(
        nodes, [name for name, node in nodes.items() if node.op == "Placeholder" and name not in inputs]
    )
    after_layers = descendants(nodes, (name for name, node in nodes.items() if node.op in VARIABLE_OPS))
    candidates = (descendants(nodes, inputs) & after_layers & forward.keys()) - labels
    read_by_any = {ref.node for node in forward.values() for ref in node.inputs}
    read_by_candidate = {ref.node for name in candidates for ref in nodes[name].inputs}
    # A tensor that only the loss reads is the result only if the author made no other.
    for ends, only_floats in ((candidates - read_by_any, False), (candidates - read_by_candidate, True)):
        found = infer_signature(replace(graph, nodes={n.name: n for n in ordered(nodes, ends)}, initializers=()))
        outputs = {
            key: spec
            for key, spec in found.outputs.items()
            if not only_floats or spec.dtype is None or is_float(spec.dtype)
        }
        if outputs:
            return replace(found, outputs=outputs)
    return None


def _computes(node: Node) -> bool:
    is_plumbing = node.op in ("NoOp", "Assert", "Switch", "Exit") or node.op.endswith("Summary")
    return not (is_plumbing or writes_state(node.op) or node.op in FILE_OPS)


def _is_variable(nodes: Mapping[str, Node], ref: Ref) -> bool:
    node = nodes.get(ref.node)
    for _ in _VARIABLE_READS:  # A damaged graph may hold a circle.
        if node and node.op in _VARIABLE_READS and node.inputs:
            node = nodes.get(node.inputs[0].node)
    return node is not None and node.op in VARIABLE_OPS
