"""What `inspect` shows of a model, as plain data. It reads only small local weights, which may be shapes."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from modelport.formats.package import Package
from modelport.graph.dtypes import STRING, name_of
from modelport.graph.ir import UNSUPPORTED_OP, Graph, Ref, Signature, TensorSpec
from modelport.graph.traversal import all_nodes
from modelport.graph.weights import Weight
from modelport.lowering.custom import CustomOp
from modelport.runtime.options import EngineOptions


def summarize(package: Package, options: EngineOptions) -> dict[str, Any]:
    graph = package.graph
    weights = package.weights.values()
    unsupported = {
        name: _unsupported(graph, signature, options.ops) if graph else {}
        for name, signature in package.signatures.items()
    }
    nodes = all_nodes(graph) if graph else ()
    ops = Counter(node.attrs["what"] if node.op == UNSUPPORTED_OP else node.op for node in nodes)
    recipe = package.image_recipe
    return {
        "format": package.format,
        "origin": dict(package.origin),
        "why_not_runnable": None if graph else package.why_not_runnable,
        "signatures": {
            name: {
                "method": signature.method,
                "inputs": {key: _describe_spec(spec) for key, spec in signature.inputs.items()},
                "outputs": {key: _describe_spec(spec) for key, spec in signature.outputs.items()},
                "unsupported_ops": sorted(unsupported[name]),
            }
            for name, signature in with_inferred_outputs(package, options).items()
        },
        "labels": None if package.labels is None else list(package.labels),
        "image": recipe and {"pixel_range": list(recipe.pixel_range), "centre_crop": recipe.centre_crop},
        "parameters": sum(weight.size for weight in weights if weight.dtype != STRING),
        "weight_count": len(weights),
        "weight_bytes": sum(map(stored_bytes, weights)),
        "quantization": dict(Counter(weight.quantization for weight in weights if weight.quantization)),
        "ops": dict(sorted(ops.items(), key=lambda entry: (-entry[1], entry[0]))),
        "unsupported_ops": dict(sorted(entry for found in unsupported.values() for entry in found.items())),
        **copy.deepcopy(dict(package.details)),
    }


def list_weights(package: Package) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "dtype": name_of(weight.dtype),
            "shape": list(weight.shape),
            "bytes": stored_bytes(weight),
            "quantization": weight.quantization,
        }
        for name, weight in package.weights.items()
    ]


def with_inferred_outputs(package: Package, options: EngineOptions) -> dict[str, Signature]:
    """The signatures, with the output types and shapes that the file leaves out, where they can be worked out."""
    outputs = [spec for signature in package.signatures.values() for spec in signature.outputs.values()]
    if package.graph is None or all(spec.dtype is not None and spec.shape is not None for spec in outputs):
        return dict(package.signatures)
    from modelport.runtime.inference import infer_facts

    facts = infer_facts(package.graph, options.limits, options.ops)

    def completed(spec: TensorSpec) -> TensorSpec:
        fact = facts.get(Ref.parse(spec.name))
        if fact is None:
            return spec
        dtype = fact.dtype if spec.dtype is None else spec.dtype
        return replace(spec, dtype=dtype, shape=fact.shape if spec.shape is None else spec.shape)

    return {
        name: replace(signature, outputs={key: completed(spec) for key, spec in signature.outputs.items()})
        for name, signature in package.signatures.items()
    }


def _unsupported(graph: Graph, signature: Signature, custom_ops: Mapping[str, CustomOp]) -> dict[str, str]:
    from modelport.lowering.registry import unsupported

    fetches = [Ref.parse(spec.name) for spec in signature.outputs.values()]
    fed = {Ref.parse(spec.name) for spec in signature.inputs.values()}
    return unsupported(graph, fetches, fed, custom_ops)


def _describe_spec(spec: TensorSpec) -> dict[str, Any]:
    return {
        "name": spec.name,
        "dtype": None if spec.dtype is None else name_of(spec.dtype),
        "shape": None if spec.shape is None else list(spec.shape),
        **({} if spec.scale is None else {"scale": spec.scale, "zero_point": spec.zero_point}),
    }


def stored_bytes(weight: Weight) -> int:
    return weight.nbytes if weight.stored_bytes is None else weight.stored_bytes
