"""Writes a model as a TFLite file, with a subgraph for each signature."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from importlib.metadata import version
from itertools import count
from pathlib import Path

import numpy as np

from modelport.errors import InputError, UnsupportedError, listing
from modelport.formats.export.lists import with_dense_lists
from modelport.formats.export.preparing import prepare_signature
from modelport.formats.export.refusals import Refusals
from modelport.formats.export.tables import with_static_tables
from modelport.formats.export.translation import TOP_LEVEL, translate
from modelport.formats.package import Package
from modelport.formats.tflite.schema import METADATA_ENTRY, PREPARATION_ENTRY
from modelport.formats.tflite.write.emitter import SubgraphEmitter
from modelport.formats.tflite.write.metadata import LINE_BREAK, describe, with_packed_files
from modelport.formats.tflite.write.quantizing import KINDS, quantize_weights
from modelport.formats.tflite.write.serializer import serialize_model
from modelport.formats.tflite.write.subgraph import LiteOperator, LiteSubgraph, LiteTensor
from modelport.formats.tflite.write.target import TFLITE
from modelport.graph.dtypes import FLOAT32, INT64, RESOURCE
from modelport.graph.ir import DEFAULT_SIGNATURE, Graph, Ref, Signature, TensorSpec, resource_name
from modelport.graph.passes.resources import without_reference_variables
from modelport.graph.quantization import QuantParams, rounds_activations
from modelport.graph.traversal import ordered, reachable
from modelport.runtime.options import EngineOptions


def write(package: Package, path: Path, *, quantize: str | None = None, engine_options: EngineOptions) -> None:
    assert package.graph is not None
    if quantize not in (None, *KINDS):
        raise InputError(f"TFLite weights cannot be quantized to {quantize!r}", remedy=f"Choose {listing(KINDS)}.")
    # A caller without a signature gets the first subgraph. One without outputs has nothing to run.
    names = sorted(package.signatures, key=lambda name: name != DEFAULT_SIGNATURE)
    signatures = {name: package.signatures[name] for name in names if package.signatures[name].outputs}
    if not signatures:
        raise InputError("the model has no signature with outputs, so nothing says which part of it to write")
    for signature in signatures.values():
        if vague := [key for key, spec in signature.inputs.items() if spec.shape is None or spec.dtype is None]:
            raise UnsupportedError(
                f"TFLite needs the rank of every input, and the model does not give that of {listing(vague)}",
                remedy="Give the shapes with input_shapes= or --input-shape, leaving free dimensions as None or ?.",
            )
    subgraphs = _ModelEmitter(package.graph, engine_options).run(signatures)
    pending = list(subgraphs.values()) if quantize else []
    for subgraph in pending:
        quantize_weights(subgraph, quantize or "")
        pending += [callee for callee in subgraph.callees() if callee not in pending]
    metadata, files = describe(package, *next(iter(subgraphs.items())))
    entries = {METADATA_ENTRY: metadata} if metadata else {}
    if record := package.preparation.as_record():
        entries[PREPARATION_ENTRY] = json.dumps(record).encode()
    path.write_bytes(with_packed_files(serialize_model(subgraphs, entries, f"modelport {version('modelport')}"), files))


def conversion_notes(package: Package) -> Iterator[str]:
    if any(map(LINE_BREAK.search, package.labels or ())):
        yield "line breaks within labels became spaces, since TFLite's label files have one label on each line"
    if package.graph and rounds_activations(package.graph):
        yield "the copy rounds as the source does, but computes in float32, so it is larger and slower"


class _ModelEmitter:
    """Takes each signature through the export stages. They share their variables, and one subgraph that fills them."""

    def __init__(self, graph: Graph, options: EngineOptions) -> None:
        self._graph, self._options = graph, options
        self._refusals = Refusals("TFLite")
        self._setup = LiteSubgraph("initialize")
        self._table_numbers = count(1)
        self._filled: set[str] = set()

    def run(self, signatures: Mapping[str, Signature]) -> dict[str, LiteSubgraph]:
        shared: set[str] = set()
        if len(signatures) > 1:  # What one signature assigns, the others must read from the variable too.
            for signature in signatures.values():
                shared.update(prepare_signature(self._graph, signature, self._options, self._refusals).graph.variables)
        subgraphs = {name: self._subgraph(name, signature, shared) for name, signature in signatures.items()}
        self._refusals.raise_if_any()
        for subgraph in subgraphs.values() if self._setup.operators else ():
            subgraph.operators.insert(0, LiteOperator("CALL_ONCE", [], [], {"init_subgraph_index": self._setup}))
        return subgraphs

    def _subgraph(self, name: str, signature: Signature, shared: Collection[str]) -> LiteSubgraph:
        limits, refusals = self._options.limits, self._refusals
        prepared = prepare_signature(self._graph, signature, self._options, refusals, shared)
        graph = with_static_tables(without_reference_variables(prepared.graph), prepared.outputs.values(), refusals)
        self._fill_variables(graph, prepared.outputs.values())
        roots = [*prepared.inputs.values(), *prepared.outputs.values(), *graph.initializers]
        graph, facts = translate(with_dense_lists(graph, limits, refusals), roots, TFLITE, limits, refusals)
        # A table is known by the name of its node, which means nothing in another signature.
        tables: dict[str, int] = defaultdict(self._table_numbers.__next__)

        def emitter() -> SubgraphEmitter:
            return SubgraphEmitter(graph, facts, TOP_LEVEL, tables, refusals)

        imports = {node.name: node for node in ordered(graph.nodes, graph.initializers)}
        self._setup.operators += emitter().run(name, imports, {}, {}).operators
        nodes = {key: node for key, node in graph.nodes.items() if key not in graph.initializers}
        inputs = {node: _end(key, signature.inputs[key]) for key, node in prepared.inputs.items()}
        subgraph = emitter().run(name, nodes, inputs, {key: Ref(node) for key, node in prepared.outputs.items()})
        for x, spec in zip(subgraph.outputs, signature.outputs.values(), strict=True):
            x.params = _params(spec)
        return subgraph

    def _fill_variables(self, graph: Graph, outputs: Collection[str]) -> None:
        for node in reachable(graph, outputs):
            if node.op != "VarHandleOp" or (resource := resource_name(node)) in self._filled:
                continue
            self._filled.add(resource)
            if resource not in graph.variables:
                self._refusals.add(node, "whose first value is computed")
                continue
            handle, first = (
                LiteTensor(resource, RESOURCE, ()),
                LiteTensor.of(resource, graph.variables[resource].read()),
            )
            self._setup.operators += [
                LiteOperator("VAR_HANDLE", [], [handle], {"container": "", "shared_name": resource}),
                LiteOperator("ASSIGN_VARIABLE", [handle, first], []),
            ]


def _end(key: str, spec: TensorSpec) -> LiteTensor:
    assert spec.dtype is not None
    return LiteTensor(key, spec.dtype, spec.shape, params=_params(spec))


def _params(spec: TensorSpec) -> QuantParams | None:
    return None if spec.scale is None else QuantParams(np.array(spec.scale, FLOAT32), np.array(spec.zero_point, INT64))
