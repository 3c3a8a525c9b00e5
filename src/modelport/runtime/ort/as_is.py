"""Puts the nodes that were read from an ONNX file together again, and runs them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import numpy as np
import onnx
from onnx import helper

from modelport.errors import InputError, UnsupportedError
from modelport.graph.dtypes import STRING, Array, DType, as_strings
from modelport.graph.ir import Graph, Node, Ref, Shape
from modelport.graph.onnx_nodes import ONNX_NODE_ATTR, is_onnx
from modelport.graph.traversal import ordered
from modelport.graph.weights import Weight, prefetch
from modelport.runtime.options import EngineOptions, Request
from modelport.runtime.ort.session import RunControl, Session, SessionSpec
from modelport.runtime.ort.sharing import shared_tensor
from modelport.runtime.program import Program
from modelport.steps.serializer import element_type, tensor_proto

Place = Callable[[str, Weight], onnx.TensorProto | None]
"""Gives a weight's initializer, or None to make it an input."""

_MOST_ELEMENTS_READ = 1024


def assemble(
    graph: Graph, feeds: Mapping[str, tuple[DType, Shape]], fetches: Sequence[str], place: Place
) -> onnx.ModelProto:
    """Return the model between these values. Its outputs have no types."""
    model, fed = onnx.ModelProto.FromString(graph.onnx_header), set(map(Ref, feeds))
    model.graph.name = "model"
    model.graph.input.extend(value_info(name, *fact) for name, fact in feeds.items())
    for node in ordered(graph.nodes, (name for name in fetches if name not in feeds), fed):
        if is_onnx(node):
            proto = model.graph.node.add()
            proto.ParseFromString(node.attrs[ONNX_NODE_ATTR])
            proto.output[:] = [f"{name}#replaced" if name in feeds else name for name in proto.output]
        elif (weight := initializer_of(graph, node)) is not None:
            if (tensor := place(node.name, weight)) is None:
                model.graph.input.append(value_info(node.name, weight.dtype, weight.shape))
            else:
                model.graph.initializer.append(tensor)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(fetches))
    return model


def initializer_of(graph: Graph, node: Node) -> Weight | None:
    """The weight that a node names. An optional input's lies in a node that ONNX does not have."""
    holder = graph.nodes[node.inputs[0].node] if node.op == "PlaceholderWithDefault" else node
    return None if node.attrs.get("_is_default") else holder.attrs.get("value")


def value_info(name: str, dtype: DType, shape: Shape) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(dtype), shape)


def type_of(info: onnx.ValueInfoProto) -> tuple[DType | None, Shape]:
    """What a value declares. One that is no tensor has no dtype."""
    tensor = info.type.tensor_type
    sizes = tuple(x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else None for x in tensor.shape.dim)
    with suppress(KeyError):
        return helper.tensor_dtype_to_np_dtype(tensor.elem_type), sizes if tensor.HasField("shape") else None
    return None, None


def infer_types(graph: Graph) -> dict[str, tuple[DType, Shape]]:
    """What ONNX's own inference knows of each value. Only the weights that may be shapes are read."""

    def place(name: str, weight: Weight) -> onnx.TensorProto | None:
        is_cheap = weight.size <= _MOST_ELEMENTS_READ and not weight.fetch_together
        return tensor_proto(name, weight.read()) if is_cheap else None

    inputs = (node for node in graph.nodes.values() if node.op.startswith("Placeholder"))
    feeds = {node.name: (node.attrs["dtype"], node.attrs["shape"]) for node in inputs}
    model = assemble(graph, feeds, list(graph.nodes), place)
    del model.graph.output[:]
    # Version 3 would want every initializer among the inputs.
    model.ir_version = max(model.ir_version, 4)
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    found = ((info.name, *type_of(info)) for info in (*model.graph.input, *model.graph.value_info))
    return {name: (dtype, shape) for name, dtype, shape in found if dtype is not None}


def compile_as_is(
    graph: Graph, request: Request, dtypes: Sequence[DType], options: EngineOptions, profile_folder: str | None = None
) -> Program:
    """Return a program for inputs of any shape."""
    shared: dict[str, Array] = {}
    prefetch(node.attrs["value"] for node in graph.nodes.values() if node.op == "Const")
    feeds = {
        ref.node: (dtype, graph.nodes[ref.node].attrs.get("shape"))
        for ref, dtype in zip(request.feeds, dtypes, strict=True)
    }
    fetches = [ref.node for ref in request.fetches]
    model = assemble(
        graph,
        feeds,
        fetches,
        lambda name, w: shared_tensor(name, array := w.read(), shared) or tensor_proto(name, array),
    )
    model.ir_version = max(model.ir_version, 4)
    places = [(next(filter(None, node.output), ""), None) for node in model.graph.node]
    for number, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}__{number}"
    session = Session(SessionSpec(model.SerializeToString(), places, shared), options, profile_folder)
    positions = list(map(list(dict.fromkeys(fetches)).index, fetches))

    def compute(arrays: Sequence[Array], control: RunControl | None) -> list[Array]:
        results = session.run([_as_text(array) if array.dtype == STRING else array for array in arrays], control)
        if others := [
            name for name, at in zip(fetches, positions, strict=True) if not isinstance(results[at], np.ndarray)
        ]:
            raise UnsupportedError(f"{others[0]!r} is a sequence or a map, not a tensor, so it cannot be an output")
        # Copies, because a result may be an input or a weight.
        return [as_strings(results[at]) if results[at].dtype == STRING else results[at].copy() for at in positions]

    return Program(compute, [session], loops=any(node.op_type == "Loop" for node in model.graph.node))


def _as_text(array: Array) -> Array:
    try:
        return np.array([text.decode() for text in array.flat], object).reshape(array.shape)
    except UnicodeDecodeError:
        raise InputError("the strings of an ONNX model must be UTF-8") from None
