"""Says whether a signature gives other results on every run, and why."""

from __future__ import annotations

import re
from contextlib import suppress

from modelport.errors import ModelportError
from modelport.formats.package import Finding, Package
from modelport.graph.ir import Node, Ref
from modelport.graph.traits import is_random, writes_state
from modelport.graph.traversal import reachable
from modelport.limits import Limits

_AUGMENTATION = re.compile(r"(?:^|/)(random_(?!uniform|normal|shuffle)[a-z_]+?|rand_augment|mix_up|cut_mix)(?:_\d+)*/")


def randomness(package: Package, name: str, limits: Limits) -> Finding | None:
    """A warning on what makes the outputs random, or None. A training branch that is never taken does not count."""
    graph, signature, place = package.graph, package.signatures[name], f"signature {name!r}"
    if graph is None:
        return None
    fetches = [Ref.parse(spec.name) for spec in signature.outputs.values()]
    fed = {Ref.parse(spec.name) for spec in signature.inputs.values()}
    draws: list[Node] = []
    with suppress(ModelportError):  # The run says what is wrong with such a graph.
        if draws := _draws(reachable(graph, [ref.node for ref in fetches if ref not in fed], fed)):
            from modelport.runtime.inference import lowered_ops

            draws = _draws(lowered_ops(graph, signature.inputs.values(), fetches, limits))
    for node in draws:
        if not is_random(node.op) and (layer := _AUGMENTATION.search(node.name)):
            cause = f"Keras 3's export left the augmentation layer {layer[1]!r} switched on"
            remedy = "Open the .keras file instead, or export the model without that layer."
            return Finding("warning", place, f"its outputs are random, because {cause}", remedy)
    if not draws:
        return None
    cause = f"node {draws[0].name!r} ({draws[0].op}) draws numbers"
    remedy = "Unless it is meant to sample, export it without dropout and augmentation."
    return Finding("warning", place, f"its outputs are random, because {cause}", remedy)


def _draws(nodes: list[Node]) -> list[Node]:
    """A stateless op is random too where the graph moves its seed on, as Keras 3 does."""
    moves_seeds = any(writes_state(node.op) and "Table" not in node.op for node in nodes)
    stateless = ("StatelessRandom", "StatelessTruncated", "StatelessMultinomial", "StatelessShuffle")
    return [n for n in nodes if is_random(n.op) or (moves_seeds and n.op.startswith(stateless) and "Get" not in n.op)]
