"""Applies a target's rules to a body, and tells them the types, shapes and contents of their inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from modelport.formats.export.refusals import Refusals
from modelport.graph.building.names import Names
from modelport.graph.building.rewriter import Library, Rewrite, RewriteRule, rewrite_nodes
from modelport.graph.dtypes import Array
from modelport.graph.ir import Graph, Node, Ref, Shape, map_bodies
from modelport.graph.traversal import used_outputs
from modelport.graph.types import typed_nodes
from modelport.limits import Limits
from modelport.lowering.inference import InferredTensor
from modelport.runtime.inference import infer_facts

Infer = Callable[[Mapping[str, Node]], Mapping[Ref, InferredTensor]]


@dataclass(frozen=True)
class _LazyFacts:
    """The facts of a rule's input. Most rules never ask, and then no inference runs."""

    infer: Callable[[], InferredTensor | None]

    @property
    def shape(self) -> Shape:
        return found.shape if (found := self.infer()) else None

    @property
    def const(self) -> Array | None:
        return found.const if (found := self.infer()) else None


def apply_rules(
    nodes: Mapping[str, Node],
    sweeps: Iterable[Mapping[str, RewriteRule]],
    infer: Infer,
    refusals: Refusals,
    library: Library,
) -> Mapping[str, Node]:
    """Apply each set of rules in turn. A node that its rule cannot express stays, and is refused."""
    names = Names(nodes)
    facts: Mapping[Ref, InferredTensor] = {}
    inferred: Mapping[str, Node] = {}

    def facts_of(ref: Ref) -> InferredTensor | None:
        nonlocal facts, inferred
        if ref.node not in inferred:  # Inference is slow, so it runs again only for a node that a rule has made.
            facts, inferred = infer(nodes), nodes
        return facts.get(ref)

    def begin(node: Node) -> Rewrite | None:
        if not all(ref in types for ref in node.inputs):  # It reads an unknown op, which is refused in its own right.
            return None
        inputs = [(types[ref], _LazyFacts(partial(facts_of, ref))) for ref in node.inputs]
        return Rewrite(node, names, inputs, used.get(node.name, ()), library)

    for rules in sweeps:
        if any(node.op in rules for node in nodes.values()):
            nodes, types = typed_nodes(nodes, {})
            used = used_outputs(nodes)
            nodes = rewrite_nodes(nodes, rules, begin, refusals.add)
    return nodes


def rewrite_graph(
    graph: Graph, sweeps: Sequence[Mapping[str, RewriteRule]], limits: Limits, refusals: Refusals
) -> Graph:
    """Apply rules to the graph's own nodes and to each function, which is told nothing of its arguments' shapes."""
    library = Library(dict(graph.functions), Names(graph.functions))

    def infer(nodes: Mapping[str, Node]) -> Mapping[Ref, InferredTensor]:
        return infer_facts(replace(graph, nodes=nodes, functions=library.functions), limits)

    rewritten = map_bodies(graph, lambda nodes: apply_rules(nodes, sweeps, infer, refusals, library))
    return replace(rewritten, functions={**library.functions, **rewritten.functions})
