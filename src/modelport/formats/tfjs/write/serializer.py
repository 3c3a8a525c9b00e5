"""Turns translated nodes and functions into TF.js's JSON, and their constants into weights."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from modelport.formats.tfjs.attributes import encode_attribute, encode_shape
from modelport.formats.tfjs.write.target import TFJS
from modelport.graph.building.names import Names
from modelport.graph.dtypes import FLOAT32, INT32, Array, DType, tensorflow_name
from modelport.graph.ir import Function, Node, Ref, Shape
from modelport.graph.schemas import find_schema
from modelport.graph.weights import Weight

_PLAIN_OP = {kernel.op: plain for plain, kernel in TFJS.fused_kernels.items()}
_FUSED_ATTRS = {"fused_ops": "list(string)", "num_args": "int", "leakyrelu_alpha": "float"}
_UNKNOWN_TO_TFJS = {"bfloat16": FLOAT32} | dict.fromkeys(("int16", "uint16", "uint32"), INT32)
# TF.js keeps tensors by name in plain objects, which have these already.
_JAVASCRIPT_PROPERTIES = (
    *("__proto__", "constructor", "hasOwnProperty", "isPrototypeOf", "propertyIsEnumerable"),
    *("toLocaleString", "toString", "valueOf"),
)
_MOST_COMPARED = 16
# A small error in what these read becomes a large one, or another answer altogether.
_NEEDS_EXACT_CONSTANTS = (
    *("Cast", "Equal", "FusedBatchNorm", "Greater", "InitializeTable", "Less", "LookupTable"),
    *("LowerBound", "NotEqual", "RealDiv", "Rsqrt", "Sqrt", "UpperBound"),
)


def declared_type(dtype: DType) -> DType:
    """Return the type to write. Most keep their names, as with TF.js's own converter, so the graph stays well typed."""
    return _UNKNOWN_TO_TFJS.get(dtype.name, dtype)


def tensor_info(name: str, dtype: DType | None, shape: Shape) -> dict[str, Any]:
    typed = {} if dtype is None else {"dtype": tensorflow_name(declared_type(dtype))}
    return {"name": f"{name}:0", **typed, "tensorShape": encode_shape(shape)}


class JsonSerializer:
    """Gives every node a name that is unique in the whole model: in TF.js a weight hides any node of its name."""

    def __init__(self) -> None:
        self.weights: dict[str, Weight] = {}
        self.exact: set[str] = set()
        """The weights that must not be quantized."""
        self._names = Names(_JAVASCRIPT_PROPERTIES)
        self._constants: dict[Hashable, str] = {}

    def name_nodes(self, nodes: Mapping[str, Node], wishes: Mapping[str, str], prefix: str = "") -> dict[str, str]:
        """Return each node's name in the file. The nodes in `wishes` get the first choice."""
        names = {name: self._fresh(wish) for name, wish in wishes.items()}
        for name, node in nodes.items():
            if name not in names:
                wish = prefix + name
                names[name] = self._weight(wish, node.attrs["value"]) if node.op == "Const" else self._fresh(wish)
        for node in nodes.values():
            if node.op.startswith(_NEEDS_EXACT_CONSTANTS):
                self.exact.update(names[ref.node] for ref in node.inputs)
        return names

    def graph(self, nodes: Iterable[Node], names: Mapping[str, str]) -> list[dict[str, Any]]:
        def spelled(ref: Ref) -> str:
            return names[ref.node] + (f":{ref.output}" if ref.output else "")

        return _unique(_node(node, names[node.name], [*map(spelled, node.inputs)]) for node in nodes)

    def function(self, function: Function, types: Mapping[Ref, DType]) -> dict[str, Any]:
        nodes, arguments = function.nodes, set(function.inputs)
        names = self.name_nodes(nodes, {}, f"{function.name}/")

        def spelled(ref: Ref) -> str:
            if ref.node in arguments:
                return names[ref.node]
            schema = find_schema(nodes[ref.node].op)
            outputs = [output.name for output in schema.outputs] if schema else ["output"]
            # TF.js takes the last number for the flat position, whatever output is named before it.
            named = f":{outputs[0]}" if len(outputs) == 1 or not ref.output else ""
            return f"{names[ref.node]}{named}:{ref.output}"

        def argument(name: str, ref: Ref) -> dict[str, str]:
            return {"name": name, "type": tensorflow_name(declared_type(types[ref]))}

        results = {f"output_{index}": ref for index, ref in enumerate(function.outputs)}
        body = (node for node in nodes.values() if node.name not in arguments)
        return {
            "signature": {
                "name": function.name,
                "inputArg": [argument(names[name], Ref(name)) for name in function.inputs],
                "outputArg": [argument(name, ref) for name, ref in results.items()],
            },
            "nodeDef": _unique(_node(node, names[node.name], [*map(spelled, node.inputs)]) for node in body),
            "ret": {name: spelled(ref) for name, ref in results.items()},
        }

    def _fresh(self, wish: str) -> str:
        return self._names.fresh(wish.replace(":", "_").lstrip("^") or "node")

    def _weight(self, wish: str, value: Array) -> str:
        """One array is one weight wherever it is used, and so are equal shapes and axes."""
        is_index = value.size <= _MOST_COMPARED and value.dtype.kind == "i"
        key = (value.dtype, value.shape, value.tobytes()) if is_index else id(value)
        if key not in self._constants:
            name = self._constants[key] = self._fresh(wish)
            self.weights[name] = Weight.of(name, value)
        return self._constants[key]


def _unique(nodes: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return list({node["name"]: node for node in nodes}.values())


def _node(node: Node, name: str, inputs: list[str]) -> dict[str, Any]:
    return {"name": name, "op": node.op, **({"input": inputs} if inputs else {}), "attr": _attributes(node)}


def _attributes(node: Node) -> dict[str, Any]:
    """Encode the attributes, and their defaults too, since TF.js has other ones."""
    if node.op == "Const":
        value = node.attrs["value"]
        dtype = tensorflow_name(declared_type(value.dtype))
        return {
            "dtype": {"type": dtype},
            "value": {"tensor": {"dtype": dtype, "tensorShape": encode_shape(value.shape)}},
        }
    schema = find_schema(_PLAIN_OP.get(node.op, node.op))
    if schema is None:
        return {}
    kinds = {**schema.attr_types, **(_FUSED_ATTRS if node.op in _PLAIN_OP else {})}
    attrs = {**schema.defaults, **node.attrs}
    return {
        key: encode_attribute(_declared(attrs[key], kinds[key]), kinds[key]) for key in sorted(kinds) if key in attrs
    }


def _declared(value: Any, kind: str) -> Any:
    if kind == "list(type)":
        return tuple(map(declared_type, value))
    return declared_type(value) if kind == "type" else value
