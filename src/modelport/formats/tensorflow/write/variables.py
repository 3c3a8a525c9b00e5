"""Makes every weight a resource variable, the only kind that TensorFlow 2 can train."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace

from modelport.formats.tensorflow.write.draft import Draft, valid_name
from modelport.formats.tensorflow.write.graphdef import refuse
from modelport.graph.dtypes import is_float
from modelport.graph.ir import Graph, Node, Ref
from modelport.graph.passes.resources import ResourceRewrite
from modelport.graph.traits import VARIABLE_OPS
from modelport.graph.traversal import ordered
from modelport.graph.weights import Weight

_STATISTIC = re.compile(r"moving_(mean|var)|running_(mean|var)|(^|/)(mean|variance|count)(_\d+)?($|[/:])")


def with_resource_variables(draft: Draft, weights: Collection[Weight], target: str) -> Draft:
    """Afterwards each variable has one VarHandleOp, at the top level, whose name is also its resource name."""
    graph = draft.graph
    inner = [n.name for f in graph.functions.values() for n in f.nodes.values() if n.op in VARIABLE_OPS]
    refuse(target, {"a variable that is opened inside a loop or a branch": inner} if inner else {})
    rewrite = ResourceRewrite(graph, shares_node_names=True)
    fed = set(draft.inputs())
    served = {node.name for node in ordered(graph.nodes, (ref.node for ref in draft.outputs()), fed)}
    for node in ordered(graph.nodes, graph.nodes):
        value = node.attrs.get("value")
        if node.op in VARIABLE_OPS:
            rewrite.variable(node)
        elif node.name in served and Ref(node.name) not in fed and _is_trainable_constant(node) and value in weights:
            rewrite.constant(node, valid_name(node.attrs["value"].name))
        else:
            rewrite.other(node)
    outputs = {ref: rewrite.value(ref, ()) for ref in draft.outputs()}
    graph = replace(graph, nodes=rewrite.nodes, variables=rewrite.variables)
    return draft.following(graph, lambda ref: outputs.get(ref, ref))


def _is_trainable_constant(node: Node) -> bool:
    value = node.attrs.get("value")
    if node.op != "Const" or not isinstance(value, Weight):
        return False
    return is_float(value.dtype) and value.dtype == node.attrs["dtype"] and value.shape != () and value.size > 0


def trainable_variables(graph: Graph) -> set[str]:
    """The floating-point variables, less normalization statistics and the state that the graph itself assigns."""
    sources: dict[str, str] = {}
    shifted: dict[str, str] = {}
    fixed: set[str | None] = set()
    for node in ordered(graph.nodes, graph.nodes):
        if node.name in graph.variables:
            sources[node.name] = node.name
        elif node.op in ("Identity", "IdentityN", "ReadVariableOp") and len(node.inputs) == 1:
            sources[node.name] = sources.get(node.inputs[0].node, "")
        elif node.op in ("Add", "AddV2") and len(node.inputs) == 2:
            shifted[node.name] = sources.get(node.inputs[0].node, "")
        elif node.op in ("Rsqrt", "Sqrt"):  # A variance, which a training step could make negative.
            fixed.update(shifted.get(ref.node) for ref in node.inputs)
        elif node.op.startswith("FusedBatchNorm"):
            fixed.update(sources.get(ref.node) for ref in node.inputs[3:5])
        elif node.op.startswith(("Assign", "ResourceScatter")):
            fixed.update(sources.get(ref.node) for ref in node.inputs[:1])
    return {
        name
        for name, weight in graph.variables.items()
        if is_float(weight.dtype) and name not in fixed and not _STATISTIC.search(name)
    }
