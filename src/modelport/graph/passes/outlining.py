"""Cuts parts out of a graph and makes functions of them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from modelport.graph.building.names import Names
from modelport.graph.dtypes import FLOAT32, DType
from modelport.graph.ir import KEEPS_REFS_ATTR, Function, FunctionRef, Node, Ref
from modelport.graph.schemas import find_schema


def passing_on(node: Node, source: Ref) -> Node:
    return Node(node.name, "Identity", (source,), {KEEPS_REFS_ATTR: True}, node.control)


@dataclass(frozen=True)
class Part:
    nodes: dict[str, Node]
    captured: list[Ref]
    """The tensors that it takes from outside."""
    waits_for: list[str]
    """Its control inputs from outside."""


class Outliner:
    def __init__(self, functions: dict[str, Function]) -> None:
        self.functions = functions
        self.depth = 0
        self.names = Names(functions)
        self._types: dict[Ref, DType] = {}

    def start(self, names: Iterable[str], types: dict[Ref, DType]) -> None:
        """Begin work on a graph or function with these nodes."""
        self.names.reserve(names)
        self._types = types

    def types_of(self, refs: Iterable[Ref]) -> tuple[DType, ...]:
        """Only writers read these. A custom op's output has no known type, and most often is a float."""
        return tuple(self._types.get(ref, FLOAT32) for ref in refs)

    def note_types(self, name: str, like: Sequence[Ref]) -> None:
        self._types.update((Ref(name, index), dtype) for index, dtype in enumerate(self.types_of(like)))

    def note_made(self, node: Node) -> None:
        """Note the types of a new node, which its op and its inputs settle."""
        schema = find_schema(node.op)
        assert schema is not None
        attrs = {**node.attrs, **schema.attrs_from_inputs(self.types_of(node.inputs), node.attrs)}
        types = enumerate(schema.output_types(attrs))
        self._types.update((Ref(node.name, index), dtype) for index, dtype in types if dtype is not None)

    @staticmethod
    def cut(inner: Mapping[str, Node], results: Iterable[Ref], targets: Iterable[str]) -> Part:
        """Those of the `inner` nodes that `results` and `targets` need."""
        nodes: dict[str, Node] = {}
        captured: dict[Ref, None] = {}
        waits_for: dict[str, None] = {}
        pending = [Node("", "", tuple(results), {}, tuple(targets))]
        for node in pending:
            captured.update((ref, None) for ref in node.inputs if ref.node not in inner)
            waits_for.update((name, None) for name in node.control if name not in inner)
            for name in (*(ref.node for ref in node.inputs), *node.control):
                if name in inner and name not in nodes:
                    nodes[name] = inner[name]
                    pending.append(inner[name])
        return Part(nodes, list(captured), list(waits_for))

    def define(
        self,
        stem: str,
        part: Part,
        arguments: Sequence[Ref],
        results: Sequence[Ref],
        targets: Sequence[str],
        convert: Callable[[Outliner, dict[str, Node], Sequence[Ref], Sequence[str], Collection[Ref]], dict[str, Node]],
    ) -> FunctionRef:
        """A function of `part`, whose own nodes first pass through `convert`."""
        renamed = {ref: Ref(self.names.fresh("argument")) for ref in arguments}
        placeholders = {}
        for (outer, ref), dtype in zip(renamed.items(), self.types_of(renamed), strict=True):
            placeholders[ref.node] = Node(ref.node, "Placeholder", (), {"dtype": dtype})
            self.note_types(ref.node, [outer])
        nodes = {
            name: replace(
                node,
                inputs=tuple(renamed.get(ref, ref) for ref in node.inputs),
                control=tuple(other for other in node.control if other in part.nodes),
            )
            for name, node in part.nodes.items()
        }
        outputs = tuple(renamed.get(ref, ref) for ref in results)
        self.depth += 1
        nodes = convert(self, nodes, outputs, targets, set(renamed.values()))
        self.depth -= 1
        name = self.names.fresh(stem)
        self.functions[name] = Function(name, placeholders | nodes, tuple(placeholders), outputs, tuple(targets))
        return FunctionRef(name)
