"""The protobuf messages of the gRPC calls that run a model. Warm-up records hold the same."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from modelport.errors import InputError, listing
from modelport.graph.dtypes import STRING, Array, is_narrow, name_of, tensorflow_number
from modelport.graph.ir import TensorSpec
from modelport.graph.tensor_proto import (
    VALUE_FIELDS,
    raw_bytes,
    read_tensor,
    stored_dtype,
    stored_shape,
    write_shape,
)
from modelport.limits import Limits
from modelport.serving.calls import Call, Servable
from modelport.serving.messages import Message, new
from modelport.serving.refusals import NO_METHOD, NO_SIGNATURE, RefusalError, require_size


def _predict(servable: Servable, request: Message) -> Message:
    try:
        call = Call(servable, request.model_spec.signature_name)
    except InputError as error:
        raise RefusalError(NO_SIGNATURE, str(error)) from None
    wanted, offered = tuple(request.output_filter), call.signature.outputs
    if unknown := [name for name in wanted if name not in offered]:
        raise InputError(f"output_filter names {listing(unknown)}, but the outputs are {listing(offered, 50)}")
    if len(set(wanted)) < len(wanted):
        raise InputError("output_filter names an output twice")
    # Sorted, so that a client's order does not cost another program.
    outputs = call.predict(
        _inputs(request.inputs, call.signature.inputs, servable.most_bytes), (*sorted(wanted),) or None
    )
    response = new("PredictResponse", model_spec=_spec(servable, call, request.model_spec))
    for name, array in outputs.items():
        _write_values(response.outputs[name], array)
    return response


def _inputs(tensors: Mapping[str, Message], specs: Mapping[str, TensorSpec], most_bytes: int) -> dict[str, Array]:
    if set(tensors) != specs.keys():
        raise InputError(f"the inputs must be {listing(specs, 50)}, but are {listing(sorted(tensors))}")
    arrays, size = {}, 0
    for name, spec in specs.items():
        tensor, what = tensors[name], f"input {name!r}"
        dtype = stored_dtype(tensor.dtype, what)
        if spec.dtype is not None and dtype != spec.dtype:
            raise InputError(f"{what} must be {name_of(spec.dtype)}, but is {name_of(dtype)}")
        # The last value stands for all that are left out, so a few bytes can ask for any amount of memory.
        count, strings = math.prod(stored_shape(tensor.tensor_shape, dtype, what)), tensor.string_val
        size += count * dtype.itemsize + (max(count - len(strings), 0) * len(strings[-1]) if strings else 0)
        require_size(size, most_bytes, "The size of the request's tensors")
        arrays[name] = read_tensor(tensor, name, Limits(tensor_bytes=most_bytes), what).read()
    return arrays


def _write_values(tensor: Message, array: Array) -> None:
    """In the field of the array's type, as TensorFlow Serving does. Its clients read `float_val` and the like."""
    tensor.dtype = tensorflow_number(array.dtype)
    write_shape(tensor.tensor_shape, array.shape)
    field, carrier = VALUE_FIELDS.get(array.dtype.name, ("int_val", array.dtype.name))
    if array.dtype == STRING:
        tensor.string_val.extend(array.ravel().tolist())
    elif is_narrow(array.dtype):
        tensor.tensor_content = raw_bytes(array).tobytes()
    elif np.dtype(carrier).kind in "fb":
        setattr(tensor, field, raw_bytes(array).tobytes())
    else:
        getattr(tensor, field).extend(array.ravel().view(carrier).tolist())


def _spec(servable: Servable, call: Call, asked: Message) -> Message:
    return new(
        "ModelSpec", name=asked.name, version={"value": servable.served.number}, signature_name=call.signature_name
    )


def _examples(given: Message) -> tuple[list[bytes], bytes]:
    shared = given.example_list_with_context
    if not (examples := [*given.example_list.examples, *shared.examples]):
        raise InputError("the input has no examples")
    return examples, shared.context


def _classification(call: Call, given: Message) -> Message:
    result = new("ClassificationResult")
    labels, scores = call.classify(*_examples(given))
    for row in zip(labels.tolist(), scores.astype(float).tolist(), strict=True):
        classes = result.classifications.add().classes
        for label, score in zip(*row, strict=True):
            # A client cannot parse a response at all if a label in it is not UTF-8.
            classes.add(label=label.decode(errors="backslashreplace").encode(), score=score)
    return result


def _regression(call: Call, given: Message) -> Message:
    values = call.regress(*_examples(given)).astype(float).tolist()
    return new("RegressionResult", regressions=[{"value": value} for value in values])


def _classify(servable: Servable, request: Message) -> Message:
    call = Call(servable, request.model_spec.signature_name)
    spec = _spec(servable, call, request.model_spec)
    return new("ClassificationResponse", model_spec=spec, result=_classification(call, request.input))


def _regress(servable: Servable, request: Message) -> Message:
    call = Call(servable, request.model_spec.signature_name)
    spec = _spec(servable, call, request.model_spec)
    return new("RegressionResponse", model_spec=spec, result=_regression(call, request.input))


_TASKS = {
    "tensorflow/serving/classify": ("classification_result", _classification),
    "tensorflow/serving/regress": ("regression_result", _regression),
}


def _multi_inference(servable: Servable, request: Message) -> Message:
    if len({task.model_spec.name for task in request.tasks}) != 1:
        raise InputError("the tasks must all name one model")
    calls = [Call(servable, task.model_spec.signature_name) for task in request.tasks]
    if len({call.signature_name for call in calls}) < len(calls):
        raise InputError("two tasks name the same signature")
    if unknown := [task.method_name for task in request.tasks if task.method_name not in _TASKS]:
        raise RefusalError(NO_METHOD, f"a task's method_name must be one of {listing(_TASKS)}, not {listing(unknown)}")
    response = new("MultiInferenceResponse")
    for task, call in zip(request.tasks, calls, strict=True):
        field, infer = _TASKS[task.method_name]
        response.results.add(model_spec=_spec(servable, call, task.model_spec), **{field: infer(call, request.input)})
    return response


class Method(NamedTuple):
    rpc: str
    request: str
    """The kind of message that it takes."""
    answer: Callable[[Servable, Message], Message]


METHODS = {
    "predict": Method("Predict", "PredictRequest", _predict),
    "classify": Method("Classify", "ClassificationRequest", _classify),
    "regress": Method("Regress", "RegressionRequest", _regress),
    "multi_inference": Method("MultiInference", "MultiInferenceRequest", _multi_inference),
}
