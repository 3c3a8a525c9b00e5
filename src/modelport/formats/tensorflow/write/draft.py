"""A model on its way to a file: a graph that is rewritten step by step, and the signatures that must follow it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from modelport.formats.export.preparing import flatten
from modelport.formats.tensorflow.write.cpu import for_any_processor
from modelport.formats.tensorflow.write.graphdef import refuse_foreign_ops, schema_of
from modelport.graph.building.names import Names
from modelport.graph.ir import (
    LOOP_OPS,
    Function,
    FunctionRef,
    Graph,
    Node,
    Ref,
    Signature,
    TensorSpec,
    map_bodies,
    map_nodes,
    resource_name,
)
from modelport.graph.traits import VARIABLE_OPS
from modelport.graph.traversal import ordered, passed_through
from modelport.graph.types import with_types
from modelport.limits import Limits
from modelport.runtime.inference import infer_facts

_BAD_IN_NODE_NAME = re.compile(r"[^A-Za-z0-9_./-]")
_BAD_IN_FUNCTION_NAME = re.compile(r"[^A-Za-z0-9_]")
_TABLE_PREFIXES = ("HashTable", "MutableHashTable", "MutableDenseHashTable")


@dataclass(frozen=True)
class Draft:
    graph: Graph
    signatures: Mapping[str, Signature]

    def inputs(self) -> list[Ref]:
        return [Ref.parse(spec.name) for s in self.signatures.values() for spec in s.inputs.values()]

    def outputs(self) -> list[Ref]:
        return [Ref.parse(spec.name) for s in self.signatures.values() for spec in s.outputs.values()]

    def with_specs(self, change: Callable[[TensorSpec], TensorSpec]) -> Draft:
        def changed(specs: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
            return {key: change(spec) for key, spec in specs.items()}

        signatures = {
            name: replace(s, inputs=changed(s.inputs), outputs=changed(s.outputs))
            for name, s in self.signatures.items()
        }
        return replace(self, signatures=signatures)

    def following(self, graph: Graph, move: Callable[[Ref], Ref]) -> Draft:
        """For `graph`, in which `move` gives each tensor's new place."""
        return replace(self, graph=graph).with_specs(lambda s: replace(s, name=str(move(Ref.parse(s.name)))))

    def renamed(self, names: Mapping[str, str]) -> Draft:
        initializers = tuple(names.get(name, name) for name in self.graph.initializers)
        graph = replace(self.graph, nodes=_renamed(self.graph.nodes, names), initializers=initializers)
        return self.following(graph, lambda ref: _moved(ref, names))


def flat_draft(graph: Graph, signatures: Mapping[str, Signature], target: str, limits: Limits) -> Draft:
    """Only what the signatures need, with calls expanded, TF1 control flow made functional, and valid names."""
    graph = flatten(graph, signatures, limits, keeps_asserts=True)
    refuse_foreign_ops(graph, target)
    graph = for_any_processor(graph, target, limits)
    graph = with_types(map_nodes(_with_invariants_forwarded(graph), _with_shared_name))
    draft = _with_shapes(Draft(graph, signatures), limits)
    draft = draft.renamed(_valid_names(draft.graph.nodes))
    return replace(draft, graph=_with_valid_functions(draft.graph))


def valid_name(wish: str) -> str:
    name = _BAD_IN_NODE_NAME.sub("_", wish)
    return name if name[:1].isalnum() else f"n{name}"


def group_initializers(draft: Draft, name: str) -> dict[str, Node]:
    """The nodes, and a NoOp called `name` that runs the initializers. TensorFlow keeps no order but that of edges."""
    nodes, initializers = dict(draft.graph.nodes), draft.graph.initializers
    seen = {node.name for node in ordered(nodes, (ref.node for ref in draft.outputs()), set(draft.inputs()))}
    previous: tuple[str, ...] = ()
    for initializer in initializers:
        pending = [initializer]
        while pending:
            node = nodes[pending.pop()]
            if node.name not in seen:
                seen.add(node.name)
                pending += [*(ref.node for ref in node.inputs), *node.control]
                if node.inputs and schema_of(node).stateful:
                    nodes[node.name] = replace(node, control=(*node.control, *previous))
        previous = (initializer,)
    nodes[name] = Node(name, "NoOp", control=initializers)
    return nodes


def _with_invariants_forwarded(graph: Graph) -> Graph:
    """What a stateful loop only passes through is read from before it, with a control edge from the loop.

    Grappler makes the first change itself, after dropping the control edge that the data edge made redundant.
    """

    def forwarded(nodes: Mapping[str, Node]) -> dict[str, Node]:
        sources = {
            Ref(loop.name, index): loop.inputs[index]
            for loop in nodes.values()
            if loop.op == "While" and len(loop.inputs) == len((body := graph.functions[loop.attrs["body"].name]).inputs)
            for index in passed_through(body)
        }
        changed = dict(nodes)
        for node in nodes.values():
            if loops := [ref.node for ref in node.inputs if ref in sources]:
                inputs = tuple(sources.get(ref, ref) for ref in node.inputs)
                changed[node.name] = replace(node, inputs=inputs, control=tuple(dict.fromkeys((*node.control, *loops))))
        return changed

    return map_bodies(graph, forwarded)


def _with_shared_name(node: Node) -> Node:
    """Spell out which resource a node opens, which otherwise hangs on a name that may change."""
    if node.op in VARIABLE_OPS:
        return replace(node, attrs={**node.attrs, "shared_name": resource_name(node), "container": ""})
    if node.op.startswith(_TABLE_PREFIXES):
        # Without node name sharing, `tf.saved_model.load` gives each node a table of its own.
        sharing = {"shared_name": resource_name(node), "container": "", "use_node_name_sharing": True}
        return replace(node, attrs={**node.attrs, **sharing})
    return node


def _with_shapes(draft: Draft, limits: Limits) -> Draft:
    """Complete the signatures' outputs and the loops, whose results TensorFlow otherwise takes to keep their shapes."""
    facts = infer_facts(draft.graph, limits)

    def completed(spec: TensorSpec) -> TensorSpec:
        fact = facts.get(Ref.parse(spec.name))
        return (
            spec
            if fact is None
            else TensorSpec(spec.name, fact.dtype, fact.shape if spec.shape is None else spec.shape)
        )

    def with_output_shapes(node: Node) -> Node:
        if node.op not in LOOP_OPS or len(node.attrs.get("output_shapes", ())) == len(node.inputs):
            return node
        known = facts if draft.graph.nodes.get(node.name) is node else {}
        found = (known.get(Ref(node.name, index)) for index in range(len(node.inputs)))
        shapes = (
            () if dtype.names else fact and fact.shape for dtype, fact in zip(node.attrs["T"], found, strict=True)
        )
        return replace(node, attrs={**node.attrs, "output_shapes": tuple(shapes)})

    return replace(draft, graph=map_nodes(draft.graph, with_output_shapes)).with_specs(completed)


def _valid_names(taken: Iterable[str]) -> dict[str, str]:
    """New names for those that TensorFlow refuses."""
    names = Names(taken)
    return {name: names.fresh(valid) for name in taken if (valid := valid_name(name)) != name}


def _moved(ref: Ref, names: Mapping[str, str]) -> Ref:
    return Ref(names.get(ref.node, ref.node), ref.output)


def _renamed(nodes: Mapping[str, Node], names: Mapping[str, str]) -> dict[str, Node]:
    renamed = (
        replace(
            node,
            name=names.get(node.name, node.name),
            inputs=tuple(_moved(ref, names) for ref in node.inputs),
            control=tuple(names.get(name, name) for name in node.control),
        )
        for node in nodes.values()
    )
    return {node.name: node for node in renamed}


def _with_valid_functions(graph: Graph) -> Graph:
    taken = Names()
    # The prefix keeps a function from taking an op's name.
    names = {
        name: taken.fresh(re.sub("^(?![a-z_])", "function_", _BAD_IN_FUNCTION_NAME.sub("_", name)))
        for name in sorted(graph.functions)
    }

    graph = map_nodes(graph, lambda n: replace(n, attrs={k: _with_new_names(v, names) for k, v in n.attrs.items()}))
    functions = {names[name]: _valid_function(function, names[name]) for name, function in graph.functions.items()}
    return replace(graph, functions=functions)


def _with_new_names(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, FunctionRef):
        return FunctionRef(names.get(value.name, value.name))
    return tuple(_with_new_names(member, names) for member in value) if isinstance(value, tuple) else value


def _valid_function(function: Function, name: str) -> Function:
    names = _valid_names(function.nodes)
    taken = Names([*function.nodes.keys() - set(function.inputs), *names.values()])
    names |= {argument: taken.fresh(f"argument_{index}") for index, argument in enumerate(function.inputs)}
    return Function(
        name,
        _renamed(function.nodes, names),
        tuple(names[argument] for argument in function.inputs),
        tuple(_moved(ref, names) for ref in function.outputs),
        tuple(names.get(effect, effect) for effect in function.control_outputs),
    )
