"""The JSON bodies of the REST calls."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import orjson

from modelport.data.json_arrays import describe_json, example_from_json, from_json, parse_json, to_json
from modelport.errors import InputError, listing
from modelport.graph.dtypes import Array
from modelport.graph.ir import TensorSpec, shape_text
from modelport.serving.calls import Call, Servable

BINARY_SUFFIX = "_bytes"
"""A string output whose name ends in this is always sent as base64."""
_PLAIN_TYPES = "?fd" + np.typecodes["AllInteger"]


def answer(servable: Servable, method: str, body: bytes) -> bytes:
    """The response to one request, or an InputError."""
    request = _parsed(body)
    if not isinstance(request, dict):
        raise InputError(f"the request must be a JSON object, but is {describe_json(request)}")
    asked = request.get("signature_name", "")
    if not isinstance(asked, str):
        raise InputError(f"'signature_name' must be a string, but is {describe_json(asked)}")
    response = METHODS[method](Call(servable, asked), request)
    return orjson.dumps(response, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)


def _parsed(body: bytes) -> Any:
    """orjson is the quicker on numbers, but knows neither this API's `{"b64": ...}` nor its bare NaN."""
    if b"b64" not in body and b"\\u" not in body:
        try:
            return orjson.loads(body)
        except orjson.JSONDecodeError:
            pass
    return parse_json(body, "the request")


def _printed(array: Array, name: str = "") -> orjson.Fragment:
    """orjson prints NaN and the infinities as null, which is the one word of its numbers that has an n."""
    if array.dtype.char in _PLAIN_TYPES and array.ndim and array.size:
        text = orjson.dumps(np.ascontiguousarray(array), option=orjson.OPT_SERIALIZE_NUMPY)
        if b"n" not in text:
            return orjson.Fragment(text)
    return orjson.Fragment(json.dumps(to_json(array, binary=name.endswith(BINARY_SUFFIX), bare_nan=True)))


def _predict(call: Call, request: dict[str, Any]) -> dict[str, Any]:
    by_rows = "instances" in request
    outputs = call.predict(_inputs(request, call.signature.inputs))
    if len(outputs) == 1:
        ((name, array),) = outputs.items()
        if array.ndim or not by_rows:
            return {"predictions" if by_rows else "outputs": _printed(array, name)}
    if not by_rows:
        return {"outputs": {name: _printed(array, name) for name, array in outputs.items()}}
    if len(sizes := {array.shape[:1] for array in outputs.values()}) > 1 or () in sizes:
        shapes = ", ".join(f"{name!r} {shape_text(array.shape)}" for name, array in outputs.items())
        raise InputError(
            f"the outputs ({shapes}) have no common first dimension", remedy="Send 'inputs' for 'instances'."
        )
    rows = zip(*(_printed_rows(array, name) for name, array in outputs.items()), strict=True)
    return {"predictions": [dict(zip(outputs, row, strict=True)) for row in rows]}


def _printed_rows(array: Array, name: str) -> list[Any]:
    if array.dtype.char in _PLAIN_TYPES and array.size and np.isfinite(array).all():
        return list(np.ascontiguousarray(array))
    rows = to_json(array, binary=name.endswith(BINARY_SUFFIX), bare_nan=True)
    return [orjson.Fragment(json.dumps(row)) for row in rows]


def _inputs(request: dict[str, Any], specs: Mapping[str, TensorSpec]) -> dict[str, Array]:
    """The request is emptied, since its lists take many times the memory of the arrays."""
    if ("instances" in request) == ("inputs" in request):
        raise InputError("the request must have either 'instances' or 'inputs', and not both")
    by_rows = "instances" in request
    columns = _columns_of_rows(_items(request, "instances"), specs) if by_rows else _columns(request["inputs"], specs)
    request.clear()
    return {name: from_json(columns[name], spec.dtype, f"input {name!r}") for name, spec in specs.items()}


def _items(request: dict[str, Any], key: str) -> list[Any]:
    items = request.get(key)
    if not isinstance(items, list) or not items:
        raise InputError(f"{key!r} must be a list with at least one item")
    return items


def _columns_of_rows(instances: list[Any], specs: Mapping[str, TensorSpec]) -> dict[str, Any]:
    if len(specs) == 1 and not isinstance(instances[0], dict):
        return dict.fromkeys(specs, instances)
    for index, instance in enumerate(instances):
        if not isinstance(instance, dict) or instance.keys() != specs.keys():
            found = f"has {listing(instance)}" if isinstance(instance, dict) else f"is {describe_json(instance)}"
            raise InputError(f"instance {index} must be an object with the keys {listing(specs, 50)}, but {found}")
    return {name: [instance[name] for instance in instances] for name in specs}


def _columns(inputs: Any, specs: Mapping[str, TensorSpec]) -> dict[str, Any]:
    if not isinstance(inputs, dict):
        if len(specs) != 1:
            raise InputError(f"'inputs' must be an object with the keys {listing(specs, 50)}")
        return dict.fromkeys(specs, inputs)
    # TensorFlow Serving passes over spare keys here, and clients rely on it.
    if missing := [name for name in specs if name not in inputs]:
        raise InputError(f"'inputs' lacks {listing(missing)}; it has {listing(inputs)}")
    return inputs


def _classify(call: Call, request: dict[str, Any]) -> dict[str, Any]:
    call.require_method("classify")
    labels, scores = call.classify(*_examples(request))
    rows = zip(to_json(labels), to_json(scores, bare_nan=True), strict=True)
    return {"results": orjson.Fragment(json.dumps([list(zip(*row, strict=True)) for row in rows]))}


def _regress(call: Call, request: dict[str, Any]) -> dict[str, Any]:
    call.require_method("regress")
    return {"results": _printed(call.regress(*_examples(request)))}


def _examples(request: dict[str, Any]) -> tuple[list[bytes], bytes]:
    context, examples = example_from_json(request.get("context", {}), "'context'"), _items(request, "examples")
    return [example_from_json(example, f"example {index}") for index, example in enumerate(examples)], context


METHODS: dict[str, Callable[[Call, dict[str, Any]], dict[str, Any]]] = {
    "predict": _predict,
    "classify": _classify,
    "regress": _regress,
}
