"""Works out, without running it, what a meta graph's restore op would do.

A checkpoint's keys need not be the names of the variables, so only the restore op says which value goes where.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from modelport.errors import FormatError
from modelport.formats.package import ReadOptions
from modelport.formats.tensorflow.names import TABLE_INIT_NODE
from modelport.formats.tensorflow.opaque import is_opaque
from modelport.formats.tensorflow.read.bundle import region_of, region_shape
from modelport.graph.dtypes import STRING, DType, is_narrow, name_of
from modelport.graph.ir import UNSUPPORTED_OP, Function, FunctionRef, Node, Ref, resource_name, shape_text
from modelport.graph.schemas import find_schema
from modelport.graph.traits import ASSIGN_OPS, RESTORE_OPS, VARIABLE_OPS
from modelport.graph.traversal import descendants, ordered
from modelport.graph.weights import Weight, WeightPart

_CALL_OPS = ("PartitionedCall", "StatefulPartitionedCall")
_TABLE_FILLERS = ("InitializeTableV2", "InitializeTableFromTextFileV2", "LookupTableImportV2")
_SAME_SAVE = "Take the graph and its variables from the same save."


class Checkpoint(Protocol):
    """Saved variables, in either of TensorFlow's formats."""

    place: str
    weights: dict[str, Weight]
    files: list[str]


@dataclass(frozen=True)
class Restored:
    variables: dict[str, Weight]
    nodes: dict[str, Node]
    """New top-level nodes, for what is more than a variable taking a stored value: filling a table, say.

    Also stand-ins for the resources whose stored values no op can take, so that only what needs them fails.
    """
    initializers: tuple[str, ...]


def restore_by_name(
    nodes: Mapping[str, Node], function: Callable[[str], Function], bundle: Checkpoint, options: ReadOptions
) -> Restored:
    """What TensorFlow's default saver would do, for a graph that does not say which op restores it.

    A mutable table has no name in a checkpoint, so the ops that import its saved contents are followed.
    """
    variables: dict[str, Weight] = {}
    for node in nodes.values():
        if node.op in VARIABLE_OPS and node.name in bundle.weights:
            bind(variables, node, bundle.weights[node.name], options)
    saved = [node.name for node in saved_table_imports(nodes)]
    return replace(Restorer(nodes, function, bundle, options).run(saved, None), variables=variables)


def saved_table_imports(nodes: Mapping[str, Node]) -> list[Node]:
    """The nodes that fill a table from a checkpoint."""
    imports = (node for node in nodes.values() if node.op == "LookupTableImportV2" and node.inputs)
    return [node for node in imports if any(source.op in RESTORE_OPS for source in ordered(nodes, [node.name]))]


def bind(variables: dict[str, Weight], variable: Node, weight: Weight, options: ReadOptions) -> None:
    """Make `weight` the variable's first value, if it fits."""
    shape, dtype = variable.attrs.get("shape"), variable.attrs.get("dtype", weight.dtype)
    fits = shape is None or (
        len(shape) == len(weight.shape) and all(a in (None, b) for a, b in zip(shape, weight.shape, strict=True))
    )
    if fits and dtype == weight.dtype:
        variables[resource_name(variable)] = weight
        return
    options.damaged(
        FormatError(
            f"the variable {variable.name!r} is {name_of(dtype)} {shape_text(shape)}, but the checkpoint's "
            f"{weight.name!r} is {name_of(weight.dtype)} {shape_text(weight.shape)}",
            remedy=_SAME_SAVE,
        )
    )


def _is_unusable(weight: Weight) -> bool:
    return is_narrow(weight.dtype) or is_opaque(weight.dtype)


def _stand_in(name: str, weight: Weight) -> Node:
    what = f"{name_of(weight.dtype)} variable {weight.name!r}"
    return Node(name, UNSUPPORTED_OP, (), {"what": what, "remedy": "Only TensorFlow computes with that type."})


class Restorer:
    """Follows the restore op through its calls, with each restored tensor as a constant."""

    def __init__(
        self,
        nodes: Mapping[str, Node],
        function: Callable[[str], Function],
        bundle: Checkpoint | FormatError,
        options: ReadOptions,
    ) -> None:
        self._top = nodes
        self._function = function
        self._bundle = bundle
        self._options = options
        self._flat = dict(nodes)
        self._stored: dict[Ref, Weight | FormatError] = {}
        self._variables: dict[str, Weight] = {}
        self._effects: list[str] = []
        self._reported: set[FormatError] = set()
        self._stand_ins: dict[str, Node] = {}
        self._steps = 0

    def run(self, restore_ops: Sequence[str], filename: Ref | None) -> Restored:
        prefix = self._add(Node("prefix", "Const", (), {"value": np.array(b"", STRING), "dtype": STRING}))
        self._walk(self._top, restore_ops, {filename: Ref(prefix)} if filename else {}, depth=0)
        needed = ordered(self._flat, self._effects)
        added = {node.name: node for node in needed if node.name not in self._top}
        return Restored(self._variables, added | self._stand_ins, tuple(self._effects))

    def _add(self, node: Node) -> str:
        name = f"restored/{node.name}"
        while name in self._flat:
            name = f"{name}_{len(self._flat)}"
        self._flat[name] = replace(node, name=name, control=())
        return name

    def _walk(
        self, nodes: Mapping[str, Node], targets: Iterable[str], fed: Mapping[Ref, Ref], depth: int
    ) -> Callable[[Ref], Ref]:
        """Gives the means to find a tensor of `nodes` among the flattened ones."""
        self._options.limits.enforce("nesting", depth, "the depth of calls in the restore op")
        same = dict(fed)
        copies: dict[str, str] = {}

        def find(ref: Ref) -> Ref:
            if ref not in same and ref.node not in copies:
                raise FormatError(f"the restore op reads {str(ref)!r}, which nothing produces")
            return same.get(ref) or Ref(copies[ref.node], ref.output)

        order = ordered(nodes, targets, fed)
        self._steps += len(order) + 1
        self._options.limits.enforce("expanded_nodes", self._steps, "the nodes of the restore op")
        for node in order:
            if Ref(node.name) in fed or node.op == "NoOp":
                continue
            flat = replace(node, inputs=tuple(map(find, node.inputs)))
            outputs = self._interpret(flat, depth)
            if outputs is not None:
                same.update((Ref(node.name, index), ref) for index, ref in enumerate(outputs))
            elif depth == 0 and not node.inputs and not node.control:
                copies[node.name] = node.name
            else:
                copies[node.name] = self._keep(flat)
        return find

    def _interpret(self, node: Node, depth: int) -> Sequence[Ref] | None:
        """The node's outputs, or None if it is left to the engine."""
        if node.op in ("Identity", "IdentityN"):
            return node.inputs
        if node.op in _CALL_OPS and isinstance(node.attrs.get("f"), FunctionRef):
            function = self._function(node.attrs["f"].name)
            if len(function.inputs) != len(node.inputs):
                raise FormatError(f"{node.name!r} gives {len(node.inputs)} arguments, not {len(function.inputs)}")
            arguments = dict(zip(map(Ref, function.inputs), node.inputs, strict=True))
            targets = [*(ref.node for ref in function.outputs), *function.control_outputs]
            return list(map(self._walk(function.nodes, targets, arguments, depth + 1), function.outputs))
        if node.op in RESTORE_OPS:
            return self._restore(node)
        faults = [value for ref in node.inputs if isinstance(value := self._stored.get(ref), FormatError)]
        if faults:
            if faults[0] not in self._reported:
                self._reported.add(faults[0])
                self._options.damaged(faults[0])
            return [self._constant(node.name, faults[0])]
        stored = (self._stored.get(ref) for ref in node.inputs)
        if unusable := next((w for w in stored if isinstance(w, Weight) and _is_unusable(w)), None):
            for name in (ref.node for ref in node.inputs[:1] if ref.node in self._top):
                self._stand_ins[name] = _stand_in(name, unusable)
            return [self._constant(node.name, unusable)]
        if node.op in ASSIGN_OPS and len(node.inputs) == 2:
            variable, value = self._flat[node.inputs[0].node], self._stored.get(node.inputs[1])
            if variable.op in VARIABLE_OPS and isinstance(value, Weight):
                if node.op == "Assign" and not node.attrs.get("validate_shape", True):
                    variable = replace(variable, attrs={**variable.attrs, "shape": None})
                bind(self._variables, variable, value, self._options)
                return node.inputs[:1]
        return None

    def _keep(self, node: Node) -> str:
        schema = find_schema(node.op)
        if schema and "shared_name" in schema.attr_types:  # The copy must open the same resource.
            node = replace(node, attrs={**node.attrs, "shared_name": node.attrs.get("shared_name") or node.name})
        name = self._add(node)
        if schema is None or not schema.outputs or node.op == "Assign":
            self._effects.append(name)
        return name

    def _restore(self, node: Node) -> list[Ref]:
        keys = self._strings(node, 1)
        slices = [""] * len(keys) if node.op == "Restore" else self._strings(node, 2)
        types = node.attrs.get("dtypes", (node.attrs.get("dt"),))
        if not isinstance(types, tuple) or not len(keys) == len(slices) == len(types):
            raise FormatError(f"node {node.name!r} ({node.op}) does not have one slice and one type for each name")
        outputs = []
        for key, part, dtype in zip(keys, slices, types, strict=True):
            try:
                outputs.append(self._constant(key, self._look_up(key, part, dtype)))
            except FormatError as error:  # It matters only if something takes the value.
                outputs.append(self._constant(key, error))
        return outputs

    def _constant(self, name: str, value: Weight | FormatError) -> Ref:
        attrs = {"value": value, "dtype": value.dtype} if isinstance(value, Weight) else {}
        ref = Ref(self._add(Node(name, "Const", (), attrs)))
        self._stored[ref] = value
        return ref

    def _strings(self, node: Node, position: int) -> list[str]:
        producer = self._flat[node.inputs[position].node] if position < len(node.inputs) else node
        value = producer.attrs.get("value")
        if producer.op != "Const" or not isinstance(value, Weight | np.ndarray) or value.dtype != STRING:
            raise FormatError(f"input {position} of node {node.name!r} ({node.op}) is not a constant list of names")
        array = value.read() if isinstance(value, Weight) else value
        return [item.decode("utf-8", "surrogateescape") for item in array.flat]

    def _look_up(self, key: str, part: str, dtype: DType) -> Weight:
        if isinstance(self._bundle, FormatError):
            raise self._bundle
        weights, place = self._bundle.weights, self._bundle.place
        if key not in weights:
            raise FormatError(f"the graph restores the variable {key!r}, which {place} lacks", remedy=_SAME_SAVE)
        weight, what = weights[key], f"the variable {key!r} in {place}"
        if weight.dtype != dtype:
            raise FormatError(f"{what} is {name_of(weight.dtype)}, but the graph restores it as {name_of(dtype)}")
        if not part:
            return weight
        region = _parse_slice(part, weight.shape, what)
        return weight if region_shape(region) == weight.shape else WeightPart.cut(weight, region)


def _parse_slice(text: str, shape: tuple[int, ...], what: str) -> tuple[slice, ...]:
    """From the full shape and then `start,length` or `-` for each axis, as in `27 10 0,9:-`."""
    try:
        *sizes, axes = text.split()
        expected = tuple(map(int, sizes))
        pairs = ("0,-1" if axis == "-" else axis for axis in axes.split(":"))
        extents = [(int(start), int(length)) for start, length in (pair.split(",") for pair in pairs)]
    except ValueError:
        raise FormatError(f"{what} is restored from the malformed slice {text!r}") from None
    if expected != shape:
        raise FormatError(f"{what} has shape {shape_text(shape)}, but the graph expects {shape_text(expected)}")
    return region_of(extents, shape, what)


def without_saver(nodes: Mapping[str, Node], filename: str, wanted: set[str]) -> dict[str, Node]:
    """Drop the save and restore ops: all that follows from the checkpoint's name, unless the model itself uses it."""
    saver = descendants(nodes, [filename])
    if used := wanted & saver:
        saver -= {node.name for node in ordered(nodes, used)}
    return {name: node for name, node in nodes.items() if name not in saver}


def table_initializers(nodes: dict[str, Node]) -> tuple[str, ...]:
    """The nodes that fill the tables of a graph that names no init op."""
    if TABLE_INIT_NODE in nodes:
        return (TABLE_INIT_NODE,)

    # Without that node, whatever fills a table runs, unless it needs an input or a checkpoint.
    def waits(node: Node) -> bool:
        sources = ordered(nodes, [node.name]) if node.op == "LookupTableImportV2" else ()
        return any(source.op in ("Placeholder", "RestoreV2") for source in sources)

    return tuple(name for name, node in nodes.items() if node.op in _TABLE_FILLERS and not waits(node))
