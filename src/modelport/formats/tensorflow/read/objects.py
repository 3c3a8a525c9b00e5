"""The object graph of a TensorFlow 2 SavedModel, which ties the checkpoint to what each function captures.

The restore op usually says the same. It does not in a Keras 3 model saved by `tf.saved_model.save`, where it fills
copies of the variables, and `experimental_skip_saver` leaves it out.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from modelport.errors import FormatError
from modelport.formats.package import ReadOptions
from modelport.formats.tensorflow import messages
from modelport.formats.tensorflow.messages import Message
from modelport.formats.tensorflow.opaque import entry_dtype
from modelport.formats.tensorflow.read.bundle import OBJECT_GRAPH_KEY
from modelport.formats.tensorflow.read.restore import Checkpoint, bind
from modelport.graph.building.names import Names
from modelport.graph.dtypes import STRING
from modelport.graph.ir import CALL_OPS, UNSUPPORTED_OP, FunctionRef, Graph, Node, Ref, resource_name
from modelport.graph.tensor_proto import read_shape
from modelport.graph.traits import VARIABLE_OPS
from modelport.graph.weights import Weight


class ObjectGraph:
    """Finds the top-level tensor of each object, or makes one, and restores what the restore op left out."""

    def __init__(
        self, meta_graph: Message, graph: Graph, checkpoint: Checkpoint | FormatError, place: str, options: ReadOptions
    ) -> None:
        self.functions: Mapping[str, Message] = messages.as_dict(meta_graph.object_graph_def.concrete_functions)
        self._meta_graph = meta_graph
        self._graph = graph
        self._checkpoint = checkpoint
        self._place = place
        self._options = options
        self._nodes = dict(graph.nodes)
        self._variables = dict(graph.variables)
        self._initializers: list[str] = []
        self._unfinished: list[int] = []
        self._names = Names(self._nodes)
        self._tensors = dict(self._captured_at_top())
        has_saver = bool(meta_graph.saver_def.restore_op_name)
        for number, ref in self._tensors.items():
            node = self._nodes.get(ref.node)
            if node and node.op in VARIABLE_OPS and resource_name(node) not in self._variables:
                self._restore_variable(number, node)
            elif not has_saver and self.object(number).HasField("resource"):
                self._restore_table(number, ref)

    @property
    def graph(self) -> Graph:
        initializers = (*self._graph.initializers, *self._initializers)
        return replace(self._graph, nodes=self._nodes, variables=self._variables, initializers=initializers)

    def object(self, number: int) -> Message:
        objects = self._meta_graph.object_graph_def.nodes
        if not 0 <= number < len(objects):
            raise FormatError(f"the object graph of {self._place} refers to object {number}, of {len(objects):,}")
        return objects[number]

    def add(self, name: str, op: str, *inputs: Ref, **attrs: Any) -> Ref:
        node = Node(self._names.fresh(name), op, inputs, attrs)
        self._nodes[node.name] = node
        return Ref(node.name)

    def captures(self, function: str) -> list[Ref]:
        """The tensors that a function takes after its own arguments."""
        if function not in self.functions:
            raise FormatError(f"the object graph of {self._place} does not describe the function {function!r}")
        return [self._tensor(number) for number in self.functions[function].bound_inputs]

    def _captured_at_top(self) -> Iterator[tuple[int, Ref]]:
        for node in self._nodes.values():
            callee = node.attrs.get("f") if node.op in CALL_OPS else None
            if isinstance(callee, FunctionRef) and callee.name in self.functions:
                yield from zip(reversed(self.functions[callee.name].bound_inputs), reversed(node.inputs), strict=False)

    def _tensor(self, number: int) -> Ref:
        if number in self._tensors:
            return self._tensors[number]
        saved, assets = self.object(number), self._meta_graph.asset_file_def
        match saved.WhichOneof("kind"):
            case "variable":
                ref = self._variable(number, saved.variable)
            case "constant":
                ref = Ref(saved.constant.operation)
            case "asset" if 0 <= saved.asset.asset_file_def_index < len(assets):
                ref = Ref.parse(assets[saved.asset.asset_file_def_index].tensor_info.name)
            case "resource":
                ref = self._resource(number)
            case _:
                ref = self._stand_in(f"captured object {number}")
        self._tensors[number] = ref
        return ref

    def _stand_in(self, what: str) -> Ref:
        return self.add("captured", UNSUPPORTED_OP, what=what, remedy="Only TensorFlow can restore it.")

    def _variable(self, number: int, saved: Message) -> Ref:
        if (known := self._handles.get(self._stored(number).get("VARIABLE_VALUE"))) is not None:
            return known
        attrs = {"dtype": entry_dtype(saved.dtype), "shape": read_shape(saved.shape)}
        ref = self.add(f"restored/{saved.name or number}", "VarHandleOp", **attrs)
        self._restore_variable(number, self._nodes[ref.node])
        return ref

    @cached_property
    def _handles(self) -> dict[Weight | None, Ref]:
        """The variable that already has each stored value."""
        handles = ((node, resource_name(node)) for node in self._nodes.values() if node.op == "VarHandleOp")
        return {self._variables[name]: Ref(node.name) for node, name in handles if name in self._variables}

    def _resource(self, number: int) -> Ref:
        """A table that no top-level call names, made and filled as TensorFlow's loader does."""
        methods = {
            child.local_name: name
            for child in self.object(number).children
            for name in self.object(child.node_id).function.concrete_functions[:1]
        }
        if "_create_resource" not in methods:
            return self._stand_in(f"resource {number}")
        self._options.limits.enforce("nesting", len(self._unfinished), "the depth of resources within resources")
        self._unfinished.append(number)
        self._tensors[number] = handle = self.call("restored/table", methods["_create_resource"], [])
        if "_initialize" in methods:
            self._initializers.append(self.call("restored/initialize", methods["_initialize"], []).node)
        self._restore_table(number, handle)
        self._unfinished.pop()
        return handle

    def call(self, name: str, function: str, arguments: list[Ref]) -> Ref:
        """A new node that calls `function` with its captures."""
        types = tuple(entry_dtype(result.type) for result in self._results.get(function, ()))
        inputs = (*arguments, *self.captures(function))
        return self.add(name, "StatefulPartitionedCall", *inputs, f=FunctionRef(function), Tout=types)

    @cached_property
    def _results(self) -> dict[str, Message]:
        return {each.signature.name: each.signature.output_arg for each in self._meta_graph.graph_def.library.function}

    def _restore_variable(self, number: int, variable: Node) -> None:
        if weight := self._stored(number).get("VARIABLE_VALUE"):
            bind(self._variables, variable, weight, self._options)

    def _restore_table(self, number: int, handle: Ref) -> None:
        stored = self._stored(number)
        parts = [weight for part in ("-keys", "-values") for name, weight in stored.items() if name.endswith(part)]
        if len(parts) == 2:
            contents = [self.add(f"restored/{w.name}", "Const", value=w, dtype=w.dtype) for w in parts]
            self._initializers.append(self.add("restored/import", "LookupTableImportV2", handle, *contents).node)
        elif stored:  # Without its contents, it would answer as if it were new.
            what = f"the saved state of {handle.node!r}"
            self._nodes[handle.node] = replace(self._nodes.pop(self._stand_in(what).node), name=handle.node)

    def _stored(self, number: int) -> dict[str, Weight]:
        """What the checkpoint holds for an object, by attribute."""
        if isinstance(self._checkpoint, FormatError) or number not in self._tracked:
            return {}
        weights = self._checkpoint.weights
        return {
            attribute.name + ending: weights[attribute.checkpoint_key + ending]
            for attribute in self._tracked[number].attributes
            for ending in ("", "-keys", "-values")
            if attribute.checkpoint_key + ending in weights
        }

    @cached_property
    def _tracked(self) -> dict[int, Message]:
        """The checkpoint's object for each of the model's. They are paired by their paths, as in TensorFlow."""
        assert not isinstance(self._checkpoint, FormatError)
        stored = self._checkpoint.weights.get(OBJECT_GRAPH_KEY)
        if stored is None or stored.dtype != STRING or stored.shape != ():
            return {}
        place, limits = self._checkpoint.place, self._options.limits
        objects = dict(enumerate(messages.decode("TrackableObjectGraph", stored.read().item(), place, limits).nodes))
        paired = {0: objects[0]} if objects else {}
        for number in (pending := list(paired)):
            theirs = {child.local_name: child.node_id for child in paired[number].children}
            for child in self.object(number).children:
                if child.node_id not in paired and theirs.get(child.local_name, -1) in objects:
                    paired[child.node_id] = objects[theirs[child.local_name]]
                    pending.append(child.node_id)
        return paired
