"""Lowers the ops of `graph/composites`, as the nodes that their rules make of them."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from modelport.errors import UnsupportedError
from modelport.graph.building.facts import DeclaredShape, InexpressibleError
from modelport.graph.building.names import Names
from modelport.graph.building.rewriter import Library, Rewrite
from modelport.graph.composites import COMPOSITES
from modelport.graph.ir import Node, Ref
from modelport.graph.schemas import find_schema
from modelport.lowering.builder import Builder
from modelport.lowering.registry import op
from modelport.steps.values import NotKnownError, Value


def _expand(name: str, b: Builder, *grouped: Any, **attrs: Any) -> list[Any]:
    schema, lowering, graph = find_schema(name), b.lowering, b.lowering.graph
    assert schema is not None
    inputs = [x for group in grouped for x in (group if isinstance(group, list) else [group])]
    feeds = {Ref("\0input", index): x for index, x in enumerate(inputs)}
    attrs |= schema.attrs_from_inputs([x.dtype for x in inputs], attrs)
    node = Node(b.node.name, name, tuple(feeds), attrs)
    facts = [(x.dtype, x if isinstance(x, Value) else DeclaredShape(x.shape)) for x in inputs]
    functions = dict(graph.functions)
    try:
        nodes = Rewrite(node, Names([node.name]), facts, library=Library(functions, Names(functions))).apply(
            COMPOSITES[name]
        )
    except InexpressibleError as error:
        # Where a size or a constant is all that it lacks, the engine can try again with more of them.
        may_help = any(not isinstance(x, Value) or x.const is None for x in inputs)
        raise (NotKnownError if may_help else UnsupportedError)(f"it is not supported {error.reason}") from None
    lowering.graph = replace(graph, functions=functions)
    try:
        fetches = [Ref(node.name, index) for index in range(len(schema.output_types(attrs)))]
        return lowering.run({member.name: member for member in nodes}, feeds, fetches)
    finally:
        lowering.graph = graph


for _name in COMPOSITES:
    op(_name, any_type=True)(partial(_expand, _name))
