"""Operators that have no translation: Flex ops, which are TensorFlow's own, and ops that a user may define."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from flatbuffers import flexbuffers

from modelport.errors import FormatError, UnsupportedError
from modelport.formats.tflite.read.container import OperatorEntry
from modelport.graph.building.builder import GraphBuilder, Tensor
from modelport.graph.building.facts import InexpressibleError
from modelport.graph.ir import Ref
from modelport.graph.schemas import Argument, OpSchema, find_schema
from modelport.limits import Limits

_FLEX = "Flex"
_STRUCTURAL = frozenset({"Const", "Placeholder", "PlaceholderV2", "VarHandleOp", "Variable", "VariableV2"})


def add_foreign(
    builder: GraphBuilder,
    operator: OperatorEntry,
    inputs: Sequence[Tensor],
    schemas: dict[str, OpSchema],
    limits: Limits,
) -> Ref:
    """Add a node under the op's own name. `schemas` learns of each op that TensorFlow lacks."""
    is_flex = operator.is_custom and operator.name.startswith(_FLEX)
    op = operator.name.removeprefix(_FLEX) if is_flex else operator.name
    if is_flex:
        attrs = _flex_attrs(operator, limits)
    elif operator.is_custom:
        attrs = custom_attrs(operator)
    else:
        attrs = {name: _plain(value) for name, value in (operator.options or {}).items()}
    schema = find_schema(op)
    if op.startswith("_") or op in _STRUCTURAL or (schema and any("func" in t for t in schema.attr_types.values())):
        raise InexpressibleError("in a TFLite file")
    if schema is None:
        lists = (Argument("inputs", type_list_attr="_Tin"),), (Argument("outputs", type_list_attr="_Tout"),)
        schemas[op] = OpSchema(op, *lists, {}, {}, stateful=True)
        attrs |= {"_Tin": tuple(x.dtype for x in inputs), "_Tout": tuple(t.dtype for t in operator.outputs)}
    elif not is_flex:
        # The converter leaves a TensorFlow op as a custom op on request, with TFLite's numbers for its types.
        results = {a.type_attr: t.dtype for a, t in zip(schema.outputs, operator.outputs, strict=False) if a.type_attr}
        attrs = {key: value for key, value in attrs.items() if key not in schema.implied_attrs} | results
    ref = builder.add(op, *(x.ref for x in inputs))
    builder.nodes[ref.node].attrs.update(attrs)  # type: ignore[attr-defined] # They may have any name, `name` too.
    return ref


def custom_attrs(operator: OperatorEntry) -> dict[str, Any]:
    """Return the entries of the options if they are a flat FlexBuffer map, and otherwise their bytes."""
    data = operator.custom_options.tobytes()
    try:
        with _parsing(operator):
            entries, attrs, unspent = flexbuffers.GetRoot(data).AsMap, {}, len(data)
            for index, key in enumerate(entries.Keys):
                value = attrs[key.AsKey] = _member(entries[index], unspent)
                unspent -= len(key.AsKey) + (len(value) if isinstance(value, str | bytes | tuple) else 1)
            return attrs
    except FormatError:
        return {"custom_options": data} if data else {}


def _member(value: Any, unspent: int) -> Any:
    """Entries may share their contents, so a few bytes could otherwise describe a great many."""
    if value.IsVector or value.IsTypedVector or value.IsFixedTypedVector:
        items = value.AsVector if value.IsVector else value.AsTypedVector if value.IsTypedVector else None
        items = value.AsFixedTypedVector if items is None else items
        if value.IsMap or len(items) > unspent or not all(item.IsNumeric or item.IsBool for item in items):
            raise ValueError("it is not flat")
        return tuple(item.Value for item in items)
    if unspent < 0:
        raise ValueError("it reuses its bytes")
    return bytes(value.AsBlob) if value.IsBlob else value.Value


def _flex_attrs(operator: OperatorEntry, limits: Limits) -> dict[str, Any]:
    """The options are the op's name, and its NodeDef."""
    from modelport.formats.tensorflow import messages
    from modelport.formats.tensorflow.attributes import read_attrs
    from modelport.graph.tensor_proto import read_tensor

    with _parsing(operator):
        definition = flexbuffers.GetRoot(operator.custom_options.tobytes()).AsVector[1].AsStringBytes
        node = messages.decode("NodeDef", definition, "it", limits)
        try:
            return read_attrs(node.attr, lambda tensor: read_tensor(tensor, node.name, limits).read())
        except UnsupportedError as error:
            raise InexpressibleError(f"({error.cause})") from None


@contextmanager
def _parsing(operator: OperatorEntry) -> Iterator[None]:
    """The FlexBuffer library verifies nothing, and fails in whatever way the bytes lead to."""
    try:
        yield
    except (FormatError, ArithmeticError, LookupError, TypeError, ValueError, struct.error) as error:
        raise operator.record.fault("custom_options", f"cannot be read ({str(error)[:200]!r})") from None


def _plain(value: Any) -> Any:
    return tuple(value.tolist()) if hasattr(value, "tolist") else value
