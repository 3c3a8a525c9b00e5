"""Signatures for a SavedModel that declares none, made from its traced functions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from modelport.formats.tensorflow import messages
from modelport.formats.tensorflow.messages import Message
from modelport.formats.tensorflow.opaque import entry_dtype, is_opaque
from modelport.formats.tensorflow.read.objects import ObjectGraph
from modelport.graph.dtypes import BOOL, DType
from modelport.graph.ir import DEFAULT_SIGNATURE, Function, Ref, Shape, Signature, TensorSpec
from modelport.graph.tensor_proto import read_shape

_CALL = "__call__"
_KERAS_OWN = ("call_and_return_all_conditional_losses", "keras_api")
_MOST_COMPONENTS = 1024
"""More than any composite tensor has, so that a damaged count makes no endless list."""

Path = tuple[str | int, ...]


class _Leaf(NamedTuple):
    """One tensor in a structure of arguments or results."""

    path: Path
    dtype: DType | None
    """None for a component of a sparse or ragged tensor."""
    shape: Shape


@dataclass(frozen=True)
class _Trace:
    """One concrete function: its tensors, and the Python values for which it was traced."""

    function: str
    inputs: list[_Leaf]
    outputs: list[_Leaf]
    choices: str
    """The arguments that differ from their defaults, as they would be written in a call."""


def traced_signatures(objects: ObjectGraph, function: Callable[[str], Function]) -> dict[str, Signature]:
    """One signature for each distinct trace for inference. `__call__` with its defaults is the default one."""
    signatures: dict[str, Signature] = {}
    for name, saved in _shallowest_functions(objects):
        seen: Counter[str] = Counter()
        for trace in {(tuple(trace.inputs), trace.choices): trace for trace in _traces(objects, saved)}.values():
            own = name.removesuffix(f".{_CALL}") + (f"({trace.choices})" if trace.choices else "")
            key = DEFAULT_SIGNATURE if own == _CALL else own
            key += f"_{seen[own]}" if seen[own] else ""
            if signature := _signature(objects, key, trace, function(trace.function)):
                signatures[key] = signature
                seen[own] += 1
    return dict(sorted(signatures.items()))


def _shallowest_functions(objects: ObjectGraph) -> list[tuple[str, Message]]:
    """The root's functions, or else its children's, and so on. Those further down are a model's inner layers."""
    level, seen = [("", objects.object(0))], {0}
    while level:
        children = []
        for path, parent in level:
            for child in parent.children:
                name = child.local_name
                if child.node_id not in seen and (name == _CALL or not name.startswith(("_", *_KERAS_OWN))):
                    seen.add(child.node_id)
                    children.append((f"{path}.{name}" if path else name, objects.object(child.node_id)))
        if found := [(name, saved) for name, saved in children if _concrete_names(saved)]:
            return found
        level = children
    return []


def _concrete_names(saved: Message) -> list[str]:
    return list(filter(None, [*saved.function.concrete_functions, saved.bare_concrete_function.concrete_function_name]))


def _traces(objects: ObjectGraph, saved: Message) -> list[_Trace]:
    spec = (saved.function if saved.HasField("function") else saved.bare_concrete_function).function_spec
    declared = dict(_members(spec.fullargspec))
    names = [value.string_value for _, value in _members(declared.get("args"))][spec.is_method :]
    last = [value for _, value in _members(declared.get("defaults"))]
    defaults: dict[Any, Message] = dict(zip(names[::-1], last[::-1], strict=False))
    defaults |= dict(_members(declared.get("kwonlydefaults")))
    traces = []
    for name in filter(objects.functions.__contains__, _concrete_names(saved)):
        concrete = objects.functions[name]
        given = [item for _, group in _members(concrete.canonicalized_input_signature) for item in _members(group)]
        arguments = {
            (names[key] if key < len(names) else f"args_{key}") if isinstance(key, int) else key: value
            for key, value in given
        }
        inputs = [leaf for key, value in arguments.items() for leaf in _leaves(value, (key,))]
        plain = {key: value for key, value in arguments.items() if key != "training" and not [*_leaves(value, ())]}
        choices = ", ".join(f"{key}={_plain(value)!r}" for key, value in plain.items() if value != defaults.get(key))
        if "training" not in arguments or not _plain(arguments["training"]):
            traces.append(_Trace(name, inputs, list(_leaves(concrete.output_signature, ())), choices))
    return traces


def _members(value: Message | None) -> Sequence[tuple[str | int, Message]]:
    """What a list, tuple or dictionary holds, in the order in which TensorFlow flattens it."""
    if value is None:
        return ()
    match kind := value.WhichOneof("kind"):
        case "list_value" | "tuple_value":
            return list(enumerate(getattr(value, kind).values))
        case "dict_value":
            return list(messages.as_dict(value.dict_value.fields).items())
        case "named_tuple_value":
            return [(pair.key, pair.value) for pair in value.named_tuple_value.values]
    return ()


def _plain(value: Message) -> Any:
    kind = value.WhichOneof("kind")
    if kind in ("float64_value", "int64_value", "string_value", "bool_value"):
        return getattr(value, kind)
    return [_plain(member) for _, member in _members(value)] or None


def _leaves(value: Message, path: Path) -> Iterator[_Leaf]:
    match kind := value.WhichOneof("kind"):
        case "tensor_spec_value" | "bounded_tensor_spec_value":
            spec = getattr(value, kind)
            yield _Leaf(path, entry_dtype(spec.dtype), read_shape(spec.shape))
        case "type_spec_value":
            count = min(value.type_spec_value.num_flat_components, _MOST_COMPONENTS)
            yield from (_Leaf((*path, "component", number), None, None) for number in range(count))
    for key, member in _members(value):
        yield from _leaves(member, (*path, key))


def _keys(leaves: Sequence[_Leaf]) -> list[str]:
    """A dictionary's own key where that is enough, and otherwise the whole path."""
    short = [leaf.path[-1] if leaf.path else 0 for leaf in leaves]
    counts = Counter(short)
    whole = ["_".join(map(str, leaf.path)) for leaf in leaves]
    return [key if isinstance(key, str) and counts[key] == 1 else path for key, path in zip(short, whole, strict=True)]


def _signature(objects: ObjectGraph, name: str, trace: _Trace, function: Function) -> Signature | None:
    """None for a function without results, or with an argument that no array can be, such as a variable."""
    count = len(function.inputs) - len(objects.functions[trace.function].bound_inputs)
    if count != len(trace.inputs) or not 0 < len(function.outputs) == len(trace.outputs):
        return None
    types = [function.nodes[argument].attrs.get("dtype") for argument in function.inputs[:count]]
    if any(dtype is None or is_opaque(dtype) for dtype in types):
        return None
    scope = "".join(letter if letter.isascii() and letter.isalnum() else "_" for letter in name).strip("_") or "call"
    inputs, arguments = {}, []
    for key, leaf, dtype in zip(_keys(trace.inputs), trace.inputs, types, strict=True):
        if leaf.path == ("training",) and dtype == BOOL and not leaf.shape:
            arguments.append(objects.add(f"{scope}_{key}", "Const", value=np.array(False), dtype=BOOL))
            continue
        arguments.append(objects.add(f"{scope}_{key}", "Placeholder", dtype=dtype, shape=leaf.shape))
        inputs[key] = TensorSpec(str(arguments[-1]), dtype, leaf.shape)
    call = objects.call(f"{scope}/StatefulPartitionedCall", trace.function, arguments).node
    outputs = {}
    for number, (key, leaf) in enumerate(zip(_keys(trace.outputs), trace.outputs, strict=True)):
        is_named = any(isinstance(step, str) and step != "component" for step in leaf.path)
        outputs[key if is_named else f"output_{number}"] = TensorSpec(str(Ref(call, number)), leaf.dtype, leaf.shape)
    return Signature(dict(sorted(inputs.items())), outputs)
