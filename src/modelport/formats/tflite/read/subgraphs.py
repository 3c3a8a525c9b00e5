"""Translates subgraphs into the graph IR: an entry point into top-level nodes, and any other into a function."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from modelport.errors import InputError
from modelport.formats.tflite.read.activations import clamp
from modelport.formats.tflite.read.constants import Constants, inputs_as_read
from modelport.formats.tflite.read.container import ModelEntry, OperatorEntry, SubgraphEntry
from modelport.formats.tflite.read.foreign_ops import add_foreign
from modelport.formats.tflite.read.registry import Translator, scalar, translators
from modelport.formats.tflite.read.tensors import TensorEntry
from modelport.formats.tflite.read.variables import Variables
from modelport.graph.building.builder import GraphBuilder, Tensor
from modelport.graph.building.facts import InexpressibleError
from modelport.graph.dtypes import FLOAT32, Array, DType, name_of
from modelport.graph.ir import UNSUPPORTED_OP, FunctionRef, Graph, Ref, Shape
from modelport.graph.quantization import Quantizer
from modelport.graph.schemas import OpSchema, find_schema
from modelport.graph.traits import writes_state
from modelport.graph.weights import Weight
from modelport.limits import Limits

_DECODERS = ("DENSIFY", "DEQUANTIZE")
_WITH_INTEGER_KERNELS = frozenset(
    {"ADD", "BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "MUL", "TRANSPOSE_CONV"}
)
_STATE_READERS = ("LookupTableFindV2", "LookupTableSizeV2", "ReadVariableOp")


@dataclass(frozen=True)
class _ConstantFacts:
    shape: Shape
    const: Array | None


def node_name(tensor: TensorEntry) -> str:
    """Converters name a tensor after TensorFlow's, with or without its `:0`. Both then find the node."""
    return tensor.name.removesuffix(":0") or "tensor"


class GraphTranslation:
    """What the subgraphs of one model share."""

    def __init__(self, container: ModelEntry, limits: Limits) -> None:
        self.subgraphs, self.limits = container.subgraphs, limits
        self.builder = GraphBuilder(limits, None)
        self.constants = Constants(container.subgraphs)
        self.quantizer = Quantizer(self.builder)
        self.variables = Variables(container.subgraphs, self.constants)
        self.schemas: dict[str, OpSchema] = {}
        self.effects: dict[str, tuple[bool, bool]] = {}
        """For each function, whether it reads state and whether it changes any."""
        self.keeps_state = False
        self._functions: dict[tuple[SubgraphEntry, bool], FunctionRef] = {}
        self._entries: dict[SubgraphEntry, dict[TensorEntry, Tensor]] = {}
        self._callers: list[SubgraphEntry] = []
        self._initializers: list[str] = []
        for subgraph in self.variables.initializers:
            body = _SubgraphTranslation(self, subgraph)
            body.run([])
            self._initializers += body.writes

    def graph(self) -> Graph:
        initializers, variables = tuple(self._initializers), self.variables.first_values
        return replace(self.builder.graph(), variables=variables, initializers=initializers, schemas=self.schemas)

    def entry_point(self, subgraph: SubgraphEntry) -> dict[TensorEntry, Tensor]:
        """Add the subgraph at the top level. Return the tensors of its inputs and outputs."""
        if subgraph not in self._entries:
            fed = {t: self.builder.placeholder(node_name(t), t.dtype, t.shape) for t in dict.fromkeys(subgraph.inputs)}
            body = _SubgraphTranslation(self, subgraph)
            results = body.run([fed[tensor] for tensor in subgraph.inputs])
            self.keeps_state |= bool(body.writes)
            self._entries[subgraph] = dict(zip(subgraph.outputs, results, strict=True)) | fed
        return self._entries[subgraph]

    def function(
        self, operator: OperatorEntry, field: str, arguments: Sequence[Tensor], is_condition: bool
    ) -> FunctionRef:
        if operator.options is None:
            raise operator.record.fault("builtin_options", "is missing")
        subgraph: SubgraphEntry = operator.options.member(field, self.subgraphs, "subgraphs")
        wanted = [np.dtype(bool)] if is_condition else [tensor.dtype for tensor in operator.outputs]
        found = [tensor.dtype for tensor in subgraph.inputs], [tensor.dtype for tensor in subgraph.outputs]
        if found != ([x.dtype for x in arguments], wanted):
            raise operator.options.fault(field, "names a subgraph that has other inputs or outputs than the operator")
        if subgraph in self._callers:
            raise operator.options.fault(field, "names a subgraph that calls itself")
        if (subgraph, is_condition) not in self._functions:
            self.limits.enforce("nesting", len(self._callers) + 1, "the depth of branches and loops")
            self._callers.append(subgraph)
            body = _SubgraphTranslation(self, subgraph)

            def build(*inner: Tensor) -> list[Tensor]:
                results = body.run([Tensor(x.builder, x.ref, x.dtype) for x in inner])
                return [scalar(results[0])] if is_condition else results

            function = self.builder.function(subgraph.record["name"] or "subgraph", arguments, build)
            self._functions[subgraph, is_condition] = function
            self.effects[function.name] = body.has_reads, bool(body.writes)
            self._callers.pop()
        return self._functions[subgraph, is_condition]


class _SubgraphTranslation:
    """Translates one subgraph, and is the `Operation` of each of its operators in turn."""

    entry: OperatorEntry

    def __init__(self, model: GraphTranslation, subgraph: SubgraphEntry) -> None:
        self.builder = model.builder
        self.writes: list[str] = []
        """The nodes that change state, in their order."""
        self.has_reads = False
        self._model, self._subgraph = model, subgraph
        self._stored: dict[TensorEntry, Tensor] = {}
        self._real: dict[TensorEntry, Tensor] = {}
        self._decoded: dict[TensorEntry, TensorEntry] = {}
        """For each tensor that only decodes a constant, that constant."""
        self._constants: dict[int, Tensor] = {}
        self._reads_since_write: list[str] = []

    def run(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        subgraph = self._subgraph
        self._stored.update(zip(subgraph.inputs, arguments, strict=False))
        for self.entry in subgraph.operators:
            self._add_operator()
        for tensor in subgraph.outputs:
            if not self._has_value(tensor):
                raise subgraph.record.fault("outputs", f"names {tensor.name!r}, which no operator writes")
        results = [self._as_stored(tensor) for tensor in subgraph.outputs]
        # LiteRT runs every operator, so a result waits for the changes to state that it does not need.
        return [self._named(x, f"{x.ref.node}/result", self.writes[-1:]) if self.writes else x for x in results]

    # The members of `Operation`

    def op(self, op: str, /, *inputs: Any, **attrs: Any) -> Any:
        result = self.builder.op(op, *inputs, **attrs)
        self._keep_in_order(next(reversed(self.builder.nodes)))
        return result

    def one(self, op: str, /, *inputs: Any, **attrs: Any) -> Tensor:
        result = self.op(op, *inputs, **attrs)
        first: Tensor = result[0] if isinstance(result, list) else result
        return first

    def result_type(self, index: int = 0) -> DType:
        return self.entry.outputs[index].dtype

    def rounded(self, x: Tensor, like: TensorEntry) -> Tensor:
        return self._decode(self._encode(x, like), like)

    def keep(self, state: TensorEntry | None, value: Tensor) -> None:
        if state is None or not state.record["is_variable"]:
            raise self.entry.record.fault("inputs", "has a state that is not a variable")
        self.op("AssignVariableOp", self._model.variables.of_tensor(self.builder, state), self._encode(value, state))

    def function(self, field: str, arguments: Sequence[Tensor], *, is_condition: bool = False) -> FunctionRef:
        return self._model.function(self.entry, field, arguments, is_condition)

    def handle(self, container: str, name: str) -> Tensor:
        return self._model.variables.handle(self.builder, container, name)

    # Operators

    def _add_operator(self) -> None:
        operator, model = self.entry, self._model
        for tensor in operator.inputs:
            if tensor and not self._has_value(tensor):
                raise operator.record.fault("inputs", f"names {tensor.name!r}, which no earlier operator writes")
        for tensor in operator.outputs:
            if tensor.data is not None or tensor in self._stored or tensor in self._decoded:
                raise operator.record.fault("outputs", f"names {tensor.name!r}, which has a value already")
        if operator in model.variables.first_assignments or self._decodes_constant():
            return
        with self.builder.scope(node_name(operator.outputs[0]) if operator.outputs else operator.name):
            try:
                translator = translators().get(operator.name)
                results = self._translate(translator) if translator else self._leave_untranslated()
            except InexpressibleError as error:
                results = self._stand_ins(f"op {operator.name} {error.reason}")
            except (InputError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                # An op's function trusts the types and ranks of its inputs, which a damaged file need not keep.
                raise operator.record.fault("inputs", f"do not fit {operator.name} ({error})") from error
        for tensor, result in zip(operator.outputs, results, strict=True):
            self._stored[tensor] = self._named(result, node_name(tensor))

    def _decodes_constant(self) -> bool:
        """Note what decodes a constant, which is then simply a weight of the decoded type."""
        operator = self.entry
        if operator.name not in _DECODERS or len(operator.inputs) != 1 or len(operator.outputs) != 1:
            return False
        (source,), (result,) = operator.inputs, operator.outputs
        source = source and self._decoded.get(source, source)
        if source is None or source.data is None or result.dtype not in (FLOAT32, source.dtype):
            return False
        self._decoded[result] = source
        return True

    def _translate(self, translator: Translator) -> list[Tensor]:
        operator, reading = self.entry, translator.reading
        translator.check_inputs(operator)
        keywords, activation = translator.keywords(operator)
        inputs = [
            tensor
            and (self._as_stored(tensor) if reading == "stored" else self._as_real(tensor, reading == "weighted"))
            for tensor in inputs_as_read(operator)
        ]
        returned = translator.function(self, *inputs, **keywords)
        results = [returned] if isinstance(returned, Tensor) else list(returned or ())
        if len(results) != len(operator.outputs):
            raise operator.record.fault("outputs", f"has {len(operator.outputs)} tensors, not {len(results)}")
        first = operator.inputs[0] if reading == "moved" and operator.inputs else None
        stored = []
        for result, tensor in zip(results, operator.outputs, strict=True):
            if first and first.params and first.params.axis is None and first.dtype == tensor.dtype:
                tensor = replace(tensor, params=first.params)
            result = result if reading == "stored" else self._encode(clamp(result, activation), tensor)
            if result.dtype != tensor.dtype and not {result.dtype.kind, tensor.dtype.kind} <= {"i", "u"}:
                problem = f"is {tensor.record['type']}, but {operator.name} gives {name_of(result.dtype)} here"
                raise tensor.record.fault("type", problem)
            stored.append(result.cast(tensor.dtype))
        return stored

    def _leave_untranslated(self) -> list[Tensor]:
        inputs = [self._as_stored(tensor) for tensor in self.entry.inputs if tensor]
        ref = add_foreign(self.builder, self.entry, inputs, self._model.schemas, self._model.limits)
        self._keep_in_order(ref.node)
        return [Tensor(self.builder, Ref(ref.node, i), tensor.dtype) for i, tensor in enumerate(self.entry.outputs)]

    def _stand_ins(self, what: str) -> list[Tensor]:
        inputs = [self._as_stored(tensor).ref for tensor in self.entry.inputs if tensor]
        ref = self.builder.add(UNSUPPORTED_OP, *inputs, what=what, remedy="Run the model with LiteRT.")
        self._keep_in_order(ref.node)
        return [Tensor(self.builder, Ref(ref.node, i), tensor.dtype) for i, tensor in enumerate(self.entry.outputs)]

    def _keep_in_order(self, name: str) -> None:
        """Make a new node that touches state wait for the earlier ones that it may not overtake."""
        node = self.builder.nodes[name]
        called = [self._model.effects.get(f.name, ()) for f in node.attrs.values() if isinstance(f, FunctionRef)]
        schema = find_schema(node.op)
        # An op without results can only be there for what it changes.
        writes = writes_state(node.op) or not (schema.outputs if schema else self.entry.outputs)
        writes = writes or any(effects[1:] == (True,) for effects in called)
        if not (writes or node.op in _STATE_READERS or any(map(any, called))):
            return
        self.builder.put(replace(node, control=(*self.writes[-1:], *(self._reads_since_write if writes else ()))))
        if writes:
            self.writes.append(name)
            self._reads_since_write = []
        else:
            self._reads_since_write.append(name)
            self.has_reads = True

    # Tensors

    def _has_value(self, tensor: TensorEntry) -> bool:
        is_given = tensor.data is not None or tensor.record["is_variable"] or 0 in tensor.sizes
        return is_given or tensor in self._stored or tensor in self._decoded

    def _named(self, x: Tensor, name: str, after: Sequence[str] = ()) -> Tensor:
        return Tensor(self.builder, self.builder.add("Identity", x.ref, name=name, after=after), x.dtype)

    def _as_stored(self, tensor: TensorEntry) -> Tensor:
        if tensor in self._stored:
            return self._stored[tensor]
        if tensor in self._decoded:
            source = self._decoded[tensor]
            return self._as_stored(source) if source.dtype == tensor.dtype else self._as_real(source, True)
        if tensor.record["is_variable"]:
            handle = self._model.variables.of_tensor(self.builder, tensor)
            return self.builder.with_shape(self.one("ReadVariableOp", handle, dtype=tensor.dtype), tensor.sizes)
        is_empty = tensor.data is None
        return self._constant(
            np.empty(tensor.sizes, tensor.dtype) if is_empty else self._model.constants.stored(tensor)
        )

    def _as_real(self, tensor: TensorEntry, with_wide: bool) -> Tensor:
        source = self._decoded.get(tensor, tensor)
        if source.data is not None and source not in self._stored and not source.record["is_variable"]:
            constant = self._constant(self._model.constants.real(source, with_wide=with_wide or source is not tensor))
            # Only between 8-bit tensors can an integer kernel run, which then wants the constant's levels too.
            is_integer = all(t.is_quantized and t.dtype.itemsize == 1 for t in (tensor, *self.entry.outputs))
            if source.params and is_integer and self.entry.name in _WITH_INTEGER_KERNELS:
                return self._model.quantizer.stored(constant, source.params, source.dtype)
            return constant
        if tensor.record["is_variable"]:
            return self.builder.with_shape(self._decode(self._as_stored(tensor), tensor), tensor.sizes)
        if tensor not in self._real:
            self._real[tensor] = self._decode(self._as_stored(tensor), tensor)
        return self._real[tensor]

    def _constant(self, value: Weight | Array) -> Tensor:
        if not isinstance(value, Weight):
            return replace(self.builder.constant(value), facts=_ConstantFacts(value.shape, value))
        if id(value) not in self._constants:
            self._constants[id(value)] = self.builder.constant(value, name=value.name.removesuffix(":0"))
        return self._constants[id(value)]

    def _decode(self, x: Tensor, tensor: TensorEntry) -> Tensor:
        if tensor.params and tensor.is_quantized:
            return self._model.quantizer.dequantize(x, tensor.params, len(tensor.sizes))
        return x.cast(FLOAT32) if tensor.is_narrow_float else x

    def _encode(self, x: Tensor, tensor: TensorEntry) -> Tensor:
        if x.dtype == FLOAT32 and tensor.params:
            return self._model.quantizer.quantize(x, tensor.params, tensor.dtype, len(tensor.sizes))
        return x.cast(tensor.dtype) if tensor.is_narrow_float else x
