"""Writes one signature as standard ONNX."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx

from modelport.errors import InputError, UnsupportedError, listing
from modelport.formats.images import image_axes
from modelport.formats.onnx.names import LABELS_KEY, PREPARATION_KEY, output_name
from modelport.formats.package import Package
from modelport.graph.dtypes import STRING, Array, DType
from modelport.graph.ir import Graph, Ref, Shape, Signature, TensorSpec
from modelport.graph.passes.pruning import is_optional
from modelport.graph.shapes import merged_shape
from modelport.graph.signatures import choose_signature
from modelport.graph.traversal import ordered
from modelport.graph.weights import Weight
from modelport.optimizer import optimize
from modelport.optimizer.rewriter import Replacement, Rewriter, rewrite, rule
from modelport.runtime.engine import Engine
from modelport.runtime.options import EngineOptions, Request
from modelport.runtime.ort.as_is import assemble, infer_types, value_info
from modelport.runtime.tracing import Trace
from modelport.steps.serializer import OnnxSerializer, element_type, tensor_proto
from modelport.steps.values import HOST, MOST_NESTED, Block, NotKnownError, Step, Value

LARGEST_SINGLE_FILE = 2**31 - 2**27
"""Protobuf stops at 2 GB, and the graph needs some of that."""
_PAGE = 4096
_GIVE_SHAPES = "Give the inputs' shapes with input_shapes= or --input-shape, leaving free dimensions as None or ?."
_OTHER_FORMAT = "Write another format."


def write(package: Package, path: Path, *, engine_options: EngineOptions, channels_first: bool = False) -> None:
    """With `channels_first`, image inputs are [batch, channels, height, width]. Outputs stay as they are."""
    assert package.graph is not None
    signature = package.signatures[choose_signature(package.signatures, None)]
    data_path = path.with_name(f"{path.name}.data")
    if package.graph.onnx_header:
        if channels_first:
            raise InputError("an ONNX model is written as it is, so channels_first cannot apply")
        model = _copied(package.graph, signature, data_path)
    else:
        optional = _optional_inputs(package.graph, signature, engine_options)
        try:
            model = _lowered(package.graph, signature, optional, engine_options, channels_first, data_path)
        except UnsupportedError:
            # A switch that no signature lists may lead to training ops. With its default, they are never reached.
            listed = {key: entry for key, entry in optional.items() if key in signature.inputs}
            if len(listed) == len(optional):
                raise
            model = _lowered(package.graph, signature, listed, engine_options, channels_first, data_path)
    entries = {
        entry.key: entry.value for entry in model.metadata_props if entry.key not in (LABELS_KEY, PREPARATION_KEY)
    }
    if package.labels is not None:
        entries[LABELS_KEY] = json.dumps(list(package.labels))
    if record := package.preparation.as_record():
        entries[PREPARATION_KEY] = json.dumps(record)
    onnx.helper.set_model_props(model, entries)
    path.write_bytes(model.SerializeToString(deterministic=True))
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise UnsupportedError(f"the model has no form that ONNX's checker accepts: {str(error)[:500]!r}") from error


def _optional_inputs(graph: Graph, signature: Signature, options: EngineOptions) -> dict[str, tuple[TensorSpec, Array]]:
    """Each PlaceholderWithDefault that the outputs need, with its default, under its key or else its node's name."""
    keys = {Ref.parse(spec.name): key for key, spec in signature.inputs.items()}
    needed = ordered(graph.nodes, (Ref.parse(spec.name).node for spec in signature.outputs.values()), keys)
    nodes = [node for node in (*(graph.nodes[ref.node] for ref in keys), *needed) if is_optional(graph, node)]
    nodes = [
        node for node in nodes if Ref(node.name) in keys or node.name not in {*signature.inputs, *signature.outputs}
    ]
    defaults = Engine(graph, options).run(Request((), tuple(Ref(node.name) for node in nodes)), []) if nodes else []
    found = {}
    for node, default in zip(nodes, defaults, strict=True):
        key, spec = (
            keys.get(Ref(node.name), node.name),
            TensorSpec(str(Ref(node.name)), default.dtype, node.attrs.get("shape")),
        )
        spec = signature.inputs.get(key, spec)
        found[key] = replace(spec, shape=(None,) * default.ndim) if spec.shape is None else spec, default
    return found


def _lowered(
    graph: Graph,
    signature: Signature,
    optional: Mapping[str, tuple[TensorSpec, Array]],
    options: EngineOptions,
    channels_first: bool,
    data_path: Path,
) -> onnx.ModelProto:
    inputs = {**signature.inputs, **{key: spec for key, (spec, _) in optional.items()}}
    feeds, fetches = (tuple(Ref.parse(spec.name) for spec in specs.values()) for specs in (inputs, signature.outputs))
    trace, state = _trace(Engine(graph, options), Request(feeds, fetches), _input_facts(inputs))
    block = trace.block
    for step in block.walk():
        step.effect &= step.in_onnx is None  # Its form in ONNX has no state, and rules leave effects alone.
    rewrite(trace.builder, block, [_without_numpy])
    _refuse_what_onnx_lacks(trace)
    if channels_first:
        _take_images_channels_first(block, [key not in optional for key in inputs])
    optimize(trace.builder, block)

    given = dict(zip([*inputs, *state], block.inputs, strict=True))
    results = zip(signature.outputs.items(), block.outputs, strict=False)
    outputs = {key if given.get(key) is x else output_name(key, given): spec for (key, spec), x in results}
    output_names = [*outputs, *(f"{name}_next" for name in trace.assigns)]
    if len(set(output_names)) < len(block.outputs) or given.keys() & set(output_names) - signature.outputs.keys():
        raise UnsupportedError(f"ONNX needs distinct names, unlike {listing([*given, *output_names], 50)}")
    model = _serialize(block, list(given), output_names, data_path)
    # An input that is also an initializer is optional, and that is its default.
    defaults = {key: default for key, (_, default) in optional.items()} | state
    model.graph.initializer.extend(tensor_proto(name, array) for name, array in defaults.items())
    for info, value in zip(model.graph.input, block.inputs, strict=True):
        _declare(info, value.shape)
    for info, value in zip(model.graph.output, block.outputs, strict=True):
        _declare(info, merged_shape(value.shape, outputs[info.name].shape if info.name in outputs else None))
    return model


def _copied(graph: Graph, signature: Signature, data_path: Path) -> onnx.ModelProto:
    """The part of an ONNX model that the signature needs. A key that is not its value's name gets an Identity."""
    inputs, outputs = (
        {key: Ref.parse(spec.name).node for key, spec in end.items()} for end in (signature.inputs, signature.outputs)
    )
    required = {key: spec for key, spec in signature.inputs.items() if not is_optional(graph, graph.nodes[inputs[key]])}
    feeds = dict(zip((inputs[key] for key in required), _input_facts(required), strict=True))
    is_large = (
        sum(node.attrs["value"].nbytes for node in graph.nodes.values() if node.op == "Const") > LARGEST_SINGLE_FILE
    )
    with data_path.open("wb") if is_large else nullcontext() as data:

        def place(name: str, weight: Weight) -> onnx.TensorProto:
            array = weight.read()
            return (data and _place_outside(name, array, data, data_path.name)) or tensor_proto(name, array)

        model = assemble(graph, feeds, list(outputs.values()), place)
    model.ir_version, types = max(model.ir_version, 4), infer_types(graph)
    renames = [onnx.helper.make_node("Identity", [key], [inputs[key]]) for key in required if key != inputs[key]]
    nodes = [*renames, *model.graph.node]
    for info, key in zip(model.graph.input, required, strict=True):
        info.name = key
    defaults = (x.name for x in model.graph.initializer if graph.nodes[x.name].op != "Const")
    model.graph.input.extend(value_info(name, *types[name]) for name in defaults)
    del model.graph.output[:]
    for key, spec in signature.outputs.items():
        name, (dtype, shape) = (
            key if key == outputs[key] else output_name(key, inputs),
            types.get(outputs[key], (spec.dtype, None)),
        )
        if dtype is None:
            raise UnsupportedError(f"the type of the output {key!r} is not known")
        model.graph.output.append(value_info(name, dtype, None))
        _declare(model.graph.output[-1], merged_shape(shape, spec.shape))
        nodes += [onnx.helper.make_node("Identity", [outputs[key]], [name])] * (name != outputs[key])
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model


def _input_facts(inputs: Mapping[str, TensorSpec]) -> list[tuple[DType, Shape]]:
    if rankless := [key for key, spec in inputs.items() if spec.shape is None]:
        raise UnsupportedError(
            f"ONNX needs the rank of every input, and the model does not give that of {listing(rankless)}",
            remedy=_GIVE_SHAPES,
        )
    if untyped := [key for key, spec in inputs.items() if spec.dtype is None]:
        raise UnsupportedError(f"the model does not give the dtype of the input {listing(untyped)}")
    return [(spec.dtype, spec.shape) for spec in inputs.values() if spec.dtype is not None]


def _trace(engine: Engine, request: Request, facts: list[tuple[DType, Shape]]) -> tuple[Trace, dict[str, Array]]:
    """The trace, and the first values of the variables that it takes as inputs because it assigns them."""
    engine.initialize()
    state: dict[str, Array] = {}
    while True:
        try:
            trace = engine.trace(request, [*facts, *((a.dtype, a.shape) for a in state.values())], list(state))
        except NotKnownError as error:
            raise UnsupportedError(error.cause, place=error.place, remedy=_GIVE_SHAPES) from error
        found = [name for name in trace.assigns if name not in state and name in engine.graph.variables]
        if not found:
            return trace, state
        state.update((name, engine.graph.variables[name].read()) for name in found)


@rule(HOST)
def _without_numpy(r: Rewriter, step: Step) -> Replacement:
    return step.in_onnx(r.b, *step.inputs) if step.in_onnx else None


def _refuse_what_onnx_lacks(trace: Trace) -> None:
    if ops := sorted({step.attrs["op"] for step in trace.block.walk() if step.op == HOST}):
        raise UnsupportedError(f"standard ONNX cannot express these ops as this model uses them: {listing(ops, 100)}")
    if (depth := max(map(Step.nesting, trace.block.steps), default=0)) > MOST_NESTED:
        raise UnsupportedError(f"its branches and loops nest {depth} deep, and an ONNX file holds only {MOST_NESTED}")
    if trace.complex_inputs or any(trace.complex_outputs):
        raise UnsupportedError("ONNX runtimes neither take nor give complex tensors")


def _take_images_channels_first(block: Block, may_move: Sequence[bool]) -> None:
    images = [i for i, may in enumerate(may_move) if may and image_axes(block.inputs[i].shape) == "NHWC"]
    if not images:
        raise InputError("channels_first was asked for, but no input has the shape [batch, height, width, channels]")
    for index in images:
        old = block.inputs[index]
        new = block.inputs[index] = Value(old.emitter, old.dtype, tuple(old.dims[axis] for axis in (0, 3, 1, 2)))
        old.step = Step("Transpose", [new], [old], {"perm": [0, 2, 3, 1]}, "channels_last")
        block.steps.insert(0, old.step)


def _serialize(block: Block, input_names: list[str], output_names: list[str], data_path: Path) -> onnx.ModelProto:
    if sum(value.const.nbytes for value in block.captured() if value.const is not None) <= LARGEST_SINGLE_FILE:
        return OnnxSerializer().model(block, input_names, output_names)
    with data_path.open("wb") as data:
        serializer = OnnxSerializer(place=lambda name, array: _place_outside(name, array, data, data_path.name))
        return serializer.model(block, input_names, output_names)


def _place_outside(name: str, array: Array, data: BinaryIO, location: str) -> onnx.TensorProto | None:
    if array.dtype == STRING or array.nbytes < _PAGE:
        return None
    data.write(bytes(-data.tell() % _PAGE))  # So that a runtime can map it.
    tensor = onnx.TensorProto(name=name, data_type=element_type(array.dtype), dims=array.shape)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", data.tell()), ("length", array.nbytes)):
        tensor.external_data.add(key=key, value=str(value))
    data.write(array.ravel().view(np.uint8).data)
    return tensor


def _declare(info: onnx.ValueInfoProto, shape: Sequence[int | None] | None) -> None:
    if shape is None:
        symptom = "has a rank that depends on the inputs, and ONNX needs the rank of every output"
        raise UnsupportedError.at(f"the output {info.name!r}", symptom, _GIVE_SHAPES)
    # No two dimensions share a name, since that would promise that they are equal.
    named = [f"{info.name}_{axis or 'batch'}" if size is None else size for axis, size in enumerate(shape)]
    info.type.CopyFrom(onnx.helper.make_tensor_type_proto(info.type.tensor_type.elem_type, named))
