"""A GraphDef, with its function library, as the IR."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from modelport.errors import FormatError, UnsupportedError, listing
from modelport.formats.custom_outputs import CustomOutputs
from modelport.formats.tensorflow import messages
from modelport.formats.tensorflow.attributes import has_kind, read_attr, read_attrs
from modelport.formats.tensorflow.messages import Message
from modelport.formats.tensorflow.opaque import entry_dtype
from modelport.formats.tensorflow.read.legacy import modernised
from modelport.graph import dtypes
from modelport.graph.ir import UNSUPPORTED_OP, Function, FunctionRef, Graph, Node, Ref
from modelport.graph.schemas import Argument, OpSchema, find_schema
from modelport.graph.tensor_proto import read_tensor
from modelport.graph.traversal import all_nodes, called_functions
from modelport.graph.weights import Weight
from modelport.limits import Limits

MOST_INLINE_ELEMENTS = 64

_STRUCTURAL_ATTRS = {
    "Const": ["value"],
    **{op: ["dtype"] for op in ("Placeholder", "PlaceholderV2", "VarHandleOp", "Variable", "VariableV2")},
}


def is_frozen_weight(tensor: Weight) -> bool:
    """Whether a constant is a weight, as opposed to a shape, an axis or an epsilon."""
    return tensor.size > MOST_INLINE_ELEMENTS or (dtypes.is_float(tensor.dtype) and tensor.shape != ())


def parse_graph(data: bytes, limits: Limits = Limits()) -> Graph:  # noqa: B008 - Limits is frozen
    """From a binary GraphDef."""
    reader = GraphReader(messages.decode("GraphDef", data, "the graph", limits), "the graph", limits)
    return reader.graph(reader.nodes)


def constant_weights(graph: Graph, is_weight: Callable[[Weight], bool], taken: Collection[str]) -> dict[str, Weight]:
    """The graph's weights that are constants, by node name; inside a function, by `function/node`."""
    values = (node.attrs.get("value") for node in all_nodes(graph) if node.op in ("Const", UNSUPPORTED_OP))
    return {w.name: w for w in values if isinstance(w, Weight) and is_weight(w) and w.name not in taken}


class GraphReader:
    """Converts the top-level nodes at once, and functions on request: most of a Keras model's are never called."""

    def __init__(
        self,
        message: Message,
        place: str,
        limits: Limits,
        op_list: Iterable[Message] = (),
        is_weight: Callable[[Weight], bool] = is_frozen_weight,
    ) -> None:
        self._place = place
        self._limits = limits
        self._is_weight = is_weight
        self._version: int = message.versions.producer
        self._definitions = {function.signature.name: function for function in message.library.function}
        self._functions: dict[str, Function] = {}
        count = len(message.node) + sum(len(function.node_def) for function in self._definitions.values())
        limits.enforce("nodes", count, f"the nodes of {place}")
        self._schemas = {op.name: self._schema(op) for op in op_list if find_schema(op.name) is None}
        self.nodes = self._by_name(
            (
                Node(node.name, node.op, tuple(map(Ref.parse, inputs)), node.attrs, node.control)
                for node, inputs in (self._node(definition, "") for definition in message.node)
            ),
            place,
        )

    def graph(self, nodes: Mapping[str, Node]) -> Graph:
        """A graph of these nodes and of the functions that they call."""
        functions: dict[str, Function] = {}
        callers = list(nodes.values())
        for node in callers:
            for name in called_functions(node):
                if name not in functions and name in self._definitions:
                    functions[name] = self.function(name)
                    callers += functions[name].nodes.values()
        return Graph(nodes, functions, schemas=self._schemas)

    def function(self, name: str) -> Function:
        if name not in self._definitions:
            raise FormatError(f"{self._place} calls the function {name!r}, which is not in its library")
        if name not in self._functions:
            self._functions[name] = self._function(self._definitions[name])
        return self._functions[name]

    def _by_name(self, nodes: Iterable[Node], place: str) -> dict[str, Node]:
        named: dict[str, Node] = {}
        for original in nodes:
            for node in modernised(original, self._version):
                if node.name in named:
                    raise FormatError(f"{place} has two nodes called {node.name!r}")
                named[node.name] = node
        return named

    def _node(self, message: Message, scope: str) -> tuple[Node, list[str]]:
        """The node without its data inputs, and those as the file spells them."""
        name, op = sys.intern(message.name), sys.intern(message.op)
        texts = message.input[:]
        inputs = [text for text in texts if not text.startswith("^")]
        control = tuple(text[1:] for text in texts if text.startswith("^"))

        def tensor(stored: Message) -> Any:
            weight = read_tensor(stored, scope + name, self._limits)
            if dtypes.is_narrow(weight.dtype):
                raise UnsupportedError(f"no op computes with {weight.dtype}")
            lazy = op == "Const" and (weight.size > MOST_INLINE_ELEMENTS or self._is_weight(weight))
            return weight if lazy else weight.read()

        try:
            # One restore op reads every variable, so a type that no op takes must not make it unreadable.
            attrs = _restore_attrs(message, tensor) if op == "RestoreV2" else read_attrs(message.attr, tensor)
            if schema := find_schema(op) or self._schemas.get(op):
                _check_attrs(message, attrs, schema)
            if op in self._definitions:
                results = self._definitions[op].signature.output_arg
                attrs = {"f": FunctionRef(op), "Tout": tuple(dtypes.from_tensorflow(arg.type) for arg in results)}
                op = "PartitionedCall"
            elif op == UNSUPPORTED_OP:
                raise UnsupportedError("TensorFlow has no such op")
        except UnsupportedError as error:
            op, attrs = UNSUPPORTED_OP, _unsupported(op, error.cause) | self._narrow_constant(message, scope + name)
        except FormatError as error:
            raise error.within(self._place) from None
        return Node(name, op, (), attrs, control), inputs

    def _narrow_constant(self, message: Message, name: str) -> dict[str, Any]:
        """The `value` of a float8 or int4 constant, which is among the weights although nothing can compute with it."""
        value = messages.as_dict(message.attr).get("value")
        if message.op == "Const" and value is not None and dtypes.is_narrow(entry_dtype(value.tensor.dtype)):
            return {"value": read_tensor(value.tensor, name, self._limits)}
        return {}

    def _function(self, message: Message) -> Function:
        name = message.signature.name
        place = f"the function {name!r} of {self._place}"
        arguments = [_argument_node(argument) for argument in message.signature.input_arg]
        body = [self._node(definition, f"{name}/") for definition in message.node_def]
        producers = {node.name: (node, spelled.op) for (node, _), spelled in zip(body, message.node_def, strict=True)}
        custom_outputs = CustomOutputs()

        def resolve(text: str) -> Ref:
            """From `argument` or `node:output:position`."""
            if text.count(":") != 2:
                return Ref.parse(text)
            producer, output, number = text.split(":")
            if producer not in producers or not (number.isdecimal() and len(number) < 10):
                raise FormatError(f"{place} reads {text!r}, which is not in it")
            node, op = producers[producer]
            if op in self._definitions:
                outputs = [argument.name for argument in self._definitions[op].signature.output_arg]
                if output not in outputs:
                    raise FormatError(f"{place} reads {text!r}, but {op!r} has the results {listing(outputs)}")
                return Ref(producer, outputs.index(output))
            if schema := find_schema(op) or self._schemas.get(op):
                return Ref(producer, schema.flat_output(output, int(number), node.attrs))
            return custom_outputs.ref(producer, output, int(number))

        returned = messages.as_dict(message.ret)
        if missing := [result.name for result in message.signature.output_arg if result.name not in returned]:
            raise FormatError(f"{place} does not say what its results {listing(missing)} are")
        outputs = tuple(resolve(returned[result.name]) for result in message.signature.output_arg)
        resolved = [replace(node, inputs=tuple(map(resolve, inputs))) for node, inputs in body]
        nodes = custom_outputs.noted(self._by_name([*arguments, *resolved], place))
        effects = tuple(messages.as_dict(message.control_ret).values()) or _implicit_effects(nodes)
        return Function(name, nodes, tuple(node.name for node in arguments), outputs, effects)

    def _schema(self, op: Message) -> OpSchema:
        def arguments(definitions: Message) -> tuple[Argument, ...]:
            return tuple(
                Argument(a.name, _known_dtype(a.type), a.type_attr, a.number_attr, a.type_list_attr, a.is_ref)
                for a in definitions
            )

        defaults = {
            attr.name: read_attr(attr.default_value, lambda tensor: read_tensor(tensor, op.name, self._limits).read())
            for attr in op.attr
            if attr.HasField("default_value")
        }
        types = {attr.name: attr.type for attr in op.attr}
        return OpSchema(op.name, arguments(op.input_arg), arguments(op.output_arg), types, defaults, op.is_stateful)


def _restore_attrs(message: Message, tensor: Callable[[Message], Any]) -> dict[str, Any]:
    attrs = read_attrs([entry for entry in message.attr if entry.key != "dtypes"], tensor)
    types = (entry.value.list.type for entry in message.attr if entry.key == "dtypes")
    return attrs | {"dtypes": tuple(map(entry_dtype, codes)) for codes in types}  # noqa: B035 - one at most


def _check_attrs(message: Message, attrs: Mapping[str, Any], schema: OpSchema) -> None:
    """What every later step takes for granted. An op's own attributes are its own to miss, when it is needed."""
    what = f"node {message.name!r} ({message.op})"
    for entry in message.attr:
        if (kind := schema.attr_types.get(entry.key)) and not has_kind(entry.value, kind):
            raise FormatError(f"the attribute {entry.key!r} of {what} is not of type {kind}")
    needed = _STRUCTURAL_ATTRS.get(message.op) or [key for key, kind in schema.attr_types.items() if "func" in kind]
    if missing := [key for key in needed if key not in attrs and key not in schema.defaults]:
        raise FormatError(f"{what} lacks the attribute {listing(missing)}")
    if message.op == "Const" and attrs.get("dtype", attrs["value"].dtype) != attrs["value"].dtype:
        raise FormatError(f"{what} has dtype {attrs['dtype']}, but holds {attrs['value'].dtype}")


def _implicit_effects(nodes: Mapping[str, Node]) -> tuple[str, ...]:
    """Before functions listed their side effects, every stateful op in one ran, whether or not a result needed it."""
    schemas = ((name, find_schema(node.op)) for name, node in nodes.items())
    return tuple(name for name, schema in schemas if schema and schema.stateful and not schema.outputs)


def _known_dtype(code: int) -> dtypes.DType | None:
    try:
        return dtypes.from_tensorflow(code) if code else None
    except UnsupportedError:
        return None


def _argument_node(argument: Message) -> Node:
    dtype = _known_dtype(argument.type)
    return Node(argument.name, "Placeholder", (), {} if dtype is None else {"dtype": dtype})


def _unsupported(op: str, reason: str) -> dict[str, Any]:
    return {"what": f"op {op}", "remedy": f"It cannot be read: {reason}."}
