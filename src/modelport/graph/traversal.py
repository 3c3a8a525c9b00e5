"""Walks over graphs. None of them recurses, so depth is no limit."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from modelport.errors import FormatError, listing
from modelport.graph.ir import Function, FunctionRef, Graph, Node, Ref
from modelport.graph.schemas import find_schema
from modelport.limits import Limits


def predecessors(node: Node, fed: Collection[Ref] = ()) -> list[str]:
    names = [ref.node for ref in node.inputs if ref not in fed]
    return names + [name for name in node.control if Ref(name) not in fed] if node.control else names


def ordered(nodes: Mapping[str, Node], targets: Iterable[str], fed: Collection[Ref] = ()) -> list[Node]:
    """The nodes that `targets` need, each after its inputs. A fed tensor cuts off what lies behind it.

    A NextIteration node may come after the Merge that it feeds. Any other cycle is a FormatError,
    and so is an input that names no node.
    """
    order: list[Node] = []
    finished: dict[str, bool] = {}
    roots = list(targets)
    for root in roots:
        if root in finished:
            continue
        if root not in nodes:
            raise FormatError(f"the graph has no node {root!r}")
        finished[root] = False
        path = [(nodes[root], iter(predecessors(nodes[root], fed)))]
        while path:
            node, remaining = path[-1]
            for name in remaining:
                if is_finished := finished.get(name):
                    continue
                if (source := nodes.get(name)) is None:
                    raise FormatError(f"node {node.name!r} ({node.op}) reads {name!r}, which is not in the graph")
                if source.op == "NextIteration" and node.op == "Merge":
                    roots.append(name)
                elif is_finished is None:
                    finished[name] = False
                    path.append((source, iter(predecessors(source, fed))))
                    break
                else:
                    names = [member.name for member, _ in path]
                    raise FormatError(f"the graph has a cycle through {listing(names[names.index(name) :])}")
            else:
                finished[node.name] = True
                order.append(node)
                path.pop()
    return order


def used_outputs(nodes: Mapping[str, Node]) -> dict[str, list[int]]:
    """Return, for each node that is read, the output that each of its edges takes."""
    used: dict[str, list[int]] = {}
    for node in nodes.values():
        for ref in node.inputs:
            used.setdefault(ref.node, []).append(ref.output)
    return used


def why_no_output(nodes: Mapping[str, Node], ref: Ref) -> str | None:
    """If `ref` is past the outputs that its node's op can have, a clause that says how many those are."""
    schema = find_schema(nodes[ref.node].op) if ref.output and ref.node in nodes else None
    if schema and ref.output >= len(schema.outputs) and not any(output.is_list for output in schema.outputs):
        return f"{schema.name} has {len(schema.outputs)} output{'s' * (len(schema.outputs) != 1)}"
    return None


def absent_outputs(node: Node, nodes: Mapping[str, Node]) -> Iterator[FormatError]:
    for ref in node.inputs:
        if cause := why_no_output(nodes, ref):
            yield FormatError(f"node {node.name!r} ({node.op}) reads {str(ref)!r}, but {cause}")


def assignments_last(order: list[Node], fed: Collection[Ref] = ()) -> list[Node]:
    """`order` with each assignment as late as its edges allow, so that reads that need not wait get the old value."""
    if not any(node.op.startswith("Assign") for node in order):
        return order
    waves: dict[str, int] = {}
    for node in order:
        waves[node.name] = max((waves.get(name, 0) for name in predecessors(node, fed)), default=0)
        waves[node.name] += node.op.startswith("Assign")
    return sorted(order, key=lambda node: waves[node.name])


def called_functions(node: Node) -> Iterator[str]:
    for key, value in node.attrs.items():
        if not key.startswith("_"):
            members = value if isinstance(value, tuple) else (value,)
            yield from (member.name for member in members if isinstance(member, FunctionRef))


def reachable(graph: Graph, targets: Iterable[str], fed: Collection[Ref] = ()) -> list[Node]:
    """Every node that `targets` need, with those of the functions that they call, each function once."""
    found = ordered(graph.nodes, targets, fed)
    seen: set[str] = set()
    for node in found:
        for name in called_functions(node):
            if name in seen:
                continue
            if name not in graph.functions:
                raise FormatError(f"node {node.name!r} calls the function {name!r}, which is not in the model")
            seen.add(name)
            function = graph.functions[name]
            found += ordered(function.nodes, [*(ref.node for ref in function.outputs), *function.control_outputs])
    return found


def enforce_expansion(graph: Graph, nodes: Iterable[Node], limits: Limits) -> None:
    """Refuse at once what lowering or inlining `nodes` would take long to find too large."""
    calls = {
        name: [called for node in f.nodes.values() for called in called_functions(node) if called in graph.functions]
        for name, f in graph.functions.items()
    }
    sizes: dict[str, int] = {}
    with suppress(CycleError):  # Recursion runs into the limit on nesting.
        for name in TopologicalSorter(calls).static_order():
            sizes[name] = min(len(graph.functions[name].nodes) + sum(sizes[called] for called in calls[name]), 10**18)
    total = sum(1 + sum(sizes.get(name, 0) for name in called_functions(node)) for node in nodes)
    limits.enforce("expanded_nodes", total, "the nodes after expanding every call")


def passed_through(body: Function) -> set[int]:
    """The positions of the loop variables that `body` returns as they came."""

    def source(ref: Ref) -> Ref:
        for _ in body.nodes:  # Bounded, because a damaged graph may have a cycle.
            node = body.nodes.get(ref.node)
            if node is None or node.op not in ("Identity", "IdentityN") or ref.output >= len(node.inputs):
                break
            ref = node.inputs[ref.output]
        return ref

    pairs = enumerate(zip(body.inputs, body.outputs, strict=False))
    return {index for index, (name, ref) in pairs if source(ref) == Ref(name)}


def all_nodes(graph: Graph) -> Iterator[Node]:
    yield from graph.nodes.values()
    for function in graph.functions.values():
        yield from function.nodes.values()


def descendants(nodes: Mapping[str, Node], roots: Iterable[str]) -> set[str]:
    """The names of `roots` and of all nodes that read them or wait for them, however indirectly."""
    readers: dict[str, list[str]] = {}
    for node in nodes.values():
        for name in predecessors(node):
            readers.setdefault(name, []).append(node.name)
    found = set(roots)
    pending = list(found)
    while pending:
        new = set(readers.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found
