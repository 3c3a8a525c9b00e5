"""Walks a graph and calls each node's op function. Calls are expanded on the way."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from modelport.errors import FormatError, InputError, ModelportError, UnsupportedError
from modelport.graph.dtypes import Array, DType
from modelport.graph.ir import CALL_OPS, EQUIVALENT_ATTR, KEEPS_REFS_ATTR, FunctionRef, Graph, Node, Ref, Shape
from modelport.graph.passes.opening import short_name
from modelport.graph.schemas import find_schema
from modelport.graph.traversal import assignments_last, ordered
from modelport.graph.weights import Weight
from modelport.limits import Limits
from modelport.lowering import registry
from modelport.lowering.builder import Builder
from modelport.lowering.context import LoweringContext, Resource, Unusable
from modelport.lowering.custom import CustomOp
from modelport.lowering.custom_lowering import lower_custom
from modelport.steps.backend import Backend
from modelport.steps.values import Complex, NotKnownError, Value

Defer = Callable[[Builder, Node, Sequence[Any]], list[Any] | None]

_LIST_WRITERS = frozenset({"TensorListPushBack", "TensorListSetItem"})
_CARRIERS = ("Identity", "IdentityN", "OptionalFromValue", "PartitionedCall", "If", "Case", "While")
"""The endings of the ops that pass their inputs on unread."""


class MissingOpError(Exception):
    """A node's op is not defined. Whoever started the lowering lists all such ops at once."""


class Lowering(LoweringContext):
    """One pass over a graph that has no Switch or Merge left. Its `builder.block` collects the steps.

    Steps, values and the builder refer to each other, and hold weights. Dropping the lowering unties them, so that
    their memory does not wait for the collector.
    """

    def __init__(
        self,
        graph: Graph,
        limits: Limits,
        backend: Backend,
        custom_ops: Mapping[str, CustomOp] | None = None,
        tables: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(graph, {} if tables is None else tables)
        self.builder = Builder(limits, backend, weakref.proxy(self))
        self.defer: Defer | None = None
        """Offered each node that cannot be lowered before the run."""
        self._first_values: dict[str, Any] = {}
        self._arrays: dict[Weight, Array] = {}
        self._custom_ops = custom_ops or {}
        self._depth = 0
        self._scope = ""
        """What `open_calls` would put before the names of the nodes that are being lowered."""
        self._lowered = 0

    def __del__(self) -> None:
        self.builder.release()

    def argument(self, dtype: DType, shape: Shape) -> Value | Complex:
        """A new input of the outermost block; a complex one takes two."""
        b = self.builder
        parts = [b.value(np.finfo(dtype).dtype, shape) for _ in "ri"] if dtype.kind == "c" else [b.value(dtype, shape)]
        b.block.inputs += parts
        return Complex(*parts) if dtype.kind == "c" else parts[0]

    def constant(self, contents: Array | Weight, dtype: DType | None = None) -> Value | Complex:
        b = self.builder
        if _is_compact(contents) and not b.folding_budget.take(contents.nbytes):
            return b.cast(self._expanded_by_the_run(contents), contents.dtype if dtype is None else dtype)
        array = self._stored(contents)
        return b.tensor(array if dtype is None else array.astype(dtype, copy=False))

    def _stored(self, contents: Array | Weight) -> Array:
        """The array, read once however often its function is lowered. What the file holds raises the budget."""
        if isinstance(contents, Weight) and contents in self._arrays:
            return self._arrays[contents]
        array = np.asarray(contents) if not isinstance(contents, Weight) else contents.read()
        if isinstance(contents, Weight):
            self._arrays[contents] = array
        if not _is_compact(contents):
            self.builder.folding_budget.credit(contents, array)
        return array

    def _expanded_by_the_run(self, contents: Array | Weight) -> Value:
        b, flat = self.builder, (contents.read() if isinstance(contents, Weight) else contents).ravel()
        bits = flat.view(f"u{flat.itemsize}")  # Unlike the numbers, these tell 0 from -0, and a NaN equals itself.
        differs = (bits != bits[-1])[::-1]
        count = flat.size - int(differs.argmax()) if differs.any() else 0
        tail = b.full([flat.size - count], flat[-1], flat.dtype)
        return b.reshape(b.concat([b.const(flat[:count].copy()), tail], 0) if count else tail, contents.shape)

    def read_variable(self, handle: Resource) -> Any:
        if handle.name in self.variables:
            return self.variables[handle.name]
        if handle.name not in self._first_values:
            if handle.name not in self.graph.variables:
                raise FormatError(f"the variable {handle.name!r} is read, but has no saved value and is never set")
            self._first_values[handle.name] = self.builder.tensor(self._stored(self.graph.variables[handle.name]))
        return self._first_values[handle.name]

    def run(
        self, nodes: Mapping[str, Node], feeds: Mapping[Ref, Any], fetches: Sequence[Ref], targets: Iterable[str] = ()
    ) -> list[Any]:
        values = dict(feeds)
        roots = [*(ref.node for ref in fetches if ref not in feeds), *targets]
        for node in assignments_last(ordered(nodes, roots, feeds), feeds):
            inputs = [self._output(values, ref, nodes) for ref in node.inputs]
            for index, output in enumerate(self.lower(node, inputs)):
                values.setdefault(Ref(node.name, index), output)
        return [self._output(values, ref, nodes) for ref in fetches]

    @staticmethod
    def _output(values: Mapping[Ref, Any], ref: Ref, nodes: Mapping[str, Node]) -> Any:
        if ref not in values:
            raise FormatError(f"node {ref.node!r} ({nodes[ref.node].op}) has no output {ref.output}")
        return values[ref]

    def call(self, reference: FunctionRef, arguments: Sequence[Any]) -> list[Any]:
        function = self.graph.functions.get(reference.name) if isinstance(reference, FunctionRef) else None
        if function is None:
            raise FormatError(f"it calls the function {reference!r}, which is not in the model")
        if len(arguments) != len(function.inputs):
            raise FormatError(f"{function.name!r} takes {len(function.inputs)} arguments, not {len(arguments)}")
        self.builder.limits.enforce("nesting", self._depth + 1, "the depth of calls and loops")
        feeds = {Ref(name): argument for name, argument in zip(function.inputs, arguments, strict=True)}
        targets = [name for name in function.control_outputs if Ref(name) not in feeds]
        self._depth += 1
        outer = self._scope
        self._scope = short_name(f"{self.builder.origin}/") if self.builder.origin_op in CALL_OPS else ""
        try:
            return self.run(function.nodes, feeds, function.outputs, targets)
        finally:
            self._depth -= 1
            self._scope = outer

    def lower(self, node: Node, inputs: Sequence[Any]) -> list[Any]:
        """The flat outputs of one node. An error gains the node's name."""
        b = self.builder
        self._lowered += 1
        b.limits.enforce("expanded_nodes", self._lowered, "the nodes after expanding every call")
        outer = b.node, b.origin, b.origin_op
        b.node, b.origin, b.origin_op = node, (name := self._scope + node.name), node.op
        try:
            result = self._now_or_later(node, inputs)
        except ModelportError as error:
            raise _placed(error, name, node.op, inputs) from error.__cause__
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            # Op functions trust the schema's promises, which a damaged file need not keep.
            problem = f"its inputs or attributes are malformed ({error})"
            raise _placed(FormatError(problem), name, node.op, inputs) from error
        finally:
            b.node, b.origin, b.origin_op = outer
        return [] if result is None else list(result) if isinstance(result, list | tuple) else [result]

    def _now_or_later(self, node: Node, inputs: Sequence[Any]) -> Any:
        steps = self.builder.block.steps
        mark = len(steps)
        try:
            return self._dispatch(node, inputs)
        except NotKnownError:
            del steps[mark:]
            if self.defer and (outputs := self.defer(self.builder, node, [self.contents(x) for x in inputs])):
                return outputs
            raise

    def _dispatch(self, node: Node, inputs: Sequence[Any]) -> Any:
        b = self.builder
        schema = find_schema(node.op) or self.graph.schemas.get(node.op)
        if node.op in self._custom_ops:
            return lower_custom(b, self._custom_ops[node.op], schema, [self.contents(x) for x in inputs], node.attrs)
        if node.op not in registry.builtin_ops():
            raise MissingOpError(node.op)
        unusable = next((x for x in inputs if isinstance(x, Unusable)), None)
        if unusable and node.op in _LIST_WRITERS:
            return unusable
        if unusable and not node.op.endswith(_CARRIERS):
            raise UnsupportedError(f"{unusable.what} cannot be read")
        equivalent = node.attrs.get(EQUIVALENT_ATTR)
        if isinstance(equivalent, FunctionRef) and equivalent.name in registry.builtin_ops():
            result = registry.apply(b, equivalent.name, [self.contents(x) for x in inputs], equivalent.attrs)
            if result is not NotImplemented:
                return result
        if schema is None:
            return registry.apply(b, node.op, [self.contents(x) for x in inputs], node.attrs)
        grouped = schema.group_inputs(inputs, node.attrs)
        # An Identity shares a TF1 variable's memory. All users go through one, `NAME/read`, and see later assignments.
        keeps_refs = node.op == "Identity" or KEEPS_REFS_ATTR in node.attrs
        for index, (argument, group) in enumerate(zip(schema.inputs, grouped, strict=True)):
            if not argument.is_ref and not keeps_refs:
                grouped[index] = [self.contents(x) for x in group] if argument.is_list else self.contents(group)
        return registry.apply(b, node.op, grouped, node.attrs)


def _is_compact(contents: Array | Weight) -> bool:
    """Whether the file holds a few of its numbers, of which the last is repeated to fill the shape."""
    if not isinstance(contents, Weight | np.ndarray) or contents.dtype.kind not in "biuf":
        return False
    if isinstance(contents, Weight):
        return (
            not contents.quantization and contents.stored_bytes is not None and contents.stored_bytes < contents.nbytes
        )
    return contents.size > 1 and not any(contents.strides)


def _placed(error: ModelportError, name: str, op: str, inputs: Sequence[Any]) -> ModelportError:
    """Return `error` as having happened in this node, unless it has a place already, such as a node in a function."""
    if error.place:
        return error
    tensors = ", ".join([repr(value) for value in inputs if isinstance(value, Value)][:8])
    if tensors and isinstance(error, InputError):
        error = InputError(f"{error.cause.rstrip('.')}. Its inputs are {tensors}.", remedy=error.remedy)
    placed = error.within(f"node {name!r} ({op})")
    placed.place = f"node {name!r}"
    return placed
