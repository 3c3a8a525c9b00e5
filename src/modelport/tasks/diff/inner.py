"""Follows a difference into the graph."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from modelport.data.comparison import difference
from modelport.data.tensors import InnerTensor, list_tensors
from modelport.graph.ir import Graph, Ref, resource_name
from modelport.graph.passes.opening import short_name
from modelport.graph.traits import VARIABLE_OPS
from modelport.graph.traversal import ordered
from modelport.graph.weights import WeightPart
from modelport.loaded import LoadedModel
from modelport.tasks.diff.outputs import Arrays
from modelport.tasks.diff.pairing import TO_CHANNELS_LAST
from modelport.tasks.diff.report import TensorDifference

_EXPORT_SUFFIX = re.compile(r"(__\d+_0|:0)$")
"""What modelport's ONNX export, and other converters, add to a node's name."""


def compare_tensors(
    first: LoadedModel, second: LoadedModel, names: tuple[str, str], inputs: tuple[Arrays, Arrays], tolerance: float
) -> list[TensorDifference]:
    """Compare the computed tensors that have one name in two opened models, inputs first."""
    own, others = _computed(first, names[0]), _computed(second, names[1])
    shared = [name for name in own if name in others]
    if not shared:
        return []
    results = []
    for model, signature, arrays, tensors in zip((first, second), names, inputs, (own, others), strict=True):
        model.reset()
        results.append(list(model.run(arrays, signature, [str(tensors[name].ref) for name in shared]).values()))
    found: list[TensorDifference] = []
    for name, expected, result in zip(shared, *results, strict=True):
        options = [
            result,
            *([result.transpose(TO_CHANNELS_LAST)] if result.ndim == 4 and second.graph.onnx_header else []),
        ]
        fitting = [
            x for x in options if x.shape == expected.shape and (x.dtype.kind == "f") == (expected.dtype.kind == "f")
        ]
        # Across formats, a tensor of another shape or kind is another tensor.
        for array in fitting or [result] * (first.format == second.format):
            each = TensorDifference(**vars(difference(own[name].name, expected, array, tolerance)), op=own[name].op)
            if not (found and found[-1].name == each.name):
                found.append(each)
            elif each.relative < found[-1].relative:
                found[-1] = each
    return found


def _computed(model: LoadedModel, name: str) -> dict[str, InnerTensor]:
    """The tensors between a signature's inputs and its outputs. Of several steps under one name, the last counts."""
    signature = model.signatures[name]
    fed = {Ref.parse(spec.name) for spec in signature.inputs.values()}
    varying: set[str] = set()
    for node in ordered(model.graph.nodes, (Ref.parse(spec.name).node for spec in signature.outputs.values()), fed):
        if any(ref in fed or ref.node in varying for ref in node.inputs):
            varying.add(node.name)
    tensors = (x for x in list_tensors(model.package, model.options, name) if x.ref.node in varying)
    return {short_name(_EXPORT_SUFFIX.sub("", x.name)).removeprefix(f"{name}/"): x for x in tensors}


def first_to_part(
    graph: Graph, outputs: Collection[str], tensors: list[TensorDifference], noise: float
) -> TensorDifference | None:
    """Return the earliest tensor from which a difference above `noise` reaches one of these nodes.

    A tensor that differs and is followed by one that does not was only named alike, as when ops are fused.
    """
    by_node: dict[str, float] = {}
    for each in tensors:
        node = each.name if each.name in graph.nodes else Ref.parse(each.name).node
        by_node[node] = max(by_node.get(node, 0), each.relative)
    sound = {Ref(name) for name, relative in by_node.items() if relative <= noise}
    reached = {node.name for node in ordered(graph.nodes, outputs, sound)}
    return next((x for x in tensors if x.relative > noise and {x.name, Ref.parse(x.name).node} & reached), None)


def first_readers(graph: Graph, outputs: Collection[str], fed: Collection[Ref]) -> Mapping[int, str]:
    """By the id of each weight, the first node that brings it together with the inputs."""
    behind: dict[str, set[int] | None] = {}
    readers: dict[int, str] = {}
    for node in ordered(graph.nodes, outputs, fed):
        weight = graph.variables.get(resource_name(node)) if node.op in VARIABLE_OPS else node.attrs.get("value")
        sources = [None if ref in fed else behind.get(ref.node) for ref in node.inputs]
        weights = {id(weight.whole if isinstance(weight, WeightPart) else weight)}.union(*filter(None, sources))
        behind[node.name] = None if None in sources else weights
        for each in weights if None in sources else ():
            readers.setdefault(each, node.name)
    return readers
