"""Turns a node of a user's op into a NumPy step."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from modelport.errors import InputError, ModelportError, UnsupportedError
from modelport.graph.dtypes import STRING
from modelport.graph.ir import TensorSpec
from modelport.graph.schemas import OpSchema
from modelport.graph.weights import Weight
from modelport.ops.builder import Builder
from modelport.ops.custom import CustomOp
from modelport.ops.values import Complex, Fact, Value


def lower_custom(
    b: Builder, custom: CustomOp, schema: OpSchema | None, inputs: Sequence[Any], attrs: Mapping[str, Any]
) -> list[Any]:
    if not all(isinstance(value, Value | Complex) for value in inputs):
        raise UnsupportedError("a custom op takes tensors only, not lists, variables or tables")
    keywords = _keywords(custom, schema, attrs)

    def call(*arrays: Any) -> Any:
        try:
            # Copies, because users' code may well write into what it is given.
            return custom.function(*map(np.array, arrays), **keywords)
        except ModelportError:
            raise
        except Exception as error:
            raise InputError(f"the custom op raised {type(error).__name__}: {error}") from error

    # With an effect, since nothing says that the function gives the same result twice.
    return b.host(call, inputs, _facts(custom, schema, inputs, attrs, keywords), effect=True)


def _keywords(custom: CustomOp, schema: OpSchema | None, attrs: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(custom.function).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    defaults = schema.defaults if schema else {}
    keywords = {}
    for key, value in {**defaults, **attrs}.items():
        if key in parameters or (takes_all and not key.startswith("_")):
            keywords[key] = value.read() if isinstance(value, Weight) else value
        elif not _is_bookkeeping(key, value, schema) and not np.array_equal(value, defaults.get(key, NotImplemented)):
            raise UnsupportedError(f"the custom op must take the attribute {key!r} as a keyword; here it is {value!r}")
    return keywords


def _is_bookkeeping(key: str, value: Any, schema: OpSchema | None) -> bool:
    types = value if isinstance(value, tuple) and value else (value,)
    implied = key in schema.implied_attrs if schema else key == "N"
    return key.startswith("_") or implied or all(isinstance(member, np.dtype) for member in types)


def _facts(
    custom: CustomOp, schema: OpSchema | None, inputs: Sequence[Any], attrs: Mapping[str, Any], keywords: dict[str, Any]
) -> list[Fact]:
    declared = custom.outputs
    if inspect.isroutine(declared):
        declared = declared(*(TensorSpec("", value.dtype, value.shape) for value in inputs), **keywords)
    if declared is not None:
        return [_fact(entry) for entry in (declared if isinstance(declared, list) else _entries(declared))]
    types = schema.output_types(attrs) if schema else [None]
    if not inputs and any(dtype is None for dtype in types):
        raise UnsupportedError("a custom op without inputs must declare its outputs=")
    return [Fact(inputs[0].dtype if dtype is None else dtype, None) for dtype in types]


def _entries(declared: Any) -> list[Any]:
    """A lone dtype or `(dtype, shape)` is one output, and any other tuple lists several."""
    if not isinstance(declared, tuple):
        return [declared]
    shape = declared[1] if len(declared) == 2 else NotImplemented
    is_shape = shape is None or (isinstance(shape, tuple | list) and all(isinstance(d, int | None) for d in shape))
    return [declared] if is_shape else list(declared)


def _fact(entry: Any) -> Fact:
    if isinstance(entry, TensorSpec):
        entry = entry.dtype, entry.shape
    spelling, shape = entry if isinstance(entry, tuple | list) else (entry, None)
    dtype = STRING if isinstance(spelling, str) and spelling == "string" else np.dtype(spelling)
    return Fact(STRING if dtype.kind in "SU" else dtype, None if shape is None else tuple(shape))
