"""Follows a handle or a list through identities, calls, branches and loops."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from modelport.graph.ir import Function, Node, Ref
from modelport.graph.traversal import called_functions

Place = tuple[str, Ref]
"""A tensor, in the function of that name or, with an empty name, in the graph itself."""

_PASSING = frozenset({"Identity", "Enter", "Exit", "Merge", "NextIteration", "Switch"})


def flows_through(scope: str, node: Node, functions: Mapping[str, Function]) -> Iterator[tuple[Place, Place]]:
    """The pairs of tensors that are one handle, if either is a handle."""
    inputs = [(scope, ref) for ref in node.inputs]
    outputs = [(scope, Ref(node.name, index)) for index in range(max(len(inputs), 2))]
    if node.op == "IdentityN" or node.op.endswith("While"):
        yield from zip(inputs, outputs, strict=False)
    elif node.op in _PASSING:
        for source in inputs if node.op == "Merge" else inputs[:1]:
            yield from ((source, output) for output in outputs[: 2 if node.op == "Switch" else 1])
    for name in called_functions(node):
        function = functions[name]
        arguments = inputs[len(inputs) - len(function.inputs) :]
        yield from zip(arguments, ((name, Ref(argument)) for argument in function.inputs), strict=False)
        if not node.op.endswith("While") or name == node.attrs["body"].name:
            yield from (((name, ref), (scope, Ref(node.name, i))) for i, ref in enumerate(function.outputs))


class DisjointSets:
    """Groups of places, each known by one of its members."""

    def __init__(self) -> None:
        self._leader: dict[Place, Place] = {}

    def find(self, place: Place) -> Place:
        while (leader := self._leader.get(place, place)) != place:
            self._leader[place] = self._leader.get(leader, leader)
            place = leader
        return place

    def join(self, first: Place, second: Place) -> None:
        self._leader[self.find(second)] = self.find(first)
