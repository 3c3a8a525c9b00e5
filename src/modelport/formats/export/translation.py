"""Translates a flat graph, and the branches and loops within it, into the ops of a target."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from modelport.errors import FormatError
from modelport.formats.export.fusing import fuse, fused_schemas
from modelport.formats.export.refusals import Refusals
from modelport.formats.export.rewriting import apply_rules
from modelport.formats.export.simplifying import fold_constants, without_identities
from modelport.formats.export.target import Target
from modelport.graph.building.builder import GraphBuilder, Tensor
from modelport.graph.building.names import Names
from modelport.graph.building.rewriter import Library, Rewrite, RewriteRule
from modelport.graph.composites import COMPOSITES
from modelport.graph.dtypes import BOOL, INT32, STRING, Array, DType, zero_of
from modelport.graph.ir import BRANCH_OPS, CASE_OPS, LOOP_OPS, Function, FunctionRef, Graph, Node, Ref, constant_node
from modelport.graph.traits import writes_state
from modelport.graph.traversal import assignments_last, called_functions, ordered, passed_through, used_outputs
from modelport.graph.types import typed_nodes
from modelport.graph.weights import Weight
from modelport.limits import Limits
from modelport.lowering.inference import InferredTensor
from modelport.runtime.inference import infer_facts
from modelport.steps.folding import FoldingBudget

Facts = dict[str, dict[Ref, InferredTensor]]
"""By the name of a function, or by `TOP_LEVEL`."""
TOP_LEVEL = ""


def translate(
    graph: Graph, roots: Sequence[str], target: Target, limits: Limits, refusals: Refusals
) -> tuple[Graph, Facts]:
    """Return what the nodes `roots` need, in the target's ops, and what is known of its tensors.

    - Each Const holds an array of its own type, and `typed_nodes` with the result's schemas knows every type.
    - Control flow is `If` and `While`. Each has its own copies of its functions, which know the shapes passed to them.
      A constant argument is copied into the function, and a scalar zero is passed in its place.
    - Each result of a function is an Identity of its own.
    - Control edges are gone. Nodes follow their inputs, and those that touch state stand in the order in which
      they must run.

    Call `refusals.raise_if_any()` before using the result.
    """
    translator = _Translator(graph, target, limits, refusals)
    nodes, translator.facts[TOP_LEVEL] = translator.body(graph.nodes, roots, 0)
    return replace(graph, nodes=nodes, functions=translator.functions, schemas=fused_schemas(target)), translator.facts


class _Translator:
    """Holds what the bodies of one graph share: its functions, its weights as arrays, and the limits on growth."""

    def __init__(self, graph: Graph, target: Target, limits: Limits, refusals: Refusals) -> None:
        self.functions: dict[str, Function] = {}
        self.facts: Facts = {}
        self._sources, self._variables = dict(graph.functions), graph.variables
        self._names = Names(graph.functions)
        self._target, self._limits, self._refusals = target, limits, refusals
        self._arrays: dict[tuple[Weight, DType], Array] = {}
        self._with_state: dict[str, bool] = {}
        self._node_count = self._repeated_bytes = 0
        self._budget = FoldingBudget(limits.folded_bytes)

    def body(
        self, nodes: Mapping[str, Node], roots: Sequence[str], depth: int, effects: Sequence[str] = ()
    ) -> tuple[dict[str, Node], dict[Ref, InferredTensor]]:
        self._node_count += len(nodes)
        self._limits.enforce("nesting", depth, "the depth of branches and loops")
        self._limits.enforce("expanded_nodes", self._node_count, "the nodes after expanding every branch and loop")
        target, order = self._target, assignments_last(ordered(nodes, [*roots, *effects]))
        roots = [*(node.name for node in order if self._touches_state(node)), *roots]
        nodes = {name: self._with_array(node) for name, node in without_identities(nodes, roots).items()}
        nodes = fold_constants(nodes, roots, self._infer(nodes), target.ops, self._budget)
        sweeps: list[Mapping[str, RewriteRule]] = [
            dict.fromkeys(CASE_OPS, self._case_as_branch),
            COMPOSITES,
            *target.rules,
        ]
        library = Library(self._sources, self._names)
        nodes = without_identities(apply_rules(nodes, sweeps, self._infer, self._refusals, library), roots)
        facts = self._infer(nodes)
        nodes, types = typed_nodes(fold_constants(nodes, roots, facts, target.ops, self._budget), {})
        used = used_outputs(nodes)
        builder = GraphBuilder(self._limits, None, nodes)
        for node in nodes.values():
            if node.op in LOOP_OPS | BRANCH_OPS and all(ref in types for ref in node.inputs):
                arguments = [_argument(nodes[ref.node], facts.get(ref), types[ref]) for ref in node.inputs]
                if node.op in LOOP_OPS:
                    self._loop(builder, node, arguments, used.get(node.name, ()), depth + 1)
                else:
                    self._branch(builder, node, arguments, depth + 1)
        return fuse(self._reviewed(builder.nodes), roots, facts, target), facts

    def _touches_state(self, node: Node) -> bool:
        if writes_state(node.op) or node.op.startswith(("ReadVariableOp", "ResourceGather")):
            return True
        called = [name for name in called_functions(node) if name in self._sources]
        for name in called:
            if name not in self._with_state:
                self._with_state[name] = False  # A function that calls itself runs into the limit on nesting.
                self._with_state[name] = any(map(self._touches_state, self._sources[name].nodes.values()))
        return any(self._with_state[name] for name in called)

    def _reviewed(self, nodes: Mapping[str, Node]) -> dict[str, Node]:
        """Refuse each node that the target cannot run. Return the nodes with their type attributes."""
        nodes, types = typed_nodes(nodes, {})
        used = used_outputs(nodes)
        for node in nodes.values():
            own_types = [types[ref] for ref in (*node.inputs, Ref(node.name)) if ref in types]
            if node.op not in self._target.ops:
                self._refusals.add(node)
            elif reason := self._target.problem(node, own_types, used.get(node.name, ())):
                self._refusals.add(node, reason)
        return nodes

    def _infer(self, nodes: Mapping[str, Node]) -> dict[Ref, InferredTensor]:
        return infer_facts(Graph(nodes, self._sources, self._variables), self._limits)

    def _with_array(self, node: Node) -> Node:
        """Read a constant's weight. Inference can then rearrange it once, where the target would on every run."""
        if node.op != "Const":
            return node
        value = node.attrs["value"]
        dtype = node.attrs.get("dtype", value.dtype)
        if not isinstance(value, Weight):
            if 0 in value.strides:
                self._count_repeated(value.nbytes - value.itemsize)
            return constant_node(node.name, np.asarray(value, dtype))
        if (value, dtype) not in self._arrays:
            if value.stored_bytes is not None and not value.quantization and value.dtype != STRING:
                self._count_repeated(value.nbytes - value.stored_bytes)
            self._arrays[value, dtype] = value.read().astype(dtype, copy=False)
        return constant_node(node.name, self._arrays[value, dtype])

    def _count_repeated(self, growth: int) -> None:
        """A source can hold one number for a whole constant, but the written file stores every element."""
        self._repeated_bytes += max(growth, 0)
        self._limits.enforce("folded_bytes", self._repeated_bytes, "the constants that repeat one number, written out")

    def _case_as_branch(self, r: Rewrite, index: Tensor, arguments: list[Tensor]) -> list[Tensor]:
        """Case(i, [f, *rest]) is If(i == 0, f, Case(i - 1, rest)), and any other index means the last branch."""
        first, *rest = r.attrs["branches"]
        source = self._source(first, len(arguments))
        builder = GraphBuilder(self._limits, None, source.nodes)
        unused = builder.add("Placeholder", name="index", dtype=INT32)
        chosen = other = self._define_case(
            builder, (unused.node, *source.inputs), source.outputs, source.control_outputs
        )
        if rest:
            builder = GraphBuilder(self._limits, None)
            inner = [builder.placeholder("argument", x.dtype, None) for x in (index, *arguments)]
            results = builder.op("Case", inner[0] - 1, inner[1:], branches=rest, Tout=r.attrs["Tout"])
            effects = [next(reversed(builder.nodes))]
            other = self._define_case(builder, [x.ref.node for x in inner], [x.ref for x in results], effects)
        is_first = r.one("Equal", index, 0)
        return list(r.like("If", is_first, [index, *arguments], then_branch=chosen, else_branch=other))

    def _define_case(
        self, builder: GraphBuilder, inputs: Sequence[str], outputs: Sequence[Ref], effects: Sequence[str]
    ) -> FunctionRef:
        name = self._names.fresh("case")
        self._sources[name] = Function(name, builder.nodes, tuple(inputs), tuple(outputs), tuple(effects))
        return FunctionRef(name)

    def _loop(
        self, builder: GraphBuilder, node: Node, arguments: list[InferredTensor], used: Collection[int], depth: int
    ) -> None:
        invariants = passed_through(self._source(node.attrs["body"], len(arguments)))
        # The sizes of the other loop variables may change from step to step.
        arguments = [
            fact if index in invariants else InferredTensor(fact.dtype, fact.shape and (None,) * len(fact.shape))
            for index, fact in enumerate(arguments)
        ]
        body = self._function(node.attrs["body"], arguments, depth, invariants)
        attrs = {"cond": self._function(node.attrs["cond"], arguments, depth), "body": body}
        builder.put(Node(node.name, "While", _without_copied_constants(builder, node, arguments, used), attrs))

    def _branch(self, builder: GraphBuilder, node: Node, arguments: list[InferredTensor], depth: int) -> None:
        condition = arguments[0]
        if condition.dtype == STRING or condition.shape or (condition.dtype != BOOL and condition.shape is None):
            self._refusals.add(node, "with a condition that is not a number or a truth value")
        attrs = {key: self._function(node.attrs[key], arguments[1:], depth) for key in ("then_branch", "else_branch")}
        inputs = _without_copied_constants(builder, node, arguments, [0])
        builder.put(Node(node.name, "If", inputs, {**attrs, "Tout": tuple(node.attrs["Tout"])}))

    def _function(
        self, callee: FunctionRef, arguments: list[InferredTensor], depth: int, invariants: Collection[int] = ()
    ) -> FunctionRef:
        """Translate a copy of a function for these arguments. It returns the `invariants` just as it gets them."""
        source = self._source(callee, len(arguments))
        builder = GraphBuilder(self._limits, None, source.nodes)
        inputs = []
        for name, fact in zip(source.inputs, arguments, strict=True):
            attrs = {"dtype": fact.dtype, "shape": fact.shape}
            if fact.const is None:
                inputs.append(builder.put(Node(name, "Placeholder", (), attrs)).node)
            else:
                inputs.append(builder.placeholder(name, fact.dtype, fact.shape).ref.node)
                builder.put(constant_node(name, fact.const))
        outputs = [Ref(inputs[index]) if index in invariants else ref for index, ref in enumerate(source.outputs)]
        results = tuple(builder.add("Identity", ref, name="result") for ref in outputs)
        roots = [*inputs, *(ref.node for ref in results)]
        nodes, facts = self.body(builder.nodes, roots, depth, source.control_outputs)
        name = self._names.fresh(source.name)
        self.facts[name] = facts
        self.functions[name] = Function(name, nodes, tuple(inputs), results)
        return FunctionRef(name)

    def _source(self, callee: FunctionRef, argument_count: int) -> Function:
        function = self._sources[callee.name]
        if len(function.inputs) != argument_count:
            cause = f"the function {callee.name!r} takes {len(function.inputs)} arguments, not {argument_count}"
            raise FormatError(cause, place=f"function {callee.name!r}")
        return function


def _argument(source: Node, fact: InferredTensor | None, dtype: DType) -> InferredTensor:
    """Return what a function may rely on. Only a Const is copied into it, since another copy would be a new weight."""
    value = source.attrs["value"] if source.op == "Const" else None
    return InferredTensor(dtype, value.shape if value is not None else fact.shape if fact else None, value)


def _without_copied_constants(
    builder: GraphBuilder, node: Node, arguments: list[InferredTensor], needed: Collection[int]
) -> tuple[Ref, ...]:
    """Return the inputs with zeros for the constants. The functions' copies may be rearranged, and so stored too."""
    return tuple(
        builder.constant(zero_of(fact.dtype), name=f"{node.name}/unused").ref
        if fact.const is not None and fact.const.size > 1 and index not in needed
        else ref
        for index, (ref, fact) in enumerate(zip(node.inputs, arguments, strict=True))
    )
