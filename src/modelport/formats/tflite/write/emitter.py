"""Turns a translated graph, and the branches and loops in it, into TFLite subgraphs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from modelport.formats.export.refusals import Refusals
from modelport.formats.export.translation import Facts
from modelport.formats.tflite.write.kernels import KERNELS
from modelport.formats.tflite.write.peephole import fuse_operators
from modelport.formats.tflite.write.subgraph import LiteOperator, LiteSubgraph, LiteTensor
from modelport.formats.tflite.write.target import TFLITE
from modelport.graph.building.facts import InexpressibleError
from modelport.graph.dtypes import FLOAT32, INT32, RESOURCE, DType
from modelport.graph.ir import Graph, Node, Ref
from modelport.graph.schemas import find_schema
from modelport.graph.types import typed_nodes

_UNFUSED = {kernel.op: op for op, kernel in TFLITE.fused_kernels.items()}


class SubgraphEmitter:
    """Emits one body, and is the `Emission` of each of its nodes in turn. `tables` gives each one its number."""

    node: Node
    attrs: Mapping[str, Any]
    outputs: list[LiteTensor]

    def __init__(self, graph: Graph, facts: Facts, scope: str, tables: Mapping[str, int], refusals: Refusals) -> None:
        self._graph, self._facts, self._scope, self._tables, self._refusals = graph, facts, scope, tables, refusals
        self._operators: list[LiteOperator] = []

    def run(
        self, name: str, nodes: Mapping[str, Node], inputs: Mapping[str, LiteTensor], outputs: Mapping[str, Ref]
    ) -> LiteSubgraph:
        """Emit `nodes` in their order. `inputs` are by their nodes' names, and `outputs` by the names they get."""
        tensors = {Ref(node): tensor for node, tensor in inputs.items()}
        typed, types = typed_nodes(nodes, self._graph.schemas)
        for node in (typed[name] for name in nodes if name not in inputs):
            if not all(ref in tensors for ref in node.inputs):  # It follows an unknown op, which has been refused.
                continue
            if node.op == "Const":
                tensors[Ref(node.name)] = LiteTensor.of(node.name, node.attrs["value"])
            elif node.op in ("Identity", "IdentityN"):
                tensors |= {Ref(node.name, index): tensors[ref] for index, ref in enumerate(node.inputs)}
            else:
                tensors |= self._add(node, [tensors[ref] for ref in node.inputs], types)
        subgraph = LiteSubgraph(name, list(inputs.values()), operators=self._operators)
        for key, ref in outputs.items():
            subgraph.outputs.append(self._as_output(tensors.get(ref) or LiteTensor(key, FLOAT32, None), key, subgraph))
        subgraph.drop_dead_operators()
        fuse_operators(subgraph)
        return subgraph

    def _add(self, node: Node, inputs: list[LiteTensor], types: Mapping[Ref, DType]) -> dict[Ref, LiteTensor]:
        schema, results = find_schema(_UNFUSED.get(node.op, node.op)), dict[Ref, LiteTensor]()
        while (ref := Ref(node.name, len(results))) in types:
            fact = self._facts[self._scope].get(ref)
            shape = () if types[ref] == RESOURCE else fact.shape if fact else None
            results[ref] = LiteTensor(str(ref).removesuffix(":0"), types[ref], shape)
        self.node, self.attrs = node, {**(schema.defaults if schema else {}), **node.attrs}
        self.outputs = list(results.values())
        if (kernel := KERNELS.get(node.op)) is None or node in self._refusals:
            return results
        try:
            rank = max((len(x.shape or ()) for x in (*inputs, *self.outputs)), default=0)
            if kernel.most_axes and rank > kernel.most_axes:
                raise InexpressibleError(f"on more than {kernel.most_axes} axes")
            kernel.function(self, *inputs)
        except InexpressibleError as error:
            self._refusals.add(node, error.reason)
        return results

    def _as_output(self, x: LiteTensor, name: str, subgraph: LiteSubgraph) -> LiteTensor:
        """A result must be a tensor of its own, except that a loop may pass an argument on in its place."""
        passes_on = self._scope and subgraph.inputs[len(subgraph.outputs) :][:1] == [x]
        if passes_on or x.dtype == RESOURCE:
            return x
        if x.const is None and x not in subgraph.inputs and x not in subgraph.outputs:
            x.name = name
            return x
        copy, sizes = LiteTensor(name, x.dtype, x.shape), LiteTensor(f"{name}/shape", INT32, None)
        if x.const is None:
            self._operators.append(LiteOperator("SHAPE", [x], [sizes], {"out_type": "INT32"}))
        else:
            sizes = LiteTensor.of(sizes.name, x.shape)
        self._operators.append(LiteOperator("RESHAPE", [x, sizes], [copy]))
        return copy

    def emit(self, builtin: str, *inputs: Any, **options: Any) -> LiteOperator:
        name = f"{self.node.name}/constant"
        tensors = [x if x is None or isinstance(x, LiteTensor) else LiteTensor.of(name, x) for x in inputs]
        self._operators.append(LiteOperator(builtin, tensors, self.outputs, options))
        return self._operators[-1]

    def step(self, builtin: str, *inputs: Any, dtype: DType = FLOAT32, **options: Any) -> LiteTensor:
        result = LiteTensor(f"{self.node.name}/{builtin}", dtype, None)
        self.emit(builtin, *inputs, **options).outputs = [result]
        return result

    def subgraph(self, attr: str, arguments: Sequence[LiteTensor]) -> LiteSubgraph:
        function = self._graph.functions[self.attrs[attr].name]
        inputs = {}
        for name, x in zip(function.inputs, arguments, strict=True):
            shape = function.nodes[name].attrs["shape"] if x.const is None else x.shape
            inputs[name] = replace(x, name=name, shape=() if x.dtype == RESOURCE else shape, const=None)
        inner = SubgraphEmitter(self._graph, self._facts, function.name, self._tables, self._refusals)
        return inner.run(function.name, function.nodes, inputs, {ref.node: ref for ref in function.outputs})

    def table_number(self, name: str) -> int:
        return self._tables[name]
