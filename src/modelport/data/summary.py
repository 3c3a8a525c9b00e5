"""What `inspect` shows of a model, as plain data. It reads only small local weights, which may be shapes."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from modelport.data.randomness import randomness
from modelport.data.tensors import list_tensors
from modelport.errors import InputError, listing
from modelport.formats.images import takes_images
from modelport.formats.package import Package
from modelport.formats.pixel_range import find_range
from modelport.formats.preparation import WAVEFORM, range_text
from modelport.graph.dtypes import STRING, name_of
from modelport.graph.ir import UNSUPPORTED_OP, Graph, Ref, Signature, TensorSpec
from modelport.graph.traversal import all_nodes
from modelport.graph.weights import Weight
from modelport.lowering.custom import CustomOp
from modelport.runtime.options import EngineOptions

_MOST_LABELS_SHOWN = 20
_FITS = {"stretch": "stretched", "crop": "cropped to the centre", "letterbox": "letterboxed"}


def summarize(package: Package, options: EngineOptions) -> dict[str, Any]:
    graph = package.graph
    weights = package.weights.values()
    unsupported = {
        name: _unsupported(graph, signature, options.ops) if graph else {}
        for name, signature in package.signatures.items()
    }
    nodes = all_nodes(graph) if graph else ()
    ops = Counter(node.attrs["what"] if node.op == UNSUPPORTED_OP else node.op for node in nodes)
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
                "randomness": (found := randomness(package, name, options.limits))
                and f"{found.message}. {found.remedy}",
            }
            for name, signature in with_inferred_outputs(package, options).items()
        },
        "labels": None if package.labels is None else list(package.labels),
        "image": _describe_images(package, options),
        "takes": package.preparation.takes,
        "sample_rate": package.preparation.sample_rate,
        "decode": package.preparation.decode,
        "parameters": sum(weight.size for weight in weights if weight.dtype != STRING),
        "weight_count": len(weights),
        "weight_bytes": sum(map(stored_bytes, weights)),
        "quantization": dict(Counter(weight.quantization for weight in weights if weight.quantization)),
        "ops": dict(sorted(ops.items(), key=lambda entry: (-entry[1], entry[0]))),
        "unsupported_ops": dict(sorted(entry for found in unsupported.values() for entry in found.items())),
        **copy.deepcopy(dict(package.details)),
    }


def _describe_images(package: Package, options: EngineOptions) -> dict[str, Any] | None:
    """How a photo is prepared for the first input that plainly takes one, and why."""
    stated = package.preparation
    specs = (spec for signature in package.signatures.values() for spec in signature.inputs.values())
    spec = next((s for s in specs if takes_images(s) and (stated.pixel_range or len(s.shape or ()) == 4)), None)
    if spec is None or stated.takes or package.graph is None:
        return None
    try:
        known = find_range(package, spec, options.limits, downloads=False)
        pixel_range, reason = (np.array(known.levels).tolist(), known.reason) if known else (None, None)
    except InputError as error:
        pixel_range, reason = None, error.cause
    return {"pixel_range": pixel_range, "reason": reason, "fit": stated.chosen_fit}


def overview(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """What a summary says of the model's labels, inputs and answers, in words."""
    if summary["labels"]:
        yield "Labels", listing(summary["labels"], _MOST_LABELS_SHOWN)
    if (image := summary["image"]) and image["pixel_range"]:
        yield "Images", f"{_FITS[image['fit']]}, pixels from {range_text(image['pixel_range'])}, as {image['reason']}"
    elif image:
        yield "Images", f"{image['reason'] or 'nothing shows the pixel range'}: give it with --range"
    if summary["takes"] or summary["sample_rate"]:
        rate = f" of sound at {summary['sample_rate']:,} Hz" if summary["sample_rate"] else ""
        yield "Takes", (summary["takes"] or WAVEFORM) + rate
    if summary["decode"]:
        yield "Outputs", f"decoded as {summary['decode']}"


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


def describe_tensors(package: Package, options: EngineOptions, signature: str | None) -> list[dict[str, Any]]:
    return [
        {"name": x.name, "op": x.op, "dtype": name_of(x.dtype), "shape": None if x.shape is None else list(x.shape)}
        for x in list_tensors(package, options, signature)
    ]


def stored_bytes(weight: Weight) -> int:
    return weight.nbytes if weight.stored_bytes is None else weight.stored_bytes
