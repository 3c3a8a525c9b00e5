"""A GraphDef on its own: a frozen graph, or a TF.js model from before version 1.0."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from modelport.errors import FormatError, listing
from modelport.formats.fused_ops import make_plain
from modelport.formats.package import Package, ReadOptions
from modelport.formats.preparation import Preparation
from modelport.formats.tensorflow import names
from modelport.formats.tensorflow.messages import Message
from modelport.formats.tensorflow.read.assignments import settle_assignments
from modelport.formats.tensorflow.read.checkpoint import open_given_weights
from modelport.formats.tensorflow.read.graphdef import GraphReader, constant_weights, is_frozen_weight
from modelport.formats.tensorflow.read.restore import restore_by_name, saved_table_imports, table_initializers
from modelport.formats.tfjs.names import GRAPH as TFJS_GRAPH
from modelport.formats.tfjs.read.manifest import read_manifest
from modelport.graph import dtypes
from modelport.graph.ir import DEFAULT_SIGNATURE, UNSUPPORTED_OP, Graph, Node, Ref, Signature, TensorSpec
from modelport.graph.signatures import infer_signature
from modelport.graph.traversal import ordered
from modelport.graph.weights import Weight
from modelport.storage import Source, parse_json

OLD_TFJS_MANIFEST = "weights_manifest.json"


def read_frozen(source: Source, name: str, message: Message, options: ReadOptions) -> Package:
    place = source.store.describe(name)
    reader = GraphReader(message, place, options.limits)
    nodes = dict(reader.nodes)
    metadata = nodes.pop(names.METADATA_NODE, None)
    graph = replace(reader.graph(nodes), initializers=table_initializers(nodes))
    blank = [node.name for node in nodes.values() if _is_blank_matrix(node)]
    if name == names.OLD_TFJS_FILE or (blank and not _has_contents(graph)):
        package = _with_manifest(source, name, graph, blank, options)
    else:
        package = Package(format="graphdef", weights={}, graph=graph, files=[name])
        if source.weights is not None:
            bundle = open_given_weights(source.weights, options)
            restored = restore_by_name(nodes, reader.function, bundle, options)
            initializers = (*restored.initializers, *graph.initializers)
            graph = replace(
                graph, nodes=nodes | restored.nodes, variables=restored.variables, initializers=initializers
            )
            package = replace(package, weights=bundle.weights, graph=graph)
        else:
            package = replace(package, graph=_with_saved_tables_refused(graph))
        constants = constant_weights(graph, is_frozen_weight, taken=package.weights)
        package = replace(package, weights={**package.weights, **constants})
    assert package.graph is not None
    package = replace(package, graph=(graph := make_plain(settle_assignments(package.graph))))
    if metadata is not None:
        return _with_metadata(package, metadata, place, options)
    try:
        return replace(package, signatures={DEFAULT_SIGNATURE: _signature(graph)})
    except FormatError as error:
        options.damaged(fault := error.within(place))
        return replace(package, graph=None, why_not_runnable=fault.cause)


def _with_saved_tables_refused(graph: Graph) -> Graph:
    """Without its checkpoint, a mutable table would answer every key with its default."""
    tables = {node.inputs[0].node for node in saved_table_imports(graph.nodes)}
    if not tables:
        return graph
    tables -= {node.name for node in ordered(graph.nodes, graph.initializers)}
    remedy = "Its contents are in a checkpoint: name that with weights=."
    stand_ins = {name: Node(name, UNSUPPORTED_OP, (), {"what": f"table {name!r}", "remedy": remedy}) for name in tables}
    return replace(graph, nodes={**graph.nodes, **stand_ins})


def _signature(graph: Graph) -> Signature:
    signature = infer_signature(graph)
    # Freezing leaves placeholders behind that nothing reads, such as one for each back edge of a loop.
    results = (Ref.parse(spec.name).node for spec in signature.outputs.values())
    needed = {node.name for node in ordered(graph.nodes, results)}
    return replace(signature, inputs={key: spec for key, spec in signature.inputs.items() if key in needed})


def _is_blank_matrix(node: Node) -> bool:
    value = node.attrs.get("value")
    return isinstance(value, Weight) and value.stored_bytes == 0 and len(value.shape) > 1 and value.size > 1


def _has_contents(graph: Graph) -> bool:
    """A blank constant means zeros, unless all are blank: then the TF.js converter moved their contents out."""
    return any(w.size > 1 and w.stored_bytes is None for w in constant_weights(graph, is_frozen_weight, ()).values())


def _with_manifest(source: Source, name: str, graph: Graph, blank: list[str], options: ReadOptions) -> Package:
    given = source.weights
    if given is not None and (given.name or "").endswith(".json"):
        holder, file = Source(given.store, None, given.limits), str(given.name)
    elif given is not None and given.name is None and given.store.exists(OLD_TFJS_MANIFEST):
        holder, file = given, OLD_TFJS_MANIFEST
    else:
        holder, file = source, OLD_TFJS_MANIFEST
    if not holder.store.exists(file):
        raise FormatError.at(
            source.store.describe(name),
            "is a TF.js graph from before version 1.0, whose weights are listed in "
            f"{holder.store.describe(file)}, which is missing",
            "Put it there, or name it with weights=.",
        )
    manifest = read_manifest(holder, holder.json(file), options)
    if missing := [node for node in blank if node not in manifest.weights]:
        options.damaged(FormatError(f"{holder.store.describe(file)} lacks the weights {listing(missing)}"))
    nodes = dict(graph.nodes)
    for key, weight in manifest.weights.items():
        if key in nodes and nodes[key].op == "Const":
            nodes[key] = replace(nodes[key], attrs={**nodes[key].attrs, "value": weight})
    return Package(
        format=TFJS_GRAPH,
        weights=manifest.weights,
        graph=replace(graph, nodes=nodes),
        files=[name, file, *manifest.files],
    )


def describe_model(signatures: Mapping[str, Signature], package: Package) -> dict[str, Any]:
    """The metadata that a written graph carries, since a GraphDef has no place for signatures or labels."""

    def side(specs: Any) -> dict[str, Any]:
        return {
            key: [spec.name, None if spec.dtype is None else dtypes.tensorflow_name(spec.dtype), spec.shape]
            for key, spec in specs.items()
        }

    described = {
        name: {"inputs": side(s.inputs), "outputs": side(s.outputs), "method": s.method}
        for name, s in signatures.items()
    }
    labels, record = None if package.labels is None else list(package.labels), package.preparation.as_record()
    return {"signatures": described, "labels": labels} | ({"preparation": record} if record else {})


def _with_metadata(package: Package, node: Node, place: str, options: ReadOptions) -> Package:
    graph = package.graph
    assert graph is not None

    def side(specs: Any) -> dict[str, TensorSpec]:
        if any(Ref.parse(name).node not in graph.nodes for name, _, _ in specs.values()):
            raise ValueError("a tensor is missing")
        return {
            key: TensorSpec(
                name,
                None if dtype is None else dtypes.from_tensorflow(dtype),
                None if shape is None else tuple(None if size is None else int(size) for size in shape),
            )
            for key, (name, dtype, shape) in specs.items()
        }

    what = f"the node {node.name!r} of {place}"
    try:
        document = parse_json(memoryview(np.asarray(node.attrs["value"]).item()), what, options.limits)
        signatures = {
            name: Signature(side(s["inputs"]), side(s["outputs"]), str(s["method"]))
            for name, s in document["signatures"].items()
        }
        labels = None if document["labels"] is None else list(map(str, document["labels"]))
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        raise FormatError.at(what, "does not describe this graph's signatures", "Remove that node.") from None
    preparation = Preparation.from_record(document.get("preparation"), place)
    return replace(package, signatures=signatures, labels=labels, preparation=preparation)
