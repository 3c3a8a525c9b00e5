"""Replaces nodes by small graphs of other ops, as rules say.

A rule takes a `Rewrite` and the node's inputs, grouped as the op's schema groups them. It adds ops to the `Rewrite`,
and returns the tensors that replace the node's outputs, or None to keep the node:

    @RULES.rule("Softsign")
    def softsign(r: Rewrite, x: Tensor) -> Tensor:
        return x / (r.one("Abs", x) + 1)
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from modelport.errors import FormatError, InputError
from modelport.graph.building.builder import GraphBuilder, Size, Tensor
from modelport.graph.building.facts import InexpressibleError, TensorFacts
from modelport.graph.building.names import Names
from modelport.graph.dtypes import STRING, DType
from modelport.graph.ir import Function, FunctionRef, Node, Ref
from modelport.graph.schemas import find_schema
from modelport.limits import Limits

RewriteRule: TypeAlias = Callable[..., Tensor | Sequence[Tensor] | None]
R = TypeVar("R", bound=RewriteRule)

_DEFAULT_LIMITS = Limits()


class Library(NamedTuple):
    """A graph's functions, and the names that they have taken."""

    functions: dict[str, Function]
    names: Names


class RuleSet(dict[str, RewriteRule]):
    """The rules of one sweep, by op. What they add is not offered to them again."""

    def rule(self, *ops: str) -> Callable[[R], R]:
        def register(function: R) -> R:
            assert self.keys().isdisjoint(ops), ops
            self.update(dict.fromkeys(ops, function))
            return function

        return register


class Rewrite(GraphBuilder):
    """The builder of the nodes that replace `node`. They are named under it, and wait for its control inputs.

    It runs no inference: a rule knows the shapes and contents of the node's inputs, but not of what it adds.
    `inputs` has the type and the facts of each input, and `names` holds every name in the node's graph.
    `library` has the graph's functions, and gains those that the rule defines.
    """

    def __init__(
        self,
        node: Node,
        names: Names,
        inputs: Sequence[tuple[DType, TensorFacts]],
        used_outputs: Collection[int] = (),
        library: Library | None = None,
    ) -> None:
        super().__init__(_DEFAULT_LIMITS, None)
        self.library = library or Library({}, Names())
        self._functions, self._function_names = self.library
        self._own_nodes = self.nodes
        self.node = node
        self._schema = find_schema(node.op)
        self.attrs: Mapping[str, Any] = {**self._schema.defaults, **node.attrs} if self._schema else node.attrs
        self.used_outputs = used_outputs
        self._given = inputs
        self._names, self._prefix = names, f"{node.name}/"

    def inputs(self) -> list[Tensor]:
        return [Tensor(self, ref, *given) for ref, given in zip(self.node.inputs, self._given, strict=True)]

    def arguments(self) -> Sequence[Tensor | list[Tensor]]:
        """Return what a rule is called with."""
        return self._schema.group_inputs(self.inputs(), self.node.attrs) if self._schema else self.inputs()

    def like(self, op: str, *inputs: Any, **changes: Any) -> Any:
        """Add `op`, with those of the node's attributes that it has too."""
        schema = find_schema(op)
        shared = {key: value for key, value in self.node.attrs.items() if schema and key in schema.attr_types}
        return self.op(op, *inputs, **shared | changes)

    def again(self, *inputs: Any, **changes: Any) -> Tensor:
        """Add the node's own op with other inputs and attributes, and return its first output."""
        result = self.like(self.node.op, *inputs, **changes)
        first: Tensor = result[0] if isinstance(result, list) else result
        return first

    def constant(self, value: Any, dtype: DType | None = None, name: str | None = None) -> Tensor:
        """Add a constant. Unlike a user's numbers, a rule's are cast to `dtype` whatever that loses."""
        if dtype is not None and dtype == STRING and isinstance(value, int | float):
            raise InexpressibleError("on strings")
        return super().constant(value if dtype is None else np.asarray(value, dtype), dtype, name)

    def callee(self, reference: FunctionRef) -> Function:
        return self._functions[reference.name]

    def concat(self, *parts: Any, axis: int = 0) -> Tensor:
        return self.one("ConcatV2", parts, axis)

    def select(self, condition: Tensor, yes: Any, no: Any) -> Tensor:
        return self.one("SelectV2", condition, yes, no)

    def range(self, stop: Size) -> Tensor:
        return self.one("Range", 0, stop, 1)

    def put(self, node: Node) -> Ref:
        waits = self.node.control and node.op != "Const" and self.nodes is self._own_nodes
        return super().put(replace(node, control=(*node.control, *self.node.control)) if waits else node)

    def apply(self, rule: RewriteRule) -> list[Node]:
        """Return the nodes that `rule` makes of the node. The last of them has its name and gives its outputs."""
        results = rule(self, *self.arguments())
        refs = [x.ref for x in ([results] if isinstance(results, Tensor) else results or ())]
        if not refs:
            return [self.node]
        last = next(reversed(self.nodes), None)
        if last is None or refs != [Ref(last, index) for index in range(len(refs))]:
            last = self.add("Identity" if len(refs) == 1 else "IdentityN", *refs).node
        final = replace(self.nodes.pop(last), name=self.node.name)
        return [*self.nodes.values(), final]


def rewrite_nodes(
    nodes: Mapping[str, Node],
    rules: Mapping[str, RewriteRule],
    begin: Callable[[Node], Rewrite | None],
    refuse: Callable[[Node, str], None] = lambda node, reason: None,
) -> dict[str, Node]:
    """Apply to each node the rule for its op. Every old name still gives the same tensors.

    - `begin` makes the `Rewrite` for a node, or returns None to leave the node alone.
    - A node whose rule raises `InexpressibleError` stays, and is passed to `refuse` with the reason.
    - Rules trust the op's schema, which a damaged file need not obey. So any other failure is a `FormatError`.
    """
    rewritten: dict[str, Node] = {}
    for node in nodes.values():
        new = [node]
        try:
            if node.op in rules and (rewrite := begin(node)):
                new = rewrite.apply(rules[node.op])
        except InexpressibleError as error:
            refuse(node, error.reason)
        except (FormatError, InputError, ArithmeticError, LookupError, TypeError, ValueError) as error:
            place = f"node {node.name!r}"
            raise FormatError(
                f"{place} ({node.op}) has malformed inputs or attributes: {error}", place=place
            ) from error
        rewritten.update((member.name, member) for member in new)
    return rewritten
