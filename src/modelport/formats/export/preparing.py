"""The first export stages: prune, make functional, inline and freeze."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from modelport.formats.export.refusals import Refusals
from modelport.formats.export.rewriting import rewrite_graph
from modelport.formats.export.simplifying import without_identities
from modelport.graph.building.names import Names
from modelport.graph.composites import recurrent
from modelport.graph.ir import Graph, Node, Ref, Signature, TensorSpec, resource_name
from modelport.graph.passes.frames import make_functional
from modelport.graph.passes.freezing import freeze_variables
from modelport.graph.passes.inlining import inline_calls
from modelport.graph.passes.pruning import prune
from modelport.graph.passes.unread_state import without_unread_state
from modelport.graph.schemas import find_schema
from modelport.graph.traits import ASSIGN_OPS, VARIABLE_OPS
from modelport.graph.traversal import ordered, reachable
from modelport.graph.weights import Weight
from modelport.limits import Limits
from modelport.runtime.options import EngineOptions


@dataclass(frozen=True)
class SignatureGraph:
    """The graph of one signature. Each input and output is a node of its own, whose name is listed by its key."""

    graph: Graph
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]


def flatten(graph: Graph, signatures: Mapping[str, Signature], limits: Limits, *, keeps_asserts: bool) -> Graph:
    """Return what the signatures and initializers need, with If and While for TF1's frames, and without calls.

    A signature may fetch a tensor from inside a TF1 branch only if the target `keeps_asserts`, because an Assert then
    has to check that the branch is taken.
    """
    graph = prune(graph, signatures)
    ends = [Ref.parse(spec.name) for s in signatures.values() for spec in (*s.inputs.values(), *s.outputs.values())]
    graph = make_functional(graph, ends, graph.initializers) if keeps_asserts else make_functional(graph)
    return prune(inline_calls(graph, limits), signatures)


def prepare_signature(
    graph: Graph, signature: Signature, options: EngineOptions, refusals: Refusals, shared: Collection[str] = ()
) -> SignatureGraph:
    """Return one signature's flat graph, in which each variable that it only reads is a constant.

    The variables in `shared` stay variables too. A file with several signatures names there, by resource name, those
    that any of them assigns. Nodes that no target can run are refused.
    """
    graph, inputs, outputs = _with_own_ends(graph, signature)
    sources = {node.name: node for node in ordered(graph.nodes, inputs.values())}
    needed = {"": Signature({}, {name: TensorSpec(str(Ref(name)), None, None) for name in outputs.values()})}
    graph = _with_first_values(flatten(graph, needed, options.limits, keeps_asserts=False))
    graph = prune(without_unread_state(graph, outputs.values(), shared), needed)
    kept = {name: weight for name, weight in graph.variables.items() if name in shared}
    graph = freeze_variables(replace(graph, variables={k: v for k, v in graph.variables.items() if k not in kept}))
    graph = replace(graph, nodes={**sources, **graph.nodes}, variables={**graph.variables, **kept})
    # Later stages must see the loops that these make. Translation tries the others again, knowing more shapes.
    graph = rewrite_graph(graph, [recurrent.RULES], options.limits, Refusals(""))
    # These are looked for now, since translation drops control edges and whatever only they lead to.
    for node in reachable(graph, outputs.values()):
        if node.op in options.ops:
            refusals.add(node, "(defined in Python)")
        elif find_schema(node.op) is None:
            refusals.add(node)
        elif node.op == "Placeholder" and graph.nodes.get(node.name) is node and node.name not in sources:
            refusals.add(node, "that the signature does not feed")
    return SignatureGraph(graph, inputs, outputs)


def _with_own_ends(graph: Graph, signature: Signature) -> tuple[Graph, dict[str, str], dict[str, str]]:
    """Add a node for each input and output. Return the graph, and the names of those nodes by key."""
    names, ends = Names(graph.nodes), {}
    inputs, fed = {}, {}
    for key, spec in signature.inputs.items():
        ref, attrs = Ref.parse(spec.name), {"dtype": spec.dtype, "shape": spec.shape}
        old, name = graph.nodes[ref.node], names.fresh(key)
        is_optional = old.op == "PlaceholderWithDefault"
        ends[name] = Node(name, old.op, old.inputs, attrs) if is_optional else Node(name, "Placeholder", (), attrs)
        inputs[key], fed[ref] = name, Ref(name)
    outputs = {key: names.fresh(key.replace(":", "_")) for key in signature.outputs}
    for key, name in outputs.items():
        ends[name] = Node(name, "Identity", (Ref.parse(signature.outputs[key].name),))
    nodes = {
        name: replace(
            node,
            inputs=tuple(fed.get(ref, ref) for ref in node.inputs),
            control=tuple(other for other in node.control if Ref(other) not in fed),
        )
        for name, node in {**graph.nodes, **ends}.items()
    }
    return replace(graph, nodes=nodes), inputs, outputs


def _with_first_values(graph: Graph) -> Graph:
    """Make each constant that an initializer assigns, such as an asset's name, the saved value of its variable."""
    assignments = [node.name for node in ordered(graph.nodes, graph.initializers) if node.op in ASSIGN_OPS]
    direct = without_identities(graph.nodes, assignments)
    nodes, variables = dict(graph.nodes), dict(graph.variables)
    for name in assignments:
        variable, source = (direct[ref.node] for ref in direct[name].inputs)
        if source.op == "Const" and variable.op in VARIABLE_OPS:
            value = source.attrs["value"]
            variables[resource_name(variable)] = value if isinstance(value, Weight) else Weight.of(source.name, value)
            nodes[name] = Node(name, "Identity", nodes[name].inputs[1:], control=nodes[name].control)
    return replace(graph, nodes=nodes, variables=variables)
