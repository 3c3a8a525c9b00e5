"""Writes one signature of a model as a TF.js graph model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from modelport.errors import UnsupportedError, listing
from modelport.formats.export.preparing import SignatureGraph, prepare_signature
from modelport.formats.export.refusals import Refusals
from modelport.formats.export.tables import with_static_tables
from modelport.formats.export.translation import TOP_LEVEL, translate
from modelport.formats.javascript import in_javascript_order
from modelport.formats.package import Package
from modelport.formats.tfjs.extras import TfjsExtras
from modelport.formats.tfjs.fields import lookup
from modelport.formats.tfjs.names import GRAPH, LABELS_KEY, MODEL_FILE, PREPARATION_KEY
from modelport.formats.tfjs.write.control_flow import refuse_sharing, with_stored_results
from modelport.formats.tfjs.write.serializer import JsonSerializer, tensor_info
from modelport.formats.tfjs.write.target import TFJS
from modelport.formats.tfjs.write.weights import DEFAULT_SHARD_SIZE, Packing, write_json, write_shards, write_side_files
from modelport.graph.ir import Graph, Ref, Signature
from modelport.graph.signatures import choose_signature
from modelport.graph.traits import writes_state
from modelport.graph.traversal import ordered, reachable
from modelport.graph.types import typed_nodes
from modelport.lowering.inference import InferredTensor
from modelport.runtime.options import EngineOptions

# The first GraphDef version in which a placeholder's empty shape means a scalar.
_GRAPH_VERSION = 22
_METADATA_KEY, _OUTPUT_KEYS = "userDefinedMetadata", "structuredOutputKeys"


def write(
    package: Package,
    path: Path,
    *,
    quantize: str | None = None,
    shard_size: int | None = DEFAULT_SHARD_SIZE,
    engine_options: EngineOptions,
) -> None:
    """Write the folder `path`. `shard_size` is in bytes, and 0 or None gives one shard."""
    assert package.graph is not None
    packing = Packing(quantize, shard_size)
    signature = package.signatures[choose_signature(package.signatures, None)]
    prepared, facts = _translated(package.graph, signature, quantize, engine_options)
    graph, nodes, inputs, outputs = prepared.graph, prepared.graph.nodes, prepared.inputs, prepared.outputs
    ends = [*inputs.values(), *outputs.values()]

    serializer = JsonSerializer()
    names = serializer.name_nodes(nodes, {name: key for side in (inputs, outputs) for key, name in side.items()})
    functions = [serializer.function(f, typed_nodes(f.nodes, graph.schemas)[1]) for f in graph.functions.values()]

    def described(side: Mapping[str, str]) -> dict[str, Any]:
        return {key: tensor_info(names[n], facts[Ref(n)].dtype, facts[Ref(n)].shape) for key, n in side.items()}

    document: dict[str, Any] = {
        "format": "graph-model",
        "generatedBy": package.origin.get("generated_by", package.format),
        "convertedBy": f"modelport {version('modelport')}",
        "signature": {"inputs": described(inputs), "outputs": described(outputs), "methodName": signature.method},
        "modelTopology": {
            "node": serializer.graph(ordered(nodes, ends), names),
            "library": {"function": functions} if functions else {},
            "versions": {"producer": _GRAPH_VERSION},
        },
    }
    if graph.initializers:
        document["modelInitializer"] = {"node": serializer.graph(ordered(nodes, graph.initializers), names)}
    extras = package.native if isinstance(package.native, TfjsExtras) else TfjsExtras()
    document |= extras.fields
    if metadata := _user_metadata(package, document):
        document[_METADATA_KEY] = metadata
    document["weightsManifest"] = write_shards(serializer.weights, path, packing, serializer.exact)
    write_json(path / MODEL_FILE, document)
    write_side_files(path, extras)


def _translated(
    graph: Graph, signature: Signature, quantize: str | None, options: EngineOptions
) -> tuple[SignatureGraph, dict[Ref, InferredTensor]]:
    """Take the signature through the export stages. Return its graph, and what is known of its tensors."""
    refusals = Refusals("TF.js")
    prepared = prepare_signature(graph, signature, options, refusals)
    for node in reachable(prepared.graph, prepared.outputs.values()):
        if writes_state(node.op):
            refusals.add(node, "(a TF.js graph keeps no state between runs)")
    graph = with_static_tables(prepared.graph, prepared.outputs.values(), refusals)
    roots = [*prepared.inputs.values(), *prepared.outputs.values(), *graph.initializers]
    graph, facts = translate(graph, roots, replace(TFJS, scales_kernels=quantize != "uint8"), options.limits, refusals)
    refuse_sharing(graph, refusals)
    refusals.raise_if_any()
    return replace(prepared, graph=with_stored_results(graph, options.limits)), facts[TOP_LEVEL]


def _user_metadata(package: Package, document: dict[str, Any]) -> Any:
    """Return the source's `userDefinedMetadata` with the labels, and update the two entries that TF.js obeys."""
    given = lookup(document, _METADATA_KEY) or {}
    ours = {LABELS_KEY: package.labels and list(package.labels), PREPARATION_KEY: package.preparation.as_record()}
    ours = {key: value for key, value in ours.items() if value}
    if not isinstance(given, dict):
        if ours:
            raise UnsupportedError.at(_METADATA_KEY, "is not an object, so it has no place for labels or preparation")
        return given
    metadata = given | ours
    if package.format != GRAPH and (obeyed := [key for key in ("signature", _OUTPUT_KEYS) if given.get(key)]):
        raise UnsupportedError(
            f"{_METADATA_KEY} has {listing(obeyed)}, which TF.js would take to describe the written graph",
            place=_METADATA_KEY,
            remedy="Rename it.",
        )
    if given.get("signature"):
        metadata["signature"] = document["signature"]
    outputs = document["signature"]["outputs"]
    if outputs.keys() <= set(given.get(_OUTPUT_KEYS) or ()):
        metadata[_OUTPUT_KEYS] = in_javascript_order(outputs)  # TF.js pairs them with the outputs by position.
    return metadata
