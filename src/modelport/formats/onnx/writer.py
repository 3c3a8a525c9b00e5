"""Writes one signature as standard ONNX."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx

from modelport.errors import InputError, UnsupportedError, listing
from modelport.formats.images import image_axes
from modelport.formats.package import Package
from modelport.graph.dtypes import STRING, Array, DType
from modelport.graph.ir import Ref, Shape, TensorSpec
from modelport.graph.shapes import merged_shape
from modelport.graph.signatures import choose_signature
from modelport.optimizer import optimize
from modelport.optimizer.rewriter import Replacement, Rewriter, rewrite, rule
from modelport.runtime.engine import Engine
from modelport.runtime.options import EngineOptions, Request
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
    inputs, outputs = signature.inputs, signature.outputs
    feeds, fetches = (tuple(Ref.parse(spec.name) for spec in specs.values()) for specs in (inputs, outputs))
    request = Request(feeds, fetches)
    trace, state = _trace(Engine(package.graph, engine_options), request, _input_facts(inputs))
    block = trace.block
    rewrite(trace.builder, block, [_without_numpy])
    _refuse_what_onnx_lacks(trace)
    if channels_first:
        _take_images_channels_first(block, len(inputs))
    optimize(trace.builder, block)

    input_names = [*inputs, *state]
    output_names = [*outputs, *(f"{name}_next" for name in trace.assigns)]
    results = dict(zip(output_names, block.outputs, strict=True))
    if clashes := [name for name, x in zip(input_names, block.inputs, strict=True) if results.get(name, x) is not x]:
        raise UnsupportedError(f"{listing(clashes)} names both an input and an output, which ONNX does not allow")
    model = _serialize(block, input_names, output_names, path.with_name(f"{path.name}.data"))
    # An input that is also an initializer is optional, and that is its default.
    model.graph.initializer.extend(tensor_proto(name, array) for name, array in state.items())
    for info, value in zip(model.graph.input, block.inputs, strict=True):
        _declare(info, value.shape)
    for info, value in zip(model.graph.output, block.outputs, strict=True):
        _declare(info, merged_shape(value.shape, outputs[info.name].shape if info.name in outputs else None))
    if package.labels is not None:
        model.metadata_props.add(key="labels", value=json.dumps(list(package.labels)))
    if record := package.preparation.as_record():
        model.metadata_props.add(key="preparation", value=json.dumps(record))
    path.write_bytes(model.SerializeToString(deterministic=True))
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise UnsupportedError(f"the model has no form that ONNX's checker accepts: {str(error)[:500]!r}") from error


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


def _take_images_channels_first(block: Block, input_count: int) -> None:
    images = [i for i, x in enumerate(block.inputs[:input_count]) if image_axes(x.shape) == "NHWC"]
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
