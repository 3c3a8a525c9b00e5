"""A model's inner tensors. `inspect`, `--profile`, errors, `run`, `extract` and `diff` all use these names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from modelport.data.inputs import runnable_graph
from modelport.formats.package import Package
from modelport.graph.dtypes import DType
from modelport.graph.ir import Node, Ref, Shape
from modelport.graph.onnx_nodes import ONNX_OUTPUTS_ATTR, is_onnx
from modelport.graph.passes.opening import open_calls
from modelport.graph.signatures import choose_signature, tensor_key
from modelport.graph.traits import VARIABLE_OPS
from modelport.graph.traversal import ordered, why_no_output
from modelport.limits import Limits
from modelport.runtime.options import EngineOptions

_WEIGHT_OPS = frozenset({"Const", "ReadVariableOp", *VARIABLE_OPS})


class InnerTensor(NamedTuple):
    ref: Ref
    op: str
    dtype: DType
    shape: Shape

    @property
    def name(self) -> str:
        return tensor_key(self.ref)


def opened(package: Package, limits: Limits) -> Package:
    """Return the same model, with the tensors inside its functions at the top of its graph."""
    graph = open_calls(runnable_graph(package), package.signatures, limits)
    return package if graph is package.graph else replace(package, graph=graph)


def list_tensors(package: Package, options: EngineOptions, signature: str | None) -> list[InnerTensor]:
    """The tensors that a signature of an `opened` model computes, inputs first. Weights are left out."""
    from modelport.runtime.inference import infer_facts

    graph = runnable_graph(package)
    by_node: dict[str, list[InnerTensor]] = {}
    for ref, fact in infer_facts(graph, options.limits, options.ops).items():
        is_real = fact.is_tensor and not fact.dtype.names and not why_no_output(graph.nodes, ref)
        if is_real and (node := graph.nodes.get(ref.node)) and node.op not in _WEIGHT_OPS:
            by_node.setdefault(ref.node, []).append(
                InnerTensor(ref, producer(graph.nodes, node), fact.dtype, fact.shape)
            )
    roots = list(graph.nodes)
    if package.signatures or signature is not None:
        chosen = package.signatures[choose_signature(package.signatures, signature)]
        roots = [Ref.parse(spec.name).node for spec in (*chosen.inputs.values(), *chosen.outputs.values())]
    nodes = ordered(graph.nodes, roots)
    return [x for node in nodes for x in sorted(by_node.get(node.name, ()), key=lambda x: x.ref)]


def producer(nodes: Mapping[str, Node], node: Node) -> str:
    """The op that computes a node's tensor. A result of an ONNX node with several is only named by its Identity."""
    source = nodes[node.inputs[0].node] if node.op == "Identity" and node.inputs else node
    return source.op if is_onnx(source) and len(source.attrs[ONNX_OUTPUTS_ATTR]) > 1 else node.op
