"""Turns Switch and Merge, in a graph that has no loops, into If.

Each tensor has a guard: the predicates, with their values, under which it is computed at all. A Merge whose inputs
differ in one predicate becomes an If on it, and the nodes under that predicate become the branches.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from modelport.errors import FormatError, UnsupportedError
from modelport.graph.dtypes import INT32, as_strings
from modelport.graph.ir import KEEPS_REFS_ATTR, Node, Ref
from modelport.graph.passes.outlining import Outliner, passing_on
from modelport.graph.schemas import find_schema
from modelport.graph.traversal import ordered
from modelport.graph.weights import Weight
from modelport.limits import Limits

Guard = frozenset[tuple[Ref, bool]]
_ALWAYS: Guard = frozenset()


def extract_conditionals(
    outliner: Outliner,
    nodes: dict[str, Node],
    results: Sequence[Ref] | None,
    targets: Sequence[str],
    fed: Collection[Ref],
) -> dict[str, Node]:
    """What `results` and `targets` need, or without `results` all that lies outside every branch."""
    nodes = {name: replace(n, op="NoOp") if n.op == "ControlTrigger" else n for name, n in nodes.items()}
    if not any(node.op in ("Switch", "Merge", "_SwitchN") for node in nodes.values()):
        return nodes
    Limits().enforce("nesting", outliner.depth, "the depth of conditionals")
    nodes = _with_plain_merges(outliner, _with_plain_switches(outliner, nodes, fed), results or ())
    roots = list(nodes) if results is None else [*(ref.node for ref in results if ref not in fed), *targets]

    # A result inside a branch exists only if that branch is taken, so the run has to check that it is.
    assumed: dict[Ref, bool] = {}
    checks: list[Node] = []
    while True:
        guards = _Guards(ordered(nodes, [*roots, *(ref.node for ref in assumed if ref not in fed)], fed), fed, assumed)
        wanted = [] if results is None else [*results, *map(Ref, targets)]
        if dead := [ref for ref in wanted if guards.of(ref) is None]:
            raise UnsupportedError(f"{str(dead[0])!r} lies in a branch that is never taken")
        open_conditions = [(ref, condition) for ref in wanted for condition in sorted(guards.of(ref) or ())]
        outermost = next(((ref, c) for ref, c in open_conditions if guards.of(c[0]) == _ALWAYS), None)
        if outermost is None:
            break
        ref, (predicate, value) = outermost
        assumed[predicate] = value
        checks += _check(outliner, predicate, value, f"{ref} lies in a branch that this input does not take")

    # Merges share an If when their branches share work. Two conditionals that an optimizer has made share some
    # may also feed one another; then only stateful nodes, which must not run twice, tie Merges together.
    for ties in (_does_work, _is_stateful):
        converted = _with_ifs(outliner, guards, ties) | {node.name: node for node in checks}
        asserts = tuple(node.name for node in checks if node.op == "Assert")
        for name in roots if asserts else ():
            converted[name] = replace(converted[name], control=(*converted[name].control, *asserts))
        try:
            return {node.name: node for node in ordered(converted, converted if results is None else roots, fed)}
        except FormatError:
            continue
    raise UnsupportedError("the graph's conditionals are interleaved in a way that has no If form")


def _does_work(node: Node) -> bool:
    return node.op not in ("Switch", "Identity", "Const", "NoOp")


def _is_stateful(node: Node) -> bool:
    schema = find_schema(node.op)
    return schema is None or schema.stateful or any(argument.is_ref for argument in schema.inputs)


def _check(outliner: Outliner, predicate: Ref, value: bool, complaint: str) -> list[Node]:
    holds = Node(outliner.names.fresh("taken"), "Identity" if value else "LogicalNot", (predicate,))
    text = Node(outliner.names.fresh("complaint"), "Const", (), {"value": as_strings(complaint)})
    return [holds, text, Node(outliner.names.fresh("check"), "Assert", (Ref(holds.name), Ref(text.name)))]


def _integer(outliner: Outliner, number: int, after: tuple[str, ...] = ()) -> Node:
    return Node(outliner.names.fresh("index"), "Const", (), {"value": np.array(number, INT32), "dtype": INT32}, after)


def _with_plain_switches(outliner: Outliner, nodes: dict[str, Node], fed: Collection[Ref]) -> dict[str, Node]:
    """Every Switch has two outputs, and those on one predicate name it alike."""
    result = dict(nodes)
    sources: dict[Ref, Ref] = {}
    tests: dict[tuple[Ref, int], Ref] = {}
    moved: dict[Ref, Ref] = {}

    def add(node: Node) -> Ref:
        result[node.name] = node
        outliner.note_made(node)
        return Ref(node.name)

    for node in ordered(nodes, nodes, fed):
        if not moved.keys().isdisjoint(node.inputs):
            node = result[node.name] = replace(node, inputs=tuple(moved.get(ref, ref) for ref in node.inputs))
        is_switch = node.op in ("Switch", "_SwitchN")
        if is_switch and len(node.inputs) != 2:
            raise FormatError(f"node {node.name!r} ({node.op}) must have two inputs, but has {len(node.inputs)}")
        count = node.attrs.get("num_outs", 2) if is_switch else int(node.op == "Identity" and bool(node.inputs))
        outputs = (Ref(node.name, index) for index in range(count))
        sources.update((ref, sources.get(node.inputs[0], node.inputs[0])) for ref in outputs if ref not in fed)
        if not is_switch:
            continue
        data, chooser = node.inputs
        predicate, control = sources.get(chooser, chooser), node.control
        if predicate != chooser:  # What lies between the two still guards this node, and still runs first.
            control += (add(Node(outliner.names.fresh(f"{node.name}/predicate"), "Identity", (chooser,))).node,)
        if node.op != "_SwitchN":
            result[node.name] = replace(node, inputs=(data, predicate), control=control)
            continue
        result[node.name] = Node(node.name, "Identity", (data,), {}, control)
        outliner.note_made(result[node.name])
        rest = Ref(node.name)
        for index in range(count - 1):
            if (predicate, index) not in tests:
                operands = (predicate, add(_integer(outliner, index)))
                tests[predicate, index] = add(Node(outliner.names.fresh("is_case"), "Equal", operands))
            rest = add(Node(outliner.names.fresh(f"{node.name}/case"), "Switch", (rest, tests[predicate, index])))
            moved[Ref(node.name, index)] = Ref(rest.node, 1)
        moved[Ref(node.name, count - 1)] = rest
        sources.update((moved[Ref(node.name, index)], sources.get(data, data)) for index in range(count))
    return result


def _with_plain_merges(outliner: Outliner, nodes: dict[str, Node], results: Sequence[Ref]) -> dict[str, Node]:
    """A Merge's second output, the position of the live input, becomes a Merge of constants."""
    used = {*results, *(ref for node in nodes.values() for ref in node.inputs)}
    result = dict(nodes)
    for node in nodes.values():
        if node.op == "Merge" and Ref(node.name, 1) in used:
            live = [Node(outliner.names.fresh("live"), "Identity", (ref,)) for ref in node.inputs]
            positions = [_integer(outliner, index, (each.name,)) for index, each in enumerate(live)]
            value = replace(node, name=outliner.names.fresh(f"{node.name}/value"))
            position = Node(
                outliner.names.fresh(f"{node.name}/position"), "Merge", tuple(Ref(p.name) for p in positions)
            )
            outliner.note_types(value.name, [Ref(node.name)])
            outliner.note_types(position.name, [Ref(node.name, 1)])
            both = Node(node.name, "IdentityN", (Ref(value.name), Ref(position.name)))
            for new in (*live, *positions):
                outliner.note_made(new)
            result.update((new.name, new) for new in (*live, *positions, value, position, both))
    return result


class _Guards:
    """The guard of every node, and the live nodes with what is settled already simplified away."""

    def __init__(self, order: list[Node], fed: Collection[Ref], assumed: dict[Ref, bool]) -> None:
        self.nodes: dict[str, Node] = {}
        self.guards: dict[str, Guard | None] = {}
        """None for a node that never runs."""
        self.fed = fed
        self._assumed = assumed
        self._settled: dict[str, bool] = {}
        for node in order:
            guard, node = self._merge(node) if node.op == "Merge" else self._ordinary(node)
            self.guards[node.name] = guard
            if guard is not None:
                self.nodes[node.name] = node

    def of(self, ref: Ref) -> Guard | None:
        if ref in self.fed:
            return _ALWAYS
        guard = self.guards[ref.node]
        if guard is None or self._settled.get(ref.node, bool(ref.output)) != bool(ref.output):
            return None
        node = self.nodes[ref.node]
        return _joined([guard, frozenset({(node.inputs[1], bool(ref.output))})]) if node.op == "Switch" else guard

    def of_control(self, name: str) -> Guard | None:
        return _ALWAYS if Ref(name) in self.fed else self.guards[name]

    def _ordinary(self, node: Node) -> tuple[Guard | None, Node]:
        guard = _joined([*map(self.of, node.inputs), *map(self.of_control, node.control)])
        if guard is not None and node.op == "Switch" and (value := self._value(node.inputs[1])) is not None:
            self._settled[node.name] = value
            node = Node(node.name, "IdentityN", (node.inputs[0],) * 2, {KEEPS_REFS_ATTR: True}, node.control)
        return guard, node

    def _value(self, predicate: Ref) -> bool | None:
        node = None if predicate in self.fed else self.nodes[predicate.node]
        value = node.attrs.get("value") if node and node.op == "Const" else None
        if isinstance(value, Weight | np.ndarray) and value.size == 1:
            return bool((value.read() if isinstance(value, Weight) else value).all())
        return self._assumed.get(predicate)

    def _merge(self, node: Node) -> tuple[Guard | None, Node]:
        live = {ref: guard for ref in node.inputs if (guard := self.of(ref)) is not None}
        if not live:
            return None, node
        guard = frozenset.intersection(*live.values())
        node = replace(
            node, inputs=tuple(live), control=tuple(n for n in node.control if self.of_control(n) is not None)
        )
        if len(live) > 1:
            return guard, node
        control = tuple(name for name in node.control if (self.of_control(name) or _ALWAYS) <= guard)
        return guard, passing_on(replace(node, control=control), node.inputs[0])

    def deciding(self, merge: Node) -> Ref:
        """The outermost predicate that tells the Merge's inputs apart."""
        decided = set.intersection(*({predicate for predicate, _ in self.of(ref) or ()} for ref in merge.inputs))
        for predicate in sorted(decided):
            if self.of(predicate) == _ALWAYS:
                return predicate
        raise UnsupportedError(f"node {merge.name!r} merges tensors that no condition tells apart")


def _joined(guards: Sequence[Guard | None]) -> Guard | None:
    joined = _ALWAYS
    for guard in guards:
        if guard is None:
            return None
        joined = joined if guard <= joined else joined | guard
    return None if any((predicate, not value) in joined for predicate, value in joined) else joined


def _with_ifs(outliner: Outliner, guards: _Guards, ties: Callable[[Node], bool]) -> dict[str, Node]:
    under: dict[tuple[Ref, bool], dict[str, Node]] = defaultdict(dict)
    merges: dict[Ref, list[Node]] = defaultdict(list)
    result: dict[str, Node] = {}
    for name, node in guards.nodes.items():
        guard = guards.guards[name] or _ALWAYS
        for condition in guard:
            under[condition][name] = node
        if node.op == "Switch":
            passed = Node(name, "IdentityN", (node.inputs[0],) * 2, {KEEPS_REFS_ATTR: True}, node.control)
            for value in (False, True):
                under[node.inputs[1], value][name] = passed
        elif not guard and node.op == "Merge":
            merges[guards.deciding(node)].append(node)
        elif not guard:
            result[name] = node
    for predicate, candidates in merges.items():
        sides = {value: under[predicate, value] for value in (True, False)}
        for group in _tied(candidates, sides[True] | sides[False], ties):
            result.update((node.name, node) for node in _as_if(outliner, guards, predicate, group, sides))
    # A control input may name a Switch itself, which always runs.
    for name in {name for node in result.values() for name in node.control} - result.keys():
        if name in guards.nodes:
            result[name] = passing_on(guards.nodes[name], guards.nodes[name].inputs[0])
    return result


def _tied(merges: list[Node], inner: dict[str, Node], ties: Callable[[Node], bool]) -> list[list[Node]]:
    leader = list(range(len(merges)))

    def find(index: int) -> int:
        while leader[index] != index:
            leader[index] = leader[leader[index]]
            index = leader[index]
        return index

    owner: dict[str, int] = {}
    for index, merge in enumerate(merges):
        for name, node in Outliner.cut(inner, merge.inputs, merge.control).nodes.items():
            if ties(node):
                leader[find(owner.setdefault(name, index))] = find(index)
    groups: dict[int, list[Node]] = defaultdict(list)
    for index, merge in enumerate(merges):
        groups[find(index)].append(merge)
    return list(groups.values())


def _as_if(
    outliner: Outliner, guards: _Guards, predicate: Ref, merges: list[Node], sides: dict[bool, dict[str, Node]]
) -> list[Node]:
    name = outliner.names.fresh(f"{merges[0].name}/If")
    cuts = []
    for value, inner in sides.items():
        # Each Merge lives on in both branches, with the inputs that are that branch's.
        halves = {}
        for merge in merges:
            inputs = tuple(ref for ref in merge.inputs if (predicate, value) in (guards.of(ref) or ()))
            control = tuple(n for n in merge.control if (predicate, not value) not in (guards.of_control(n) or ()))
            half = Node(outliner.names.fresh(merge.name), merge.op, inputs, {}, control)
            outliner.note_types(half.name, [Ref(merge.name)])
            halves[half.name] = half
        inner.update(halves)
        results = [Ref(half) for half in halves]
        cuts.append((outliner.cut(inner, results, ()), results))
    arguments = list(dict.fromkeys(ref for part, _ in cuts for ref in part.captured))
    attrs = {
        key: outliner.define(f"{name}/{key}", part, arguments, results, (), extract_conditionals)
        for key, (part, results) in zip(("then_branch", "else_branch"), cuts, strict=True)
    }
    outputs = [Ref(merge.name) for merge in merges]
    outliner.note_types(name, outputs)
    types = {"Tin": outliner.types_of(arguments), "Tout": outliner.types_of(outputs), KEEPS_REFS_ATTR: True}
    waits = (other for part, _ in cuts for other in part.waits_for if guards.of_control(other) == _ALWAYS)
    choice = Node(name, "If", (predicate, *arguments), attrs | types, tuple(dict.fromkeys(waits)))
    return [choice, *(passing_on(replace(m, control=()), Ref(name, index)) for index, m in enumerate(merges))]
