"""Restates a signature's graph in ONNX's container, which Netron draws. It has every shape, and no weight's data."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import helper

from modelport.graph.dtypes import DType, name_of
from modelport.graph.ir import FunctionRef, Node, Ref, Shape, resource_name
from modelport.graph.onnx_nodes import ONNX_NODE_ATTR, is_onnx, plain_op
from modelport.graph.signatures import choose_signature, tensor_key
from modelport.graph.traits import VARIABLE_OPS
from modelport.graph.traversal import ordered
from modelport.loaded import LoadedModel
from modelport.runtime.inference import infer_facts

_PASSING = frozenset({"Identity", "IdentityN", "ReadVariableOp"})
_MOST_VALUES_SHOWN = 16


def outline(model: LoadedModel, signature_name: str | None) -> bytes:
    model = model.opened()
    graph, signature = model.graph, model.signatures[choose_signature(model.signatures, signature_name)]
    facts = infer_facts(graph, model.options.limits, model.options.ops)
    fed = {Ref.parse(spec.name): key for key, spec in signature.inputs.items()}
    shown, sources = onnx.GraphProto(name=model.format), dict[Ref, str](fed)
    shown.input.extend(_info(key, spec.dtype, spec.shape) for key, spec in signature.inputs.items())
    fetches = [Ref.parse(spec.name) for spec in signature.outputs.values()]
    bare = {name: Node(name, node.op, node.inputs, node.attrs) for name, node in graph.nodes.items()}
    nodes = ordered(bare, (ref.node for ref in fetches if ref not in fed), fed)
    counts: dict[str, int] = {}
    for ref in (*fetches, *(ref for node in nodes for ref in node.inputs)):
        counts[ref.node] = max(counts.get(ref.node, 1), ref.output + 1)
    for node in nodes:
        inputs = [sources.get(ref, tensor_key(ref)) for ref in node.inputs]
        value = graph.variables.get(resource_name(node)) if node.op in VARIABLE_OPS else node.attrs.get("value")
        if node.op in _PASSING:
            sources.update((Ref(node.name, index), name) for index, name in enumerate(inputs))
        elif hasattr(value, "shape") and not node.inputs:
            shown.initializer.append(_constant(node.name, value))
        else:
            refs = [Ref(node.name, index) for index in range(counts.get(node.name, 1))]
            drawn = helper.make_node(plain_op(node), inputs, list(map(tensor_key, refs)), node.name)
            drawn.attribute.extend(_attributes(node))
            shown.node.append(drawn)
            shown.value_info.extend(
                _info(tensor_key(ref), facts[ref].dtype, facts[ref].shape) for ref in refs if ref in facts
            )
    for key, ref in zip(signature.outputs, fetches, strict=True):
        name = sources.get(ref, tensor_key(ref))
        if name != key:
            shown.node.append(
                helper.make_node("Identity", [name], [name := key + " " * (key in fed.values() or key in graph.nodes)])
            )
        shown.output.append(_info(name, *((fact.dtype, fact.shape) if (fact := facts.get(ref)) else (None, None))))
    return helper.make_model(shown, producer_name="modelport").SerializeToString()


def _element_type(dtype: DType | None) -> int:
    with suppress(KeyError, ValueError):
        return onnx.TensorProto.UNDEFINED if dtype is None else helper.np_dtype_to_tensor_dtype(dtype)
    return onnx.TensorProto.UNDEFINED


def _info(name: str, dtype: DType | None, shape: Shape) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(
        name, _element_type(dtype), shape and ["?" if size is None else size for size in shape]
    )


def _constant(name: str, value: Any) -> onnx.TensorProto:
    tensor = onnx.TensorProto(name=name, data_type=_element_type(value.dtype), dims=value.shape)
    if isinstance(value, np.ndarray) and value.size <= _MOST_VALUES_SHOWN and value.dtype.kind in "biuf":
        tensor.raw_data = value.tobytes()
    return tensor


def _attributes(node: Node) -> list[onnx.AttributeProto]:
    if is_onnx(node):
        return list(onnx.NodeProto.FromString(node.attrs[ONNX_NODE_ATTR]).attribute)

    def spelled(value: Any) -> str:
        return (
            name_of(value)
            if isinstance(value, np.dtype)
            else value.name
            if isinstance(value, FunctionRef)
            else str(value)
        )

    plain = {key: spelled(value) for key, value in node.attrs.items() if not key.startswith("_")}
    return [helper.make_attribute(key, text.encode(errors="replace")) for key, text in plain.items()]
